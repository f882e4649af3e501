"""How the preprocessor and encoder of a NeMo 3.0 model shorten audio, and which loss follows."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from asrdata.config.fields import check_number
from asrdata.config.nemo.references import get_subsection
from asrdata.errors import UsageError
from asrdata.limits import check_limit

# `hybrid` is a transducer with a CTC head. Neither it nor `attention` needs a frame for each token.
ModelLoss = Literal["ctc", "hybrid", "transducer", "attention"]

_LOG_MEL = "AudioToMelSpectrogramPreprocessor"
_CLASSIFIERS = ("ConvASRDecoderClassification", "MultiLayerPerceptron", "SpeakerDecoder")


class Stage(NamedTuple):
    """A layer that turns a length into `(length + added) // stride`."""

    stride: int
    added: int


@dataclass(frozen=True)
class ModelLengths:
    """What decides whether a model can align a transcript."""

    loss: ModelLoss
    encoder: tuple[Stage, ...] = ()
    preprocessor: tuple[Stage, ...] | None = None  # from samples; None for the log-mel features

    @property
    def limits_tokens(self) -> bool:
        return self.loss in ("ctc", "hybrid")

    @property
    def factor(self) -> int:
        return math.prod(stage.stride for stage in self.encoder)


class UnknownModel(Exception):
    """A part of the model is not one whose lengths we know. The message names it."""


def read_model_lengths(model: Mapping[str, Any]) -> ModelLengths:
    """Read a model's loss and, if that limits transcripts, the layers that shorten its input."""
    try:
        lengths = ModelLengths(_read_loss(model))
        if lengths.limits_tokens:
            encoder = tuple(_read_encoder(model))
            lengths = ModelLengths(lengths.loss, encoder, _read_preprocessor(model))
            check_limit("subsampling", lengths.factor)
    except UsageError as error:  # A value that we cannot read stops only this check.
        raise UnknownModel(str(error)) from error
    return lengths


def is_classifier(model: Mapping[str, Any]) -> bool:
    """Tell whether a model's `labels` are classes, such as speakers, and not an alphabet."""
    name, _ = _get_module(model, "decoder")
    return name in _CLASSIFIERS


def apply_stages(stages: tuple[Stage, ...], length: int) -> int:
    """Count the frames that some layers leave of a length."""
    for stage in stages:
        length = max(0, (length + stage.added) // stage.stride)
    return length


def _read_loss(model: Mapping[str, Any]) -> ModelLoss:
    if get_subsection(model, "transf_decoder"):
        return "attention"
    if get_subsection(model, "joint"):
        loss = get_subsection(model, "loss")
        durations: Any = get_subsection(loss, "tdt_kwargs").get("durations")
        is_tdt = loss.get("loss_name") == "tdt" and isinstance(durations, list)
        # With these two, any transcript fits any number of frames.
        if is_tdt and not (0 in durations and 1 in durations):
            raise UnknownModel("The durations of the TDT loss lack 0 or 1.")
        return "hybrid" if get_subsection(model, "aux_ctc") else "transducer"
    name, _ = _get_module(model, "decoder")
    if name != "ConvASRDecoder":
        raise UnknownModel(f"asrdata does not know the loss of {name or 'this model'}.")
    return "ctc"


def _read_preprocessor(model: Mapping[str, Any]) -> tuple[Stage, ...] | None:
    name, section = _get_module(model, "preprocessor")
    if name in ("", _LOG_MEL):
        return None
    if name == "AudioToMFCCPreprocessor":
        seconds = section.get("window_stride", 0.01)
        if not seconds:
            return (_round_up(_read_count(section, "n_window_stride")),)
        check_number("window_stride", seconds)
        check_limit("window_stride", seconds)
        return (_round_up(max(1, int(seconds * _read_count(section, "sample_rate", 16_000)))),)
    if name == "ConvFeatureEncoder":
        return tuple(
            _convolve(_read_count(layer, "kernel_size"), _read_count(layer, "stride"), padding=0)
            for layer in _list_layers(section, "conv_layers")
        )
    raise UnknownModel(f"asrdata does not know the frames of {name}.")


def _read_encoder(model: Mapping[str, Any]) -> Iterator[Stage]:
    name, section = _get_module(model, "encoder")
    if name in ("ConformerEncoder", "RNNEncoder"):
        yield from _read_subsampling(section)
        yield from _read_reduction(section)
    elif name in ("ConvASREncoder", "ParallelConvASREncoder"):
        yield from _read_jasper_blocks(section)
    elif name != "Wav2VecTransformerEncoder":  # It keeps the length.
        raise UnknownModel(f"asrdata does not know the frames of {name or 'this encoder'}.")


def _read_subsampling(encoder: Mapping[str, Any]) -> list[Stage]:
    kind = encoder.get("subsampling", "striding")
    if not kind:
        return []
    factor = _read_count(encoder, "subsampling_factor", 4)
    if kind in ("stacking", "stacking_norm"):
        # The batch's longest row decides whether the others round up or down.
        return [_round_up(factor)]
    if kind not in ("striding", "dw_striding"):
        raise UnknownModel(f"asrdata does not know the frames of {kind} subsampling.")
    padding = 3 if encoder.get("causal_downsampling") else 2
    return [_convolve(3, 2, padding)] * _count_halvings(factor)


def _read_reduction(encoder: Mapping[str, Any]) -> list[Stage]:
    if not (kind := encoder.get("reduction")):
        return []
    factor = _read_count(encoder, "reduction_factor", 1)
    # NeMo pools once, but divides the lengths, which the loss goes by, for every halving.
    stage = _convolve(factor, factor, padding=0) if kind == "pooling" else _convolve(3, 2, 2)
    return [stage] * _count_halvings(factor)


def _read_jasper_blocks(encoder: Mapping[str, Any]) -> Iterator[Stage]:
    for block in _list_layers(encoder, "jasper"):
        stride = _read_count(block, "stride")
        if stride == 1:
            continue
        if not encoder.get("conv_mask", True):
            raise UnknownModel("Without conv_mask, NeMo does not shorten the encoder's lengths.")
        repeats = 1 if block.get("stride_last") else _read_count(block, "repeat")
        check_limit("subsampling", repeats)
        yield from [_round_up(stride)] * repeats


def _convolve(kernel: int, stride: int, padding: int) -> Stage:
    """Describe a convolution. `padding` is that of both sides together."""
    return Stage(stride, padding - kernel + stride)


def _round_up(stride: int) -> Stage:
    return Stage(stride, stride - 1)


def _count_halvings(factor: int) -> int:
    return factor.bit_length() - 1


def _get_module(model: Mapping[str, Any], key: str) -> tuple[str, Mapping[str, Any]]:
    """Get the name of a module's class and its arguments, also in the layout before NeMo 1.0."""
    section = get_subsection(model, key)
    target = str(section.get("_target_") or section.get("cls") or "")
    return target.rpartition(".")[2], get_subsection(section, "params") or section


def _list_layers(section: Mapping[str, Any], key: str) -> list[Mapping[str, Any]]:
    layers = section.get(key)
    if not (isinstance(layers, list) and all(isinstance(layer, Mapping) for layer in layers)):
        raise UnknownModel(f"{key} is not a list of layers.")
    return layers


def _read_count(section: Mapping[str, Any], key: str, default: int | None = None) -> int:
    """Read a positive whole number, which Jasper's blocks write as a list of one."""
    value = section.get(key, default)
    if isinstance(value, list) and value:
        value = value[0]
    check_number(key, value, whole=True)
    return int(value)
