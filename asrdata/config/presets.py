"""Each toolkit's conventions, as data: the fields in which it differs from NeMo 3.0."""

import math
from collections.abc import Mapping
from typing import Any

from asrdata.config.features import FeaturizerConfig
from asrdata.errors import unknown_name

_NEMO_2_4: dict[str, Any] = {"edge": "reflect", "frame_count": "floor+1"}
_DALI: dict[str, Any] = {
    **_NEMO_2_4,
    "preemph_mode": "signal_clamped",
    "window": "hann_half_sample",
    "log_zero_guard_type": "clamp",
    "log_zero_guard_value": 1e-20,
    "normalize_ddof": 0,
    "normalize_guard": 0.0,
}
_STACKED: dict[str, Any] = {"frame_splicing": 3, "splicing": "stack"}
_KALDI: dict[str, Any] = {
    "scale": 32768.0,
    "preemph_mode": "frame",
    "window_size": 0.025,
    "centering": None,
    "edge": "mirror",
    "frame_count": "whole",
    "remove_dc": True,
    "window": "povey",
    "mel_scale": "kaldi",
    "features": 23,
    "lowfreq": 20.0,
    "mel_norm": None,
    "log_zero_guard_type": "clamp",
    "log_zero_guard_value": 2.0**-23,
    "normalize": None,
}
_LHOTSE: dict[str, Any] = {
    **_KALDI,
    "scale": 1.0,
    "centering": "hop",
    "frame_count": "round",
    "highfreq": -400.0,
}

PRESETS: Mapping[str, Mapping[str, Any]] = {
    "nemo": {},
    "nemo-2.4": _NEMO_2_4,
    "nemo-pre-1.0": {**_NEMO_2_4, "frame_count": "ceil"},
    "dali": _DALI,
    "dali-rnnt": {**_DALI, **_STACKED, "log_zero_guard_value": math.exp(-80), "trim_db": 80.0},
    "dali-inference": {
        **_DALI,
        **_STACKED,
        "power_offset": 1e-10,  # MLPerf's stand-in for dither, which is not random
        "centering": "fft",
        "window": "hann",
        "normalize_ddof": 1,
    },
    "kaldi-fbank": _KALDI,
    "kaldi-mfcc": {**_KALDI, "n_mfcc": 13, "use_energy": True},
    "lhotse-fbank": {**_LHOTSE, "features": 80},
    "lhotse-mfcc": {**_LHOTSE, "n_mfcc": 13},
    "speechbrain": {
        "preemph": None,
        "window_size": 0.025,
        "frame_count": "floor+1",
        "window": "hamming_periodic",
        "n_fft": 400,
        "mel_scale": "speechbrain",
        "features": 40,
        "mel_norm": None,
        "log_base": 10.0,
        "log_zero_guard_type": "clamp",
        "log_zero_guard_value": 1e-10,
        "dynamic_range": 8.0,  # 80 dB
        "output_scale": 10.0,  # from bels to decibels
        "normalize": None,
    },
    "whisper": {
        "pad_audio": 30.0,
        "preemph": None,
        "window_size": 0.025,
        "edge": "reflect",
        "window": "hann_periodic",
        "n_fft": 400,
        "features": 80,
        "log_base": 10.0,
        "log_zero_guard_type": "clamp",
        "log_zero_guard_value": 1e-10,
        "dynamic_range": 8.0,
        "output_shift": 4.0,
        "output_scale": 0.25,
        "normalize": None,
    },
}


def make_preset_config(name: str, fields: Mapping[str, Any]) -> FeaturizerConfig:
    """Make a preset's config, with some of its fields changed."""
    if name not in PRESETS:
        raise unknown_name("preset", name, PRESETS)
    return FeaturizerConfig.from_dict({**PRESETS[name], **fields})
