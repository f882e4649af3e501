"""Features from audio that arrives in pieces."""

from typing import Any

import torch
from torch import Tensor

from asrdata.config.features import FeaturizerConfig
from asrdata.errors import AsrDataError, UsageError
from asrdata.frontend import stages


def needs_whole_utterance(config: FeaturizerConfig) -> list[str]:
    """The fields that stand in the way of streaming."""
    names = [name for name in ("trim", "pad_audio", "dynamic_range") if getattr(config, name)]
    return names + ["normalize"] * (config.normalize in ("per_feature", "all_features"))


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
        if obstacles := needs_whole_utterance(config):
            raise UsageError(
                f"A stream cannot look ahead, as {' and '.join(obstacles)} would have to. To "
                "normalize, use featurizer.with_statistics(...); set any other to None."
            )
        self._config, self._constants = config, constants
        self._signal = constants.window.new_zeros(1, 0)  # what is still needed of it
        self._first = self._samples = self._windows = 0
        self._previous: Tensor | None = None
        self._unstacked = constants.window.new_zeros(0, config.bins // config.frame_splicing)
        self._finished = False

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
        return self._advance(chunk, last=False)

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
        return self._advance(chunk, last=True)

    def _advance(self, chunk: Any, last: bool) -> Tensor:
        config = self._config
        if self._finished:
            raise UsageError("This stream has finished. Start another with featurizer.stream().")
        self._finished = last
        with torch.autocast(self._signal.device.type, enabled=False):
            self._append(chunk)
            count = config.windows(self._samples)
            if not last:
                inside = (
                    self._samples + config.lead_samples - config.window_samples
                ) // config.hop_samples + 1
                count = min(count, inside) if self._samples > config.lead_samples else 0
            features = self._unstacked
            if count > self._windows and self._samples:
                fresh = self._features(count - self._windows)
                features = torch.cat([features, fresh]) if len(features) else fresh
            ready = len(features) if last else len(features) - len(features) % config.stacked
            self._unstacked = features[ready:]
            features = stages.spliced(features[:ready], config)
            return stages.as_output(
                stages.normalized(features, None, config, self._constants), config
            )

    def _append(self, chunk: Any) -> None:
        samples = torch.as_tensor(chunk, device=self._signal.device)
        if samples.squeeze().ndim > 1 or not samples.is_floating_point():
            raise UsageError("A chunk holds floats within ±1, of one channel.")
        if not samples.numel():
            return
        samples = samples.reshape(1, -1).float()
        if not samples.sum().isfinite():
            raise AsrDataError("The chunk holds NaN or infinite samples.")
        samples = samples if self._config.scale == 1 else samples * self._config.scale
        fresh = stages.emphasized(samples, self._config, self._previous)
        self._signal = torch.cat([self._signal, fresh], 1) if self._samples else fresh
        self._previous = samples[:, -1:].clone()
        self._samples += samples.shape[1]

    def _features(self, count: int) -> Tensor:
        config = self._config
        start = self._windows * config.hop_samples - config.lead_samples
        signal = self._span(start, start + (count - 1) * config.hop_samples + config.window_samples)
        values, energy = stages.spectra(signal, count, config, self._constants)
        self._windows += count
        # The last windows reflect about the end, so a little more than the next one is kept.
        needed = min(
            start + count * config.hop_samples,
            self._samples - 2 * config.fft_size - config.hop_samples,
        )
        self._signal = self._signal[:, max(0, needed - self._first) :].clone()
        self._first = max(self._first, needed)
        return stages.finished(stages.compressed(values, config), energy, config, self._constants)

    def _span(self, start: int, end: int) -> Tensor:
        device = self._signal.device
        lengths = torch.tensor([self._samples], device=device)

        def outside(first: int, last: int) -> Tensor:
            positions = torch.arange(first, max(first, last), device=device)[None]
            return stages.beyond_edges(
                self._signal, positions, lengths, self._config.edge, self._first
            )

        inside = self._signal[:, max(start, 0) - self._first : max(end, 0) - self._first]
        return torch.cat(
            [outside(start, min(end, 0)), inside, outside(max(start, self._samples), end)], 1
        )[0]
