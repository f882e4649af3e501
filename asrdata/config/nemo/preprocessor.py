"""From a `preprocessor` section to the fields of `FeaturizerConfig`."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import check_number
from asrdata.config.nemo.references import get_subsection, to_plain_values
from asrdata.errors import Notice, unknown_name

_NEMO_PREPROCESSOR = "AudioToMelSpectrogramPreprocessor"
# In training, NeMo has these on; our presets leave them off until asked.
_NEMO_TRAINING_DEFAULTS = {"dither": 1e-5, "pad_to": 16}
_FIXED = ("fixed_mean", "fixed_std")
_HARMLESS_KEYS = ("_target_", "cls", "rng", "nb_max_freq", "use_grads", "max_duration")
_NOT_MODELLED = (
    "exact_pad",
    "nb_augmentation_prob",
    "stft_exact_pad",
    "use_torchaudio",
)


def find_other_preprocessor(model: Mapping[str, Any]) -> str | None:
    """Name the model's preprocessor, if it is not the log-mel one that we compute."""
    section = get_subsection(model, "preprocessor")
    target = str(section.get("_target_") or section.get("cls") or _NEMO_PREPROCESSOR)
    return None if target.endswith(_NEMO_PREPROCESSOR) else target


def read_preprocessor(
    model: Mapping[str, Any], preset: str | None
) -> tuple[dict[str, Any], list[Notice]]:
    """Read a model's log-mel preprocessor, with warnings. Without one, there are no fields."""
    section = get_subsection(model, "preprocessor")
    if not section:
        return {}, []
    given = to_plain_values(get_subsection(section, "params") or section)
    fields: dict[str, Any] = dict(_NEMO_TRAINING_DEFAULTS)
    warnings: list[Notice] = []
    is_periodic = False
    known = [field.name for field in dataclasses.fields(FeaturizerConfig)]
    rate = given.get("sample_rate") or FeaturizerConfig.sample_rate
    for key in ("window_size", "window_stride"):
        if samples := given.pop(f"n_{key}", None):
            check_number(f"n_{key}", samples, whole=True)
            check_number("sample_rate", rate, whole=True)
            given[key] = (samples + 1e-6) / rate  # seconds are truncated back to samples
    for key, value in given.items():
        if key == "normalize" and isinstance(value, dict):
            fields |= {
                key: "fixed",
                **{name: _take_first_row(value.get(name)) for name in _FIXED},
            }
        elif key == "stft_conv":  # It meant a periodic window, until NeMo 1.8 ignored it.
            is_periodic = bool(value) and preset == "nemo-pre-1.0"
        elif key == "window" and value in (None, "none"):
            fields[key] = "rectangular"
        elif key == "pad_to" and value == "max":
            warnings.append(
                Notice(
                    "unmodelled_pad_to",
                    "preprocessor.pad_to is max, and asrdata pads to the longest.",
                )
            )
            fields[key] = 0
        elif key in known:
            fields[key] = value
        elif key in _NOT_MODELLED:
            if value:
                warnings.append(
                    Notice(
                        "unmodelled_preprocessor_key",
                        f"preprocessor.{key} is set, and asrdata does not model it.",
                    )
                )
        elif key not in _HARMLESS_KEYS:
            raise unknown_name("preprocessor key", key, known)
    if is_periodic:
        fields["window"] = "hann_periodic"
    if preset is None and (trained_with := _guess_older_preset(model, "params" in section)):
        warnings.append(
            Notice(
                "older_nemo",
                "These are the features of today's NeMo. The model seems to have been trained "
                f"with those of the preset {trained_with}.",
            )
        )
    return fields, warnings


def _guess_older_preset(model: Mapping[str, Any], has_old_layout: bool) -> str | None:
    """Guess which earlier NeMo trained the model. Fine-tuning may keep an old version."""
    if has_old_layout:
        return "nemo-pre-1.0"
    version = re.match(r"(\d{1,9})\.(\d{1,9})", str(model.get("nemo_version")))
    return "nemo-2.4" if version and (int(version[1]), int(version[2])) < (2, 5) else None


def _take_first_row(values: Any) -> Any:
    """Flatten NeMo's statistics, which may come as a row for each utterance of a batch."""
    is_nested = isinstance(values, list) and values and isinstance(values[0], list)
    return values[0] if is_nested else values
