"""`compare`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from typing_extensions import Unpack

from asrdata.api.inputs import emit_warnings, open_inputs
from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import check_number
from asrdata.config.nemo.documents import parse_yaml
from asrdata.config.nemo.training_config import ConfigLike, load_config
from asrdata.config.presets import make_preset_config
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.data.sources import Sources
from asrdata.errors import Notice, UsageError
from asrdata.extraction.comparison import CompareResult, Side, compare_featurizers
from asrdata.results import add_warnings
from asrdata.runtime import storage
from asrdata.runtime.parallel import check_jobs
from asrdata.runtime.storage import PathLike

if TYPE_CHECKING:
    from asrdata.frontend.featurizer import Featurizer

_DALI = "dali:"


@document_reading_options
def compare(
    sources: Sources | None = None,
    *,
    a: "Featurizer | FeaturizerConfig | PathLike",
    b: "Featurizer | FeaturizerConfig | PathLike",
    config: ConfigLike | None = None,
    mean_tolerance: float = 1e-4,
    max_tolerance: float = 1e-2,
    jobs: int | None = None,
    **reading: Unpack[ReadKwargs],
) -> CompareResult:
    """Measure the error between two featurizers on your audio, without dither.

    Parameters
    ----------
    sources : path, lhotse.CutSet or list of them, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, an input_cfg list or DALI's file_list. By default, the training data of `config`.
    a, b : Featurizer, FeaturizerConfig, str or path
        The two sides. A string is a preset or the path of a NeMo config, with ``dali:`` before it
        to run it in DALI, and ``,field=value`` after it to change a field.
    config : path or mapping, optional
        A NeMo training config or a .nemo archive. It supplies whatever the other arguments leave
        out.
    mean_tolerance : float, default 1e-4
        The mean absolute error that still passes, in the units of the features.
    max_tolerance : float, default 1e-2
        The largest absolute error that still passes.
    jobs : int, optional
        The number of parallel workers, by default one for each core. It never changes the result.
    **reading
        Which rows to read, and how: `min_duration` and `max_duration` (seconds), `max_tokens`,
        `skip_bad`, `tokenizer`, `text_field`, `lang_field`, `columns`, `remap`, `tarred`,
        `tar_index`, `file_root`, `sample_rate` (Hz), `channel`, `trim_to_supervisions`,
        `allow_pipes`, `allow_remote` and `cache`.
        Also `overrides`, the launch line's changes to `config`. See `ReadKwargs`.

    Returns
    -------
    CompareResult
        The errors, the differences in frame counts, and the settings that differ.

    Examples
    --------
    >>> asrdata.compare("dev.json", a="nemo", b="nemo,preemph=0.9").differing_settings
    {'preemph': (0.97, 0.9)}
    """
    tolerance = {"mean": mean_tolerance, "max": max_tolerance}
    for name, value in tolerance.items():
        check_number(f"{name}_tolerance", value, minimum=0)
    check_jobs(jobs)
    inputs = open_inputs(sources, config, reading)
    name_a, config_a, notes_a = _read_side("a", a)
    name_b, config_b, notes_b = _read_side("b", b)
    side_a = Side(name_a, config_a, runs_in_dali=name_a.startswith(_DALI))
    side_b = Side(name_b, config_b, runs_in_dali=name_b.startswith(_DALI))
    result = compare_featurizers(inputs.corpus, side_a, side_b, tolerance, jobs)
    result = add_warnings(result, first=[*notes_a, *notes_b])
    emit_warnings(result.warnings)
    return result


def _read_side(
    side: str, given: "Featurizer | FeaturizerConfig | PathLike"
) -> tuple[str, FeaturizerConfig, Sequence[Notice]]:
    """Return the name of one side, its config without dither, and the warnings about that."""
    if not isinstance(given, str | os.PathLike):
        config = getattr(given, "config", given)
        if not isinstance(config, FeaturizerConfig):
            raise UsageError(f"{side} must be a featurizer, a preset or a path, not {given!r}.")
        return side, replace(config, dither=0.0), ()
    text = os.fspath(given)
    base, *changes = [text] if storage.is_file(text) else text.removeprefix(_DALI).split(",")
    if not all("=" in change for change in changes):
        raise UsageError(f"Write --{side} as a preset or a config, and then ,field=value.")
    fields = {}
    for change in changes:
        key, _, value = change.partition("=")
        fields[key] = parse_yaml(value, key)
    fields["dither"] = 0.0
    if not storage.is_file(base):
        return text, make_preset_config(base, fields), ()
    preset = fields.pop("preset", None)
    from_config, notes = load_config(base).read_featurizer_fields(preset)
    if not from_config:
        raise UsageError(f"{base} has no preprocessor section.")
    return text, make_preset_config(preset or "nemo", {**from_config, **fields}), notes
