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
            "window": filters.make_window(config),
            "mel_filters": filters.make_mel_filters(config),
            "cepstral_matrix": filters.make_cepstral_matrix(config),
            "fixed_mean": config.fixed_mean or (),
            "fixed_std": config.fixed_std or (),
        }
        for name, values in arrays.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def _apply(self, fn: object, recurse: bool = True) -> "Constants":
        """Take only the device from `fn`. Torch calls this for `to`, `cuda` and `half` alike."""
        assert callable(fn)
        for name, constant in list(self.named_buffers()):
            setattr(self, name, constant.to(fn(constant).device))
        return self


def preemphasize(audio: Tensor, config: FeaturizerConfig, previous: Tensor | None = None) -> Tensor:
    """Apply pre-emphasis to the whole signal, unless the config applies it to each frame.

    In a stream, `previous` is the sample before the first.
    """
    if not config.preemph or config.preemph_mode == "frame":
        return audio
    if previous is None:
        first = audio[..., :1]
        previous = first if config.preemph_mode == "signal_clamped" else torch.zeros_like(first)
    delayed = torch.cat([previous, audio[..., :-1]], -1)
    return torch.sub(audio, delayed, alpha=config.preemph)


def read_past_edges(
    signal: Tensor, positions: Tensor, lengths: Tensor, edge: str, first: int = 0
) -> Tensor:
    """Give the samples that the rule `edge` puts at `positions` before or after each row.

    `signal` is (B, samples), and starts at sample `first`.
    """
    if edge == "zeros":
        return signal.new_zeros(len(signal), positions.shape[-1])
    lengths = lengths[:, None]
    # Mirroring repeats the edge sample, and reflection skips it. Very short audio goes round again.
    if edge == "mirror":
        period = 2 * lengths
        last_position = period - 1
    else:
        period = (2 * lengths - 2).clamp(min=1)
        last_position = period
    folded = positions % period
    folded = torch.where(folded < lengths, folded, last_position - folded)
    return signal.gather(1, (folded - first).clamp(min=0))


def extend_edges(signal: Tensor, lengths: Tensor, config: FeaturizerConfig) -> Tensor:
    """Continue each row past its two ends, so that a batch's padding never reaches a frame."""
    lead, trail = config.lead_samples, config.window_samples + config.hop_samples
    steps = torch.arange(max(lead, trail), device=signal.device)
    positions_after = lengths[:, None] + steps[:trail]
    after = read_past_edges(signal, positions_after, lengths, config.edge)
    extended = pad(signal, (0, trail)).scatter_(1, positions_after, after)
    if lead <= 0:
        return extended[:, -lead:]
    before = read_past_edges(signal, steps[None, :lead] - lead, lengths, config.edge)
    return torch.cat([before, extended], 1)


def compute_spectra(
    signal: Tensor, count: int, config: FeaturizerConfig, constants: Constants
) -> tuple[Tensor, Tensor | None]:
    """Compute the mel or plain spectra of the first `count` windows, and if needed their energy."""
    windows = signal.unfold(-1, config.window_samples, config.hop_samples)[..., :count, :]
    if config.remove_dc:
        windows = windows - windows.mean(-1, keepdim=True)
    energy = windows.square().sum(-1) if config.use_energy else None
    if config.preemph and config.preemph_mode == "frame":
        windows = windows - config.preemph * torch.cat([windows[..., :1], windows[..., :-1]], -1)
    stft = torch.fft.rfft(windows * constants.window, n=config.fft_size)
    spectra = torch.addcmul(stft.real.square(), stft.imag, stft.imag)
    if config.mag_power != 2:
        spectra = spectra.pow(config.mag_power / 2)
    if config.power_offset:
        spectra = spectra + config.power_offset
    if config.mel_scale:
        spectra = _multiply_exactly(spectra, constants.mel_filters)
    return spectra, energy


def apply_log(values: Tensor, config: FeaturizerConfig) -> Tensor:
    """Take the logarithm, with a guard against zero, if the config asks for it."""
    if not config.log:
        return values
    guard = config.log_zero_guard_value
    guarded = values + guard if config.log_zero_guard_type == "add" else values.clamp(min=guard)
    logs = guarded.log()
    return logs if config.log_base == math.e else logs / math.log(config.log_base)


def compute_window_features(
    log_spectra: Tensor, energy: Tensor | None, config: FeaturizerConfig, constants: Constants
) -> Tensor:
    """Rescale log spectra, turn them into cepstra and put the energy first, as the config says."""
    features = log_spectra
    if config.output_shift or config.output_scale != 1:
        features = (features + config.output_shift) * config.output_scale
    if config.n_mfcc:
        features = _multiply_exactly(features, constants.cepstral_matrix)
    if energy is not None:
        features = torch.cat([apply_log(energy, config)[..., None], features[..., 1:]], -1)
    return features


def splice_frames(features: Tensor, config: FeaturizerConfig) -> Tensor:
    """Widen the frames by `frame_splicing`.

    NeMo repeats each frame side by side. DALI joins neighbours, after filling up with zeros.
    """
    count = config.frame_splicing
    if count == 1:
        return features
    if config.splicing == "repeat":
        return features.tile(count)
    features = pad(features, (0, 0, 0, -features.shape[-2] % count))
    return features.reshape(*features.shape[:-2], features.shape[-2] // count, config.bins)


def normalize_features(
    features: Tensor, valid: Tensor | None, config: FeaturizerConfig, constants: Constants
) -> Tensor:
    """Subtract a mean and divide by a standard deviation: fixed ones, or each utterance's.

    `valid` is the (B, frames, 1) mask of frames that are not padding. Fixed values do not need it.
    """
    if config.normalize == "fixed":
        return (features - constants.fixed_mean) / constants.fixed_std
    if config.normalize is None or valid is None:
        return features
    per_feature = config.normalize == "per_feature"
    axes = (1,) if per_feature else (1, 2)
    count = valid.sum(1, keepdim=True) * (1 if per_feature else features.shape[2])
    # Measured from the first frame, a constant bin is exactly 0, and not rounding noise over 1e-5.
    features = features - (features[:, :1] if per_feature else features[:, :1, :1])
    mean = (features * valid).sum(axes, keepdim=True) / count
    centred = (features - mean) * valid
    degrees_of_freedom = (count - config.normalize_ddof).clamp(min=1)
    variance = centred.square().sum(axes, keepdim=True) / degrees_of_freedom
    return centred / (variance.clamp(min=1e-30).sqrt() + config.normalize_guard)


def apply_layout_and_dtype(features: Tensor, config: FeaturizerConfig) -> Tensor:
    """Turn float32 (..., frames, bins) into the form that the config asks for."""
    if config.layout == "bins_first":
        features = features.mT.contiguous()
    return features.half() if config.dtype == "float16" else features


def make_frame_mask(lengths: Tensor, size: int) -> Tensor:
    """Make a (B, size, 1) mask that is true for the first `lengths` frames of each row."""
    return (torch.arange(size, device=lengths.device) < lengths[:, None])[..., None]


def _multiply_exactly(frames: Tensor, matrix: Tensor) -> Tensor:
    """Multiply by a matrix, out of the reach of TF32, which would move an MFCC by up to 0.2.

    Training scripts often allow TF32, and the switch is one for all threads.
    """
    if frames.is_cuda:
        return (frames.double() @ matrix.double()).float()
    return frames @ matrix
