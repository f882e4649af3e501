"""The steps from samples to features. The whole-batch and the streaming featurizer share them."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from asrdata.config.features import FeaturizerConfig
from asrdata.frontend import filters


class Constants(torch.nn.Module):
    """A featurizer's arrays. They follow a model to its device, but not to half precision."""

    window: Tensor
    mel_filters: Tensor
    cepstral_matrix: Tensor
    fixed_mean: Tensor
    fixed_std: Tensor

    def __init__(self, config: FeaturizerConfig) -> None:
        super().__init__()
        arrays = {
            "window": filters.window(config),
            "mel_filters": filters.mel_filters(config),
            "cepstral_matrix": filters.cepstral_matrix(config),
            "fixed_mean": config.fixed_mean or (),
            "fixed_std": config.fixed_std or (),
        }
        for name, values in arrays.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def _apply(self, fn: object, recurse: bool = True) -> "Constants":
        assert callable(fn)
        for name, constant in list(self.named_buffers()):
            setattr(self, name, constant.to(fn(constant).device))
        return self


def emphasized(audio: Tensor, config: FeaturizerConfig, previous: Tensor | None = None) -> Tensor:
    """Pre-emphasis of the whole signal. In a stream, `previous` is the sample before the first."""
    if not config.preemph or config.preemph_mode == "frame":
        return audio
    if previous is None:
        previous = audio[..., :1] * (config.preemph_mode == "signal_clamped")
    return torch.sub(audio, torch.cat([previous, audio[..., :-1]], -1), alpha=config.preemph)


def beyond_edges(
    signal: Tensor, positions: Tensor, lengths: Tensor, edge: str, first: int = 0
) -> Tensor:
    """What stands at `positions` outside (B, samples). `signal` starts at sample `first`."""
    if edge == "zeros":
        return signal.new_zeros(len(signal), positions.shape[-1])
    # Reflection skips the edge sample, and mirroring repeats it. Very short audio goes round again.
    period = 2 * lengths[:, None] if edge == "mirror" else (2 * lengths[:, None] - 2).clamp(min=1)
    folded = positions % period
    folded = torch.where(folded < lengths[:, None], folded, period - folded - int(edge == "mirror"))
    return signal.gather(1, (folded - first).clamp(min=0))


def with_edges(signal: Tensor, lengths: Tensor, config: FeaturizerConfig) -> Tensor:
    """Each row continued past its own two ends, so that a batch's padding never reaches a frame."""
    lead, trail = config.lead_samples, config.window_samples + config.hop_samples
    steps = torch.arange(max(lead, trail), device=signal.device)
    after = lengths[:, None] + steps[:trail]
    extended = pad(signal, (0, trail)).scatter_(
        1, after, beyond_edges(signal, after, lengths, config.edge)
    )
    if lead <= 0:
        return extended[:, -lead:]
    return torch.cat(
        [beyond_edges(signal, steps[None, :lead] - lead, lengths, config.edge), extended], 1
    )


def spectra(
    signal: Tensor, count: int, config: FeaturizerConfig, constants: Constants
) -> tuple[Tensor, Tensor | None]:
    """Of the first `count` windows: mel or plain spectra, and each window's energy if needed."""
    windows = signal.unfold(-1, config.window_samples, config.hop_samples)[..., :count, :]
    if config.remove_dc:
        windows = windows - windows.mean(-1, keepdim=True)
    energy = windows.square().sum(-1) if config.use_energy else None
    if config.preemph and config.preemph_mode == "frame":
        windows = windows - config.preemph * torch.cat([windows[..., :1], windows[..., :-1]], -1)
    spectrum = torch.fft.rfft(windows * constants.window, n=config.fft_size)
    power = torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)
    if config.mag_power != 2:
        power = power.pow(config.mag_power / 2)
    if config.power_offset:
        power = power + config.power_offset
    return power @ constants.mel_filters if config.mel_scale else power, energy


def compressed(values: Tensor, config: FeaturizerConfig) -> Tensor:
    if not config.log:
        return values
    guard = config.log_zero_guard_value
    values = (
        values + guard if config.log_zero_guard_type == "add" else values.clamp(min=guard)
    ).log()
    return values if config.log_base == math.e else values / math.log(config.log_base)


def finished(
    values: Tensor, energy: Tensor | None, config: FeaturizerConfig, constants: Constants
) -> Tensor:
    """From compressed spectra to one window's features."""
    if config.output_shift or config.output_scale != 1:
        values = (values + config.output_shift) * config.output_scale
    if config.n_mfcc:
        values = values @ constants.cepstral_matrix
    if energy is not None:
        values = torch.cat([compressed(energy, config)[..., None], values[..., 1:]], -1)
    return values


def spliced(features: Tensor, config: FeaturizerConfig) -> Tensor:
    """NeMo repeats each frame side by side. DALI joins neighbours, after filling up with zeros."""
    count = config.frame_splicing
    if count == 1:
        return features
    if config.splicing == "repeat":
        return features.tile(count)
    features = pad(features, (0, 0, 0, -features.shape[-2] % count))
    return features.reshape(*features.shape[:-2], features.shape[-2] // count, config.bins)


def normalized(
    features: Tensor, valid: Tensor | None, config: FeaturizerConfig, constants: Constants
) -> Tensor:
    """`valid` is (B, frames, 1). Only normalizing by the utterance needs it."""
    if config.normalize == "fixed":
        return (features - constants.fixed_mean) / constants.fixed_std
    if config.normalize is None or valid is None:
        return features
    per_feature = config.normalize == "per_feature"
    axes = (1,) if per_feature else (1, 2)
    count = valid.sum(1, keepdim=True) * (1 if per_feature else features.shape[2])
    # Measured from the first frame, a constant bin is exactly 0, and not rounding noise over 1e-5.
    features = features - (features[:, :1] if per_feature else features[:, :1, :1])
    centred = (features - (features * valid).sum(axes, keepdim=True) / count) * valid
    variance = centred.square().sum(axes, keepdim=True) / (count - config.normalize_ddof).clamp(
        min=1
    )
    return centred / (variance.clamp(min=1e-30).sqrt() + config.normalize_guard)


def as_output(features: Tensor, config: FeaturizerConfig) -> Tensor:
    features = features.mT.contiguous() if config.layout == "bins_first" else features
    return features.half() if config.dtype == "float16" else features


def frame_mask(lengths: Tensor, size: int) -> Tensor:
    """(B, size, 1)."""
    return (torch.arange(size, device=lengths.device) < lengths[:, None])[..., None]
