"""One featurizer for every convention, as a torch module and a Lhotse feature extractor."""

import warnings
from typing import Any

import torch
from lhotse.features.base import FeatureExtractor, register_extractor
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torch.utils.dlpack import from_dlpack

from asrdata.config.features import FeaturizerConfig
from asrdata.config.nemo.training_config import ConfigLike, load_config, wrap_section
from asrdata.config.presets import make_preset_config
from asrdata.config.statistics import Estimator, with_statistics
from asrdata.errors import AsrDataWarning, UsageError
from asrdata.frontend import refusals, stages
from asrdata.frontend.dispatch import choose_kernel
from asrdata.frontend.lhotse_frames import select_lhotse_frames
from asrdata.frontend.streaming import FeatureStream
from asrdata.frontend.trimming import find_speech_span


class Featurizer(torch.nn.Module, FeatureExtractor):  # type: ignore[misc]
    """Turns padded audio into padded features. An utterance's result is the same in any batch.

    It is a torch module, and also a Lhotse `FeatureExtractor`.

    Parameters
    ----------
    config : FeaturizerConfig, optional
        The conventions. By default, those of NeMo 3.0 at inference.

    Examples
    --------
    >>> featurizer = asrdata.Featurizer(asrdata.FeaturizerConfig(features=80))
    >>> featurizer.feature_dim(16_000), featurizer.extra_repr()
    (80, 'features=80')
    >>> asrdata.Featurizer.from_dict(featurizer.to_dict()).config == featurizer.config
    True
    """

    name = "asrdata"
    config_type = FeaturizerConfig

    def __init__(self, config: FeaturizerConfig | None = None) -> None:
        torch.nn.Module.__init__(self)
        self.config = config or FeaturizerConfig()
        self.constants = stages.Constants(self.config)

    @classmethod
    def from_preset(cls, name: str, **fields: Any) -> "Featurizer":
        """Make the featurizer of a toolkit.

        Parameters
        ----------
        name : str
            "nemo", "nemo-2.4", "nemo-pre-1.0", "dali", "dali-rnnt", "dali-inference",
            "kaldi-fbank", "kaldi-mfcc", "lhotse-fbank", "lhotse-mfcc", "speechbrain" or "whisper".
        **fields
            Fields of `FeaturizerConfig` to change.

        Returns
        -------
        Featurizer
            A module with those conventions.

        Examples
        --------
        >>> asrdata.Featurizer.from_preset("whisper", features=128).config.bins
        128
        """
        return cls(make_preset_config(name, fields))

    @classmethod
    def from_nemo(cls, config: ConfigLike, preset: str | None = None) -> "Featurizer":
        """Make the featurizer of a NeMo model, without NeMo.

        Parameters
        ----------
        config : path or mapping
            A training config, a .nemo archive, or a `preprocessor` section.
        preset : str, optional
            An earlier NeMo whose features are wanted, such as "nemo-2.4". By default, today's.

        Returns
        -------
        Featurizer
            A module with the preprocessor's settings, and NeMo's training defaults for the rest.

        Examples
        --------
        >>> asrdata.Featurizer.from_nemo({"features": 80, "window_size": 0.025}).config.pad_to
        16
        """
        fields, notes = load_config(wrap_section("preprocessor", config)).read_featurizer_fields(
            preset
        )
        if not fields:
            raise UsageError("The config has no preprocessor section.")
        for note in notes:
            warnings.warn(note, AsrDataWarning, stacklevel=2)
        return cls.from_preset(preset or "nemo", **fields)

    def with_statistics(self, statistics: Any, estimator: Estimator | None = None) -> "Featurizer":
        """Make a featurizer of the same features that normalizes with fixed statistics.

        Parameters
        ----------
        statistics : StatsResult or path
            A result of `stats`, its folder or its stats.json. Those of other features are refused.
        estimator : {"pooled", "utterance"}, optional
            The estimator to use. By default, the one that `stats` chose.

        Returns
        -------
        Featurizer
            A new module, on the same device and in the same mode.

        Examples
        --------
        >>> asrdata.Featurizer().with_statistics(asrdata.stats("dev.json")).config.normalize
        'fixed'
        """
        fixed = type(self)(with_statistics(self.config, statistics, estimator))
        return fixed.to(self.device).train(self.training)

    def stream(self) -> FeatureStream:
        """Start on one utterance that arrives in chunks. No dither and no padding are added.

        Returns
        -------
        FeatureStream
            It takes the chunks, and gives the frames as they become complete.

        Examples
        --------
        >>> stream = asrdata.Featurizer.from_preset("kaldi-fbank").stream()
        >>> stream.feed(torch.zeros(800)).shape
        torch.Size([3, 23])
        """
        return FeatureStream(self.config, self.constants)

    def forward(self, audio: Any, lengths: Any = None) -> tuple[Tensor, Tensor]:
        """Compute the features of a batch. Calling the module does this.

        Parameters
        ----------
        audio : tensor or array, shaped (rows, samples)
            Floats within ±1. Anything with DLPack is taken without a copy.
        lengths : tensor or list of int, shaped (rows,), optional
            The samples of each row. By default, all samples count.

        Returns
        -------
        features : torch.Tensor, shaped (rows, frames, bins)
            The padded features. The last two axes are swapped under the layout "bins_first".
        lengths : torch.Tensor, shaped (rows,)
            The frames of each row.

        Examples
        --------
        >>> features, lengths = asrdata.Featurizer()(torch.rand(2, 16_000) - 0.5, [16_000, 8_000])
        >>> features.shape, lengths.tolist()
        (torch.Size([2, 100, 64]), [100, 50])
        """
        audio, lengths = check_audio(audio, lengths)
        audio, lengths = _trim_and_fill(audio, lengths, self.config)
        if self.config.dither and self.training:
            audio = _add_dither(audio, self.config)
        kernel = choose_kernel(audio, self.config, self.constants)
        if kernel is None:
            return self._featurize_with_torch(audio, lengths)
        rows = zip(audio.numpy(force=True), lengths.tolist(), strict=True)
        waveforms = [row[: max(0, length)] for row, length in rows]
        features, frames = kernel.featurize_batch(waveforms)
        return torch.from_numpy(features), torch.from_numpy(frames)

    def _featurize_with_torch(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the features with torch's operators. This is their definition."""
        config, constants = self.config, self.constants
        windows, frames = config.windows(lengths), config.frames(lengths)
        refusals.refuse_short_rows(((windows < 1) | (lengths < 1)).nonzero().flatten().tolist())
        with torch.autocast(audio.device.type, enabled=False):
            if config.scale != 1:
                audio = audio * config.scale
            signal = stages.extend_edges(stages.preemphasize(audio, config), lengths, config)
            values, energy = stages.compute_spectra(signal, int(windows.max()), config, constants)
            values = stages.apply_log(values, config)
            is_padding = ~stages.make_frame_mask(windows, values.shape[1])
            if config.dynamic_range:
                peaks = values.masked_fill(is_padding, -torch.inf).amax((1, 2), keepdim=True)
                values = values.maximum(peaks - config.dynamic_range)
            features = stages.compute_window_features(values, energy, config, constants)
            features = stages.splice_frames(features.masked_fill(is_padding, 0.0), config)
            valid = stages.make_frame_mask(frames, features.shape[1])
            features = stages.normalize_features(features, valid, config, constants)
        return pad_features(features, frames, config), frames

    def extra_repr(self) -> str:
        """Return the fields that differ from the defaults, which torch prints with the module."""
        changed = self.config.differences(FeaturizerConfig())
        return ", ".join(f"{name}={str(value)[:40]}" for name, (value, _) in changed.items())

    # The rest is Lhotse's interface.

    @property
    def device(self) -> torch.device:
        """The device that the module is on."""
        return self.constants.window.device

    @property
    def frame_shift(self) -> float:
        """The seconds between two frames."""
        return self.config.frame_seconds

    def feature_dim(self, sampling_rate: int) -> int:
        """Tell Lhotse the size of a frame.

        Parameters
        ----------
        sampling_rate : int
            The rate in Hz, which makes no difference here.

        Returns
        -------
        int
            The number of values in a frame.
        """
        return self.config.bins

    def extract(self, samples: Any, sampling_rate: int) -> Any:
        """Compute one utterance's features for Lhotse.

        Lhotse insists on its own frame count, so the last frame may be dropped or repeated.

        Parameters
        ----------
        samples : array or tensor, shaped (samples,) or (channels, samples)
            Floats within ±1.
        sampling_rate : int
            Their rate in Hz, which must be the config's.

        Returns
        -------
        array or tensor, shaped (frames, bins)
            Of the same kind as `samples`. Several channels add a first axis.

        Examples
        --------
        >>> asrdata.Featurizer().extract(torch.rand(16_000) - 0.5, 16_000).shape
        torch.Size([100, 64])
        """
        if sampling_rate != self.config.sample_rate:
            raise UsageError(
                f"The featurizer is for {self.config.sample_rate} Hz: resample the cuts."
            )
        audio = torch.atleast_2d(torch.as_tensor(samples, device=self.device))
        features, frames = self(audio)
        features = features.mT if self.config.layout == "bins_first" else features
        count = int(frames.min())
        chosen = select_lhotse_frames(count, audio.shape[1] / sampling_rate, self.config)
        # Unless the last frame is repeated, a slice spares the copy.
        features = features[:, chosen] if len(chosen) > count else features[:, : len(chosen)]
        features = features.squeeze(0).contiguous()
        return features if isinstance(samples, Tensor) else features.cpu().numpy()

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Featurizer":
        """Make a featurizer from what `to_dict` gave.

        Parameters
        ----------
        data : dict
            Fields of `FeaturizerConfig`, and perhaps Lhotse's `feature_type`.

        Returns
        -------
        Featurizer
            A module with those fields.
        """
        return cls.from_preset("nemo", **{k: v for k, v in data.items() if k != "feature_type"})

    def to_dict(self) -> dict[str, Any]:
        """Return the config's fields and Lhotse's `feature_type`, as plain values."""
        fields = {k: list(v) if isinstance(v, tuple) else v for k, v in vars(self.config).items()}
        return {**fields, "feature_type": self.name}


register_extractor(Featurizer)


def check_audio(audio: Any, lengths: Any) -> tuple[Tensor, Tensor]:
    """Turn a user's batch into float32 audio and integer lengths, or say what is wrong with it."""
    has_only_dlpack = hasattr(audio, "__dlpack__") and not hasattr(audio, "__array__")
    audio = from_dlpack(audio) if has_only_dlpack else torch.as_tensor(audio)
    if audio.ndim != 2 or not audio.is_floating_point() or not len(audio):
        raise UsageError(
            "audio must hold floats within ±1, shaped (batch, samples), "
            f"not {audio.dtype} shaped {tuple(audio.shape)}."
        )
    if lengths is None:
        lengths = [audio.shape[1]] * len(audio)
    lengths = torch.as_tensor(lengths, device=audio.device).long()
    if lengths.shape != audio.shape[:1] or lengths.max() > audio.shape[1]:
        raise UsageError(
            f"lengths must be {len(audio)} counts of at most {audio.shape[1]} samples."
        )
    return audio.float(), lengths


def pad_features(features: Tensor, frames: Tensor, config: FeaturizerConfig) -> Tensor:
    """Give (B, frames, bins) the config's padding and form. Values beyond `frames` are ignored."""
    is_padding = ~stages.make_frame_mask(frames, features.shape[1])
    features = features.masked_fill(is_padding, config.pad_value)
    extra = refusals.count_padded_frames(features.shape[1], config) - features.shape[1]
    features = pad(features, (0, 0, 0, extra), value=config.pad_value)
    features = stages.apply_layout_and_dtype(features, config)
    is_finite = features.isfinite().flatten(1).all(dim=1)
    refusals.refuse_non_finite_rows((~is_finite).nonzero().flatten().tolist(), config)
    return features


def _add_dither(audio: Tensor, config: FeaturizerConfig) -> Tensor:
    """Add noise of the config's strength after scaling.

    Torch draws it for the kernel too, so a seed gives the same noise whichever computes the rest.
    """
    return torch.randn_like(audio).mul_(config.dither / config.scale).add_(audio)


def _trim_and_fill(
    audio: Tensor, lengths: Tensor, config: FeaturizerConfig
) -> tuple[Tensor, Tensor]:
    """Trim each row's silence, and fill it up with zeros to `pad_audio`, as the config says."""
    if not (config.trim or config.pad_audio):
        return audio, lengths
    least = round((config.pad_audio or 0) * config.sample_rate)
    rows = []
    for padded_row, length in zip(audio, lengths.tolist(), strict=True):
        row = padded_row[:length]
        if config.trim:
            start, end = find_speech_span(row.detach().cpu().numpy(), config.trim, config.trim_db)
            row = row[start:end]
        rows.append(pad(row, (0, max(0, least - len(row)))))
    return pad_sequence(rows, batch_first=True), lengths.new_tensor([len(row) for row in rows])
