"""A featurizer's config as a real DALI pipeline, on the CPU or a GPU."""

import importlib.metadata
import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrdata.config.features import FeaturizerConfig
from asrdata.errors import AsrDataWarning, Notice, UsageError
from asrdata.frontend import filters, refusals
from asrdata.frontend.backends.support import list_unsupported_fields
from asrdata.frontend.featurizer import check_audio, pad_features
from asrdata.frontend.trimming import trim_silence

_SUPPORTED_VALUES: dict[str, tuple[object, ...]] = {
    "trim": (None, "dali"),
    "pad_audio": (None,),
    "preemph_mode": ("signal", "signal_clamped"),
    "centering": ("window", "fft"),
    "edge": ("zeros", "reflect"),
    "frame_count": ("floor", "floor+1", "ceil"),
    "remove_dc": (False,),
    "mag_power": (1, 2),
    "mel_scale": ("slaney", "htk", None),
    "mel_norm": ("slaney", None),
    "log_zero_guard_type": ("add", "clamp"),
    "dynamic_range": (None,),
    "n_mfcc": (None,),
    "splicing": ("repeat", "stack"),
    "normalize": (None, "per_feature", "all_features", "fixed"),
}
_FIELDS_WITH_ANY_VALUE = {
    # The pipeline applies these, or the code that it shares with the torch featurizer does.
    *("sample_rate", "trim_db", "scale", "preemph", "window_size", "window_stride", "window"),
    *("n_fft", "power_offset", "features", "lowfreq", "highfreq", "log", "log_base"),
    *("log_zero_guard_value", "output_shift", "output_scale", "frame_splicing"),
    *("normalize_ddof", "normalize_guard", "fixed_mean", "fixed_std"),
    *("pad_to", "pad_frames", "pad_value", "layout", "dtype"),
    # These act only in training mode, or on cepstra.
    *("dither", "lifter", "use_energy"),
}
_BATCH_ROWS = 64  # A pipeline has a largest batch, so ours go through it in parts.


class DaliFeaturizer:
    """Computes features in DALI from decoded audio. Call it like a `Featurizer` in eval mode."""

    def __init__(self, config: FeaturizerConfig, device: str | torch.device = "cpu") -> None:
        refused = list_unsupported_fields(config, _SUPPORTED_VALUES, _FIELDS_WITH_ANY_VALUE)
        if config.fft_size % 2:
            refused.append("n_fft")
        if refused:
            listed = ", ".join(f"{name}={getattr(config, name)!r}" for name in refused)
            raise UsageError(
                f"Our DALI pipeline cannot express {listed}. Use the torch featurizer."
            )
        try:
            from nvidia import dali
        except ImportError as error:
            raise UsageError(f"DALI is not installed: pip install {choose_wheel()}") from error
        self.config, self._device = config, torch.device(device)
        on_gpu = self._device.type == "cuda"
        if on_gpu:
            _warn_of_other_wheel()
        gpu = self._device.index if on_gpu else None
        if on_gpu and gpu is None:
            gpu = torch.cuda.current_device()
        self._pipeline = dali.Pipeline(
            _BATCH_ROWS,
            torch.get_num_threads(),
            gpu,
            prefetch_queue_depth=1,
            exec_async=False,
            exec_pipelined=False,
        )
        with self._pipeline:
            audio = dali.fn.external_source(name="audio", dtype=dali.types.FLOAT, ndim=1)
            windows = dali.fn.external_source(name="windows", dtype=dali.types.INT32, ndim=1)
            self._pipeline.set_outputs(
                _build_graph(dali, audio.gpu() if on_gpu else audio, windows, config)
            )
        self._pipeline.build()

    def __call__(self, audio: Any, lengths: Any = None) -> tuple[Tensor, Tensor]:
        config = self.config
        audio, lengths = check_audio(audio, lengths)
        rows = [row[:n] for row, n in zip(audio.cpu().numpy(), lengths.tolist(), strict=True)]
        rows = [
            np.ascontiguousarray(trim_silence(row, config.trim, config.trim_db)) for row in rows
        ]
        windows = [config.windows(len(row)) if len(row) else 0 for row in rows]
        refusals.refuse_short_rows([number for number, count in enumerate(windows) if count < 1])
        results = []
        for start in range(0, len(rows), _BATCH_ROWS):
            part = rows[start : start + _BATCH_ROWS]
            self._pipeline.feed_input("audio", part)
            counts = windows[start : start + _BATCH_ROWS]
            self._pipeline.feed_input("windows", [np.array([count], np.int32) for count in counts])
            (output,) = self._pipeline.run()
            # DALI uses its buffers again in the next run, and does not wait for torch's stream.
            results += [_copy_to_torch(output[row], self._device) for row in range(len(part))]
            if self._device.type == "cuda":
                torch.cuda.current_stream(self._device).synchronize()
        frames = torch.tensor([len(result) for result in results], device=self._device)
        return pad_features(pad_sequence(results, batch_first=True), frames, config), frames


def choose_wheel() -> str:
    """Name the DALI that runs on the CUDA libraries which torch brings. On a CPU, any will do."""
    major_version = (torch.version.cuda or "12").partition(".")[0]
    return f"nvidia-dali-cuda{major_version}0"


def _warn_of_other_wheel() -> None:
    wheel = choose_wheel()
    if not any(importlib.metadata.distributions(name=wheel)):
        message = (
            f"Torch brings the libraries of CUDA {torch.version.cuda}, and this DALI may need "
            f"others. If it cannot load cuFFT, install {wheel} in its place."
        )
        warnings.warn(Notice("dali_wheel", message), AsrDataWarning, stacklevel=3)


def _copy_to_torch(tensor: Any, device: torch.device) -> Tensor:
    if device.type == "cpu":
        return torch.from_numpy(np.array(tensor))
    return torch.as_tensor(tensor, device=device).clone()


def _build_graph(dali: Any, audio: Any, windows: Any, config: FeaturizerConfig) -> Any:
    """Build the steps from audio to features, of which the first `windows` are kept."""
    fn = dali.fn
    audio = audio * float(config.scale)
    if config.preemph:
        border = "clamp" if config.preemph_mode == "signal_clamped" else "zero"
        audio = fn.preemphasis_filter(audio, preemph_coeff=config.preemph, border=border)
    # The window is given at the FFT's size, which puts it exactly where we want it.
    before = config.fft_size // 2 - config.lead_samples
    window = np.pad(
        filters.make_window(config), (before, config.fft_size - config.window_samples - before)
    )
    values = fn.spectrogram(
        audio,
        nfft=config.fft_size,
        window_length=config.fft_size,
        window_step=config.hop_samples,
        window_fn=window.tolist(),
        power=int(config.mag_power),
        reflect_padding=config.edge == "reflect",
        layout="tf",
    )
    values = fn.slice(values, end=windows, start=windows * 0, axes=[0]) + float(config.power_offset)
    if config.mel_scale:
        values = fn.mel_filter_bank(
            values,
            sample_rate=config.sample_rate,
            nfilter=config.features,
            freq_low=config.lowfreq,
            freq_high=config.top_hz,
            mel_formula=config.mel_scale,
            normalize=config.mel_norm is not None,
        )
    if config.log:
        guard = float(config.log_zero_guard_value)
        if config.log_zero_guard_type == "add":
            guarded = values + guard
        else:
            guarded = dali.math.max(values, guard)
        values = dali.math.log(guarded) / math.log(config.log_base)
    values = (values + float(config.output_shift)) * float(config.output_scale)
    if config.stacked > 1:
        values = fn.reshape(fn.pad(values, axes=[0], align=config.stacked), shape=[-1, config.bins])
    elif config.frame_splicing > 1:
        values = fn.cat(*[values] * config.frame_splicing, axis=1)
    return _build_normalization(fn, values, config)


def _build_normalization(fn: Any, values: Any, config: FeaturizerConfig) -> Any:
    if config.normalize == "fixed":
        mean = np.array([config.fixed_mean], np.float32)
        std = np.array([config.fixed_std], np.float32)
        return (values - mean) / std
    if config.normalize is None:
        return values
    over = {"axes": [0] if config.normalize == "per_feature" else [0, 1], "keep_dims": True}
    mean = fn.reductions.mean(values, **over)
    std = fn.reductions.std_dev(values, mean, ddof=config.normalize_ddof, **over)
    return (values - mean) / (std + max(float(config.normalize_guard), 1e-15))
