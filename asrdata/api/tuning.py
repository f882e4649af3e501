"""`tune`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrdata.api.inputs import SamplerLike, announce, open_inputs
from asrdata.config.fields import check_number
from asrdata.config.nemo import ConfigLike
from asrdata.diagnostics.run import prepare_run
from asrdata.diagnostics.tuning import TuneResult, tune_run
from asrdata.errors import UsageError
from asrdata.files import PathLike, atomic_outputs
from asrdata.manifests.sources import Sources

_GOALS = ("budget", "memory_profile", "token_buckets")
_LIMITS = ("batch_duration", "batch_size", "quadratic_duration")


def tune(
    sources: Sources | None = None,
    *,
    output: PathLike | None = None,
    config: ConfigLike | None = None,
    sampler: SamplerLike = None,
    budget: str | None = None,
    memory_profile: PathLike | None = None,
    token_buckets: int | None = None,
    jobs: int | None = None,
    **reading: Any,
) -> TuneResult:
    """The bins with the least padding, and for each a batch size that is safe for every shuffle.

    `sampler` and `config` describe the run as it is now. Its limits are the budget, unless `budget`
    or `memory_profile` is given. `output` is a folder for the snippets and a plot.
    """
    goals = dict(zip(_GOALS, (budget, memory_profile, token_buckets), strict=True))
    if isinstance(sampler, Mapping):  # Here these are the goal, and not part of the run as it is.
        goals = {name: value or sampler.get(name) for name, value in goals.items()}
        goals |= {name: sampler.get(name) for name in _LIMITS}
        sampler = {name: value for name, value in sampler.items() if name not in _GOALS}
    limits: dict[str, Any] = {name: value for name, value in goals.items() if value is not None}
    inputs = open_inputs(sources, config, reading)
    settings, notes = inputs.sampler(sampler)
    token_buckets = limits.pop("token_buckets", settings.token_buckets)
    check_number("token_buckets", token_buckets, whole=True)
    if token_buckets > 1 and not (inputs.knows_tokenizer or inputs.config.labels()):
        raise UsageError(
            "Token buckets need the model's tokenizer: counted with another, NeMo would drop rows. "
            "Give --tokenizer FILE, or --tokenizer chars for a character model."
        )
    result = tune_run(prepare_run(inputs.corpus, settings, notes), limits, token_buckets, jobs)
    if output is not None:
        from asrdata.reports.plots import trade_offs

        contents = {
            Path(output) / "train_ds.yaml": result.nemo_snippet.encode(),
            Path(output) / "sampler.py": result.lhotse_snippet.encode(),
            Path(output) / "trade_offs.svg": trade_offs(result),
        }
        with atomic_outputs(inputs.paths) as outputs:
            for path, content in contents.items():
                outputs.write(path, content)
        result = replace(result, files=tuple(map(str, contents)))
    announce(result.warnings)
    return result
