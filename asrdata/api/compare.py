"""`compare`."""

import os
from dataclasses import replace
from typing import Any

from asrdata.api.inputs import announce, open_inputs
from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import check_number
from asrdata.config.nemo.documents import parse_yaml
from asrdata.config.nemo.training_config import ConfigLike, load_config
from asrdata.config.presets import preset_config
from asrdata.data.sources import Sources
from asrdata.errors import UsageError
from asrdata.extraction.comparison import CompareResult, compare_featurizers
from asrdata.runtime.parallel import check_jobs

_DALI = "dali:"


def compare(
    sources: Sources | None = None,
    *,
    a: Any,
    b: Any,
    config: ConfigLike | None = None,
    mean_tolerance: float = 1e-4,
    max_tolerance: float = 1e-2,
    jobs: int | None = None,
    **reading: Any,
) -> CompareResult:
    """The error between two featurizers on your audio, without dither.

    Each is a `Featurizer`, its config, or a string: a preset or a NeMo config's path, with
    `dali:` before it to run it in DALI, and `,field=value` after it to change a field.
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
    name, *changes = [text] if os.path.isfile(text) else text.removeprefix(_DALI).split(",")
    if not all("=" in change for change in changes):
        raise UsageError(f"Write --{side} as a preset or a config, and then ,field=value.")
    fields = {key: parse_yaml(value, key) for key, value in (c.split("=", 1) for c in changes)}
    if os.path.isfile(name):
        path, name = name, fields.pop("preset", None)
        from_config, own_notes = load_config(path).featurizer_fields(name)
        if not from_config:
            raise UsageError(f"{path} has no preprocessor section.")
        fields, name = {**from_config, **fields}, name or "nemo"
        notes += own_notes
    return text, preset_config(name, {**fields, "dither": 0.0})
