"""Features from audio that arrives in pieces."""

from typing import Any

import torch
from torch import Tensor

from asrdata.config.features import FeaturizerConfig
from asrdata.errors import AsrDataError, UsageError
from asrdata.frontend import stages
from asrdata.frontend.dispatch import choose_kernel


def list_unstreamable_fields(config: FeaturizerConfig) -> list[str]:
    """List the fields whose values need the whole utterance, and so rule out streaming."""
    names = [name for name in ("trim", "pad_audio", "dynamic_range") if getattr(config, name)]
    if config.normalize in ("per_feature", "all_features"):
        names.append("normalize")
    return names


class FeatureStream:
    """The features of one utterance that arrives in chunks. `Featurizer.stream` makes one.

    The results of `feed` and `finish`, joined, are the features of the whole utterance.

    Parameters
    ----------
    config : FeaturizerConfig
        The conventions, none of which may need the whole utterance.
    constants : Constants
        The featurizer's window and filters.

    Examples
    --------
    >>> stream = asrdata.Featurizer.from_preset("nemo", normalize=None).stream()
    >>> frames = [stream.feed(chunk) for chunk in torch.zeros(16_000).split(1600)]
    >>> torch.cat([*frames, stream.finish()]).shape
    torch.Size([100, 64])
    """

    def __init__(self, config: FeaturizerConfig, constants: stages.Constants) -> None:
        if obstacles := list_unstreamable_fields(config):
            raise UsageError(
                f"A stream cannot look ahead, as {' and '.join(obstacles)} would have to. To "
                "normalize, use featurizer.with_statistics(...); set any other to None."
            )
        self._config, self._constants = config, constants
        self._signal = constants.window.new_zeros(1, 0)  # the part that is still needed
        self._signal_start = 0  # the number of its first sample
        self._sample_count = 0  # fed so far
        self._window_count = 0  # computed so far
        self._last_sample: Tensor | None = None  # before pre-emphasis
        # The features of windows that wait for their neighbours, to be stacked into one frame.
        self._unstacked = constants.window.new_zeros(0, config.bins // config.frame_splicing)
        self._is_finished = False

    def feed(self, chunk: Any) -> Tensor:
        """Take the next samples.

        Parameters
        ----------
        chunk : tensor or array, shaped (samples,)
            Any number of floats within ±1.

        Returns
        -------
        torch.Tensor, shaped (frames, bins)
            The frames that are now complete, which may be none.
        """
        return self._advance(chunk, is_last=False)

    def finish(self, chunk: Any = ()) -> Tensor:
        """End the utterance.

        Parameters
        ----------
        chunk : tensor or array, shaped (samples,), optional
            The last samples, if there are any.

        Returns
        -------
        torch.Tensor, shaped (frames, bins)
            The remaining frames, which may reach past the end of the audio.
        """
        return self._advance(chunk, is_last=True)

    def _advance(self, chunk: Any, is_last: bool) -> Tensor:
        config = self._config
        if self._is_finished:
            raise UsageError("This stream has finished. Start another with featurizer.stream().")
        self._is_finished = is_last
        with torch.autocast(self._signal.device.type, enabled=False):
            self._append_samples(chunk)
            features = self._unstacked
            new_windows = self._count_ready_windows(is_last) - self._window_count
            if new_windows > 0 and self._sample_count:
                new_features = self._compute_next_windows(new_windows)
                features = torch.cat([features, new_features]) if len(features) else new_features
            ready = len(features) if is_last else len(features) - len(features) % config.stacked
            self._unstacked = features[ready:]
            frames = stages.splice_frames(features[:ready], config)
            frames = stages.normalize_features(frames, None, config, self._constants)
            return stages.apply_layout_and_dtype(frames, config)

    def _append_samples(self, chunk: Any) -> None:
        samples = torch.as_tensor(chunk, device=self._signal.device)
        if samples.squeeze().ndim > 1 or not samples.is_floating_point():
            raise UsageError("A chunk holds floats within ±1, of one channel.")
        if not samples.numel():
            return
        samples = samples.reshape(1, -1).float()
        if not samples.sum().isfinite():
            raise AsrDataError("The chunk holds NaN or infinite samples.")
        if self._config.scale != 1:
            samples = samples * self._config.scale
        signal = stages.preemphasize(samples, self._config, self._last_sample)
        self._signal = torch.cat([self._signal, signal], 1) if self._sample_count else signal
        self._last_sample = samples[:, -1:].clone()
        self._sample_count += samples.shape[1]

    def _count_ready_windows(self, is_last: bool) -> int:
        """Count the windows, from the first, that no later sample can change."""
        config, samples = self._config, self._sample_count
        count: int = config.windows(samples)
        if is_last:
            return count
        if samples <= config.lead_samples:  # The first window reflects this many about the start.
            return 0
        complete = (samples + config.lead_samples - config.window_samples) // config.hop_samples + 1
        return min(count, complete)

    def _compute_next_windows(self, count: int) -> Tensor:
        """Compute the features of the next windows, and drop the samples that are done with."""
        config, hop = self._config, self._config.hop_samples
        start = self._window_count * hop - config.lead_samples
        signal = self._read_signal(start, start + (count - 1) * hop + config.window_samples)
        self._window_count += count
        # The last windows reflect about the end, so a little more than the next one is kept.
        keep_from = min(start + count * hop, self._sample_count - 2 * config.fft_size - hop)
        self._signal = self._signal[:, max(0, keep_from - self._signal_start) :].clone()
        self._signal_start = max(self._signal_start, keep_from)
        if kernel := choose_kernel(signal, config, self._constants):
            return torch.from_numpy(kernel.featurize_signal(signal.numpy(force=True), count))
        spectra, energy = stages.compute_spectra(signal, count, config, self._constants)
        log_spectra = stages.apply_log(spectra, config)
        return stages.compute_window_features(log_spectra, energy, config, self._constants)

    def _read_signal(self, start: int, end: int) -> Tensor:
        """Give the samples from `start` to `end`, either of which may lie outside the audio."""
        device, offset = self._signal.device, self._signal_start
        lengths = torch.tensor([self._sample_count], device=device)

        def read_outside(first: int, last: int) -> Tensor:
            positions = torch.arange(first, max(first, last), device=device)[None]
            edge = self._config.edge
            return stages.read_past_edges(self._signal, positions, lengths, edge, offset)

        before = read_outside(start, min(end, 0))
        inside = self._signal[:, max(start, 0) - offset : max(end, 0) - offset]
        after = read_outside(max(start, self._sample_count), end)
        return torch.cat([before, inside, after], 1)[0]
