"""The featurizer's back end for a CPU: log-mel filter banks of NumPy arrays, without torch.

Torch defines the features, and the tests hold this kernel to it.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from asrdata.audio.samples import Samples
from asrdata.config.features import FeaturizerConfig
from asrdata.frontend import refusals
from asrdata.frontend.backends.simd import layout, log_mel, moments
from asrdata.frontend.backends.simd.vectors import Floats
from asrdata.frontend.backends.support import list_unsupported_fields
from asrdata.frontend.trimming import trim_silence
from asrdata.runtime.jit import compiling_in_turn

Features = NDArray[np.floating[Any]]  # of the config's dtype
Chunks = Iterable[tuple[Samples, bool]]  # each with whether it is the last

# The kernel has only the steps that log-mel filter banks usually take, and these variants of them.
_SUPPORTED_VALUES: dict[str, tuple[object, ...]] = {
    "trim": (None, "nemo", "dali"),
    "preemph_mode": ("signal", "signal_clamped", "frame"),
    "edge": ("zeros", "reflect", "mirror"),
    "mag_power": (2,),
    "mel_scale": ("slaney", "htk", "kaldi", "speechbrain"),
    "log": (True,),
    "log_base": (math.e,),
    "log_zero_guard_type": ("add", "clamp"),
    "dynamic_range": (None,),
    "output_shift": (0,),
    "output_scale": (1,),
    "n_mfcc": (None,),
    "splicing": ("repeat", "stack"),
    "normalize": (None, "per_feature", "all_features", "fixed"),
    "layout": ("frames_first", "bins_first"),
    "dtype": ("float32", "float16"),
}
_FIELDS_WITH_ANY_VALUE = {
    # The kernel applies these, with the same tables and counts as the torch featurizer.
    *("sample_rate", "trim_db", "pad_audio", "scale", "preemph", "window_size", "window_stride"),
    *("centering", "frame_count", "remove_dc", "window", "n_fft", "power_offset", "features"),
    *("lowfreq", "highfreq", "mel_norm", "log_zero_guard_value", "frame_splicing"),
    *("normalize_ddof", "normalize_guard", "fixed_mean", "fixed_std"),
    *("pad_to", "pad_frames", "pad_value", "dither"),
    # These act only on cepstra.
    *("lifter", "use_energy"),
}
_LEAST_FFT_SIZE = 16  # the widest vector
_LEAST_VARIANCE = 1e-30


@functools.lru_cache(maxsize=16)
def kernel_for(config: FeaturizerConfig) -> "CpuKernel | None":
    """Give the kernel for a config, or None if only torch can compute it."""
    if list_unsupported_fields(config, _SUPPORTED_VALUES, _FIELDS_WITH_ANY_VALUE):
        return None
    has_usable_size = config.fft_size.bit_count() == 1 and config.fft_size >= _LEAST_FFT_SIZE
    has_normal_guard = config.log_zero_guard_value >= np.finfo(np.float32).smallest_normal
    if not has_usable_size or not has_normal_guard or numba.config.DISABLE_JIT:
        return None
    return CpuKernel(config)


class CpuKernel:
    """Computes the features of one config. `kernel_for` makes one.

    Any number of threads may use it at once. An utterance's features are the same to the last bit
    whether it comes alone, in a batch or in chunks.
    """

    def __init__(self, config: FeaturizerConfig) -> None:
        self.config = config
        self._plan = log_mel.plan_log_mel(config)

    def compile(self) -> None:
        """Load or compile the machine code now, so that workers forked later need not."""
        _load_machine_code()

    def featurize(self, samples: Samples) -> Features:
        """Compute one utterance's features as (frames, bins), without dither or padding."""
        samples = self._trim_and_fill(samples)
        features = np.empty((self._count_frames(len(samples)), self.config.bins), np.float32)
        if not len(features):
            raise _describe_short_audio()
        self._fill_frames(samples, 0, self.config.windows(len(samples)), features)
        return self._finish_frames(features)

    def featurize_batch(self, waveforms: Sequence[Samples]) -> tuple[Features, NDArray[np.int64]]:
        """Compute a batch's features in the config's padding and layout, and each row's frames.

        The waveforms are already trimmed, filled up and dithered.
        """
        config = self.config
        frames = [self._count_frames(len(samples)) for samples in waveforms]
        refusals.refuse_short_rows([row for row, count in enumerate(frames) if not count])
        padded = refusals.count_padded_frames(max(frames), config)
        shape = (config.bins, padded) if config.layout == "bins_first" else (padded, config.bins)
        features = np.empty((len(frames), *shape), config.dtype)
        bad_rows = []
        for number, (samples, row) in enumerate(zip(waveforms, features, strict=True)):
            if row.dtype == np.float32:
                self._fill_row(samples, row)
            else:
                exact = np.empty(shape, np.float32)
                self._fill_row(samples, exact)
                row[:] = self._convert(exact)
            if not np.isfinite(row).all():
                bad_rows.append(number)
        refusals.refuse_non_finite_rows(bad_rows, config)
        return features, np.array(frames, np.int64)

    def featurize_chunks(self, chunks: Chunks) -> Iterator[Features]:
        """Yield the (frames, bins) of an utterance that comes in chunks, as early as possible.

        Normalizing by the utterance holds all its features, and trimming all its audio.
        """
        if self.config.trim or self.config.pad_audio:
            yield self.featurize(np.concatenate([samples for samples, _ in chunks]))
        elif self.config.normalize in ("per_feature", "all_features"):
            yield self._finish_frames(np.concatenate(list(self._stream_frames(chunks))))
        else:
            yield from map(self._finish_frames, self._stream_frames(chunks))

    def featurize_signal(self, signal: Samples, windows: int) -> Floats:
        """Compute the log-mel bins of windows that start at a signal's first sample.

        The signal is already scaled, pre-emphasized and continued past the audio's edges.
        """
        _load_machine_code()
        plan = self._plan._replace(signal=self._plan.signal._replace(scale=1.0, preemph=0.0))
        bins = np.empty((windows, self.config.features), np.float32)
        log_mel.compute_log_mel(signal, 0, plan, bins)
        return bins

    def _stream_frames(self, chunks: Chunks) -> Iterator[Floats]:
        """Yield the frames that each chunk completes, before normalization."""
        config, hop = self.config, self.config.hop_samples
        held: Samples = np.empty(0, np.float32)
        dropped_hops = done = 0  # The hops before `held`, and the windows that were yielded.
        # Windows reach back by their lead, and the last ones reflect about the end.
        margin_hops = 2 * config.fft_size // hop + 2
        for chunk, is_last in chunks:
            held = np.concatenate([held, chunk]) if len(held) else chunk
            sample_count = dropped_hops * hop + len(held)
            if is_last and not self._count_frames(sample_count):
                raise _describe_short_audio()
            ready = config.windows(sample_count)
            if not is_last:
                ready -= margin_hops
                ready -= ready % config.stacked
            if ready <= done:
                continue
            shape = math.ceil((ready - done) / config.stacked), config.bins
            features = np.empty(shape, np.float32)
            self._fill_frames(held, done - dropped_hops, ready - done, features)
            yield features
            done = ready
            spent_hops = max(0, done - margin_hops - dropped_hops)
            held, dropped_hops = held[spent_hops * hop :], dropped_hops + spent_hops

    def _trim_and_fill(self, samples: Samples) -> Samples:
        config = self.config
        samples = trim_silence(samples, config.trim, config.trim_db)
        missing = round((config.pad_audio or 0) * config.sample_rate) - len(samples)
        return np.pad(samples, (0, missing)) if missing > 0 else samples

    def _count_frames(self, sample_count: int) -> int:
        return max(0, int(self.config.frames(sample_count))) if sample_count else 0

    def _fill_row(self, samples: Samples, row: Floats) -> None:
        """Fill one row of a batch with an utterance's features and the padding after them."""
        config, count = self.config, self._count_frames(len(samples))
        is_transposed = config.layout == "bins_first"
        features = np.empty((count, config.bins), np.float32) if is_transposed else row[:count]
        self._fill_frames(samples, 0, config.windows(len(samples)), features)
        self._normalize(features)
        if is_transposed:
            layout.transpose_frames(features, row)
            row[:, count:] = config.pad_value
        else:
            row[count:] = config.pad_value

    def _fill_frames(self, samples: Samples, first: int, windows: int, out: Floats) -> None:
        """Fill `out` with the spliced log-mel features of some windows, from number `first` on."""
        config = self.config
        _load_machine_code()
        start = first * config.hop_samples - config.lead_samples
        if config.frame_splicing == config.stacked:
            by_window = out.reshape(-1, config.features)
            log_mel.compute_log_mel(samples, start, self._plan, by_window[:windows])
            by_window[windows:] = 0  # DALI fills up its last stack with zeros.
        else:
            single = np.empty((windows, config.features), np.float32)
            log_mel.compute_log_mel(samples, start, self._plan, single)
            out.reshape(windows, config.frame_splicing, -1)[:] = single[:, None]

    def _normalize(self, features: Floats) -> None:
        """Normalize one utterance's frames in place, as the config says."""
        config = self.config
        if config.normalize is None:
            return
        if config.normalize == "fixed":
            moments.standardize(features, np.array(config.fixed_mean), np.array(config.fixed_std))
            return
        count, (mean, squares) = len(features), moments.compute_moments(features)
        if config.normalize == "all_features":
            # Measured from the first bin, the mean of equal values is exact.
            overall = mean[0] + (mean - mean[0]).mean()
            squares[:] = squares.sum() + count * np.square(mean - overall).sum()
            mean[:] = overall
            count = features.size
        variance = np.maximum(squares / max(1, count - config.normalize_ddof), _LEAST_VARIANCE)
        moments.standardize(features, mean, np.sqrt(variance) + config.normalize_guard)

    def _convert(self, features: Floats) -> Features:
        with np.errstate(over="ignore"):  # The callers refuse what is not finite.
            return features.astype(self.config.dtype, copy=False)

    def _finish_frames(self, features: Floats) -> Features:
        """Normalize frames, give them the config's dtype, and refuse any that are not finite."""
        self._normalize(features)
        result = self._convert(features)
        if not np.isfinite(result).all():
            raise refusals.NotFiniteError(
                f"The audio has NaN or infinite samples, or features beyond {self.config.dtype}."
            )
        return result


def _describe_short_audio() -> refusals.TooShortError:
    return refusals.TooShortError("The audio is too short for one frame. Set min_duration.")


@functools.cache
def _load_machine_code() -> None:
    """Run each compiled loop once. The same machine code serves every config."""
    config = FeaturizerConfig()
    features = np.empty((1, config.bins), np.float32)
    with compiling_in_turn(log_mel.fill_log_mel):
        log_mel.compute_log_mel(np.zeros(1, np.float32), 0, log_mel.plan_log_mel(config), features)
        mean, squares = moments.compute_moments(features)
        moments.standardize(features, mean, squares + 1)
        layout.transpose_frames(features, np.empty((config.bins, 1), np.float32))
