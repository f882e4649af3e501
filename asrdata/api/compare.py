"""`compare`."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from asrdata.api.inputs import announce, open_inputs
from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import check_number
from asrdata.config.nemo.documents import parse_yaml
from asrdata.config.nemo.training_config import ConfigLike, load_config
from asrdata.config.presets import make_preset_config
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.data.sources import Sources
from asrdata.errors import UsageError
from asrdata.extraction.comparison import CompareResult, compare_featurizers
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
    sources : path or list of paths, optional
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
        Which rows to read, and how: `min_duration` and `max_duration` (seconds), `skip_bad`,
        `tokenizer`, `text_field`, `lang_field`, `remap`, `tarred`, `tar_index`, `file_root`,
        `sample_rate` (Hz), `channel` and `allow_pipes`. See `ReadKwargs`.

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
    notes: list[str] = []
    # Both are read first, so that a wrong one is refused before torch is imported.
    specs = {side: _read_spec(side, spec, notes) for side, spec in (("a", a), ("b", b))}
    named = {side: (name, _make_featurizer(name, own)) for side, (name, own) in specs.items()}
    result = compare_featurizers(inputs.corpus, named, tolerance, jobs)
    result = replace(result, warnings=(*notes, *result.warnings))
    announce(result.warnings)
    return result


def _make_featurizer(name: str, config: FeaturizerConfig) -> Any:
    from asrdata.frontend.backends.dali import DaliFeaturizer
    from asrdata.frontend.featurizer import Featurizer

    return DaliFeaturizer(config) if name.startswith(_DALI) else Featurizer(config)


def _read_spec(side: str, spec: Any, notes: list[str]) -> tuple[str, FeaturizerConfig]:
    """The name of one side of the comparison, and its config without dither."""
    if isinstance(config := getattr(spec, "config", spec), FeaturizerConfig):
        return side, replace(config, dither=0.0)
    text = os.fspath(spec)
    name, *changes = [text] if storage.is_file(text) else text.removeprefix(_DALI).split(",")
    if not all("=" in change for change in changes):
        raise UsageError(f"Write --{side} as a preset or a config, and then ,field=value.")
    fields = {key: parse_yaml(value, key) for key, value in (c.split("=", 1) for c in changes)}
    if storage.is_file(name):
        path, name = name, fields.pop("preset", None)
        from_config, own_notes = load_config(path).read_featurizer_fields(name)
        if not from_config:
            raise UsageError(f"{path} has no preprocessor section.")
        fields, name = {**from_config, **fields}, name or "nemo"
        notes += own_notes
    return text, make_preset_config(name, {**fields, "dither": 0.0})
