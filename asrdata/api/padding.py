"""`padding` and `pessimistic`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrdata.api.inputs import SamplerLike, announce
from asrdata.api.runs import RunOpener, RunSources
from asrdata.config.fields import check_number
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.diagnostics.batches.padding import PaddingResult, measure_padding
from asrdata.diagnostics.batches.pessimistic import PessimisticResult, find_worst_batches
from asrdata.diagnostics.batches.saved_batches import is_own_batch, save_batches
from asrdata.reports.csv_export import write_csv
from asrdata.runtime.parallel import check_jobs
from asrdata.runtime.storage import PathLike
from asrdata.sampling.criteria import Criterion


def padding(
    sources: RunSources = None,
    *,
    config: ConfigLike | None = None,
    sampler: SamplerLike = None,
    max_padding: float | None = None,
    csv: PathLike | None = None,
    jobs: int | None = None,
    **reading: Any,
) -> PaddingResult:
    """Padding ratios, steps, and the balance between ranks, over every batch of a run.

    No audio is opened. The result has `passed` false if audio padding exceeds the fraction
    `max_padding`.
    """
    if max_padding is not None:
        check_number("max_padding", max_padding, minimum=0)
    check_jobs(jobs)
    opener = RunOpener(sources, config, sampler, reading)
    with opener.open_outputs() as outputs:
        outputs.claim_file(csv)
        result = measure_padding(opener.open_run(), max_padding, jobs)
        write_csv(result, csv, outputs)
    announce(result.warnings)
    return result


def pessimistic(
    sources: RunSources = None,
    *,
    output: PathLike | None = None,
    config: ConfigLike | None = None,
    sampler: SamplerLike = None,
    criteria: Mapping[str, Criterion] | None = None,
    csv: PathLike | None = None,
    jobs: int | None = None,
    **reading: Any,
) -> PessimisticResult:
    """The worst batch that a run will ever see, under each criterion.

    `criteria` adds your own: functions from an epoch's batch arrays to a value for each batch,
    such as `lambda b: b.size * (b.longest_seconds + 2)`. `output` is a folder in which each batch
    is saved as cuts and as a NeMo manifest.
    """
    check_jobs(jobs)
    opener = RunOpener(sources, config, sampler, reading)
    with opener.open_outputs() as outputs:
        outputs.claim_file(csv)
        if output is not None:
            outputs.claim_folder(output, is_own_batch)
        run = opener.open_run()
        result = find_worst_batches(run, criteria, jobs)
        write_csv(result, csv, outputs)
        if output is not None:
            batches = {name: batch._rows for name, batch in result.batches.items()}
            files, notes = save_batches(run, batches, Path(output), outputs)
            result = replace(result, files=tuple(files), warnings=(*result.warnings, *notes))
    announce(result.warnings)
    return result
