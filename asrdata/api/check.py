"""`check`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrdata.api.inputs import FeaturizerLike, Inputs, announce, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.api.workers import open_workers
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.data.formats.json_lines import encode_line
from asrdata.data.ledger import KINDS
from asrdata.data.sources import Corpus, Sources
from asrdata.diagnostics.check.repair import is_own_rejections, rejected_path, rejections, repaired
from asrdata.diagnostics.check.result import CheckResult
from asrdata.diagnostics.check.rows import CheckSettings, Examined
from asrdata.diagnostics.check.survey import check_corpus
from asrdata.errors import AsrDataError, UsageError
from asrdata.reports.csv_export import write_csv
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.parallel import Jobs
from asrdata.runtime.storage import PathLike

_SHARED_WITH_HELD_OUT = ("remap", "file_root", "allow_pipes", "channel", "text_field")


def check(
    sources: Sources | None = None,
    *,
    config: ConfigLike | None = None,
    audio: str = "headers",
    against: Sources | None = None,
    labels: Iterable[str] | None = None,
    subsampling: str | int | None = None,
    loss: str = "ctc",
    featurizer: FeaturizerLike = None,
    fix: PathLike | None = None,
    csv: PathLike | None = None,
    jobs: int | None = None,
    executor: Any = None,
    scheduler: str | None = None,
    **reading: Any,
) -> CheckResult:
    """Every problem in the rows and their audio. Problems are the result, and raise nothing.

    `audio` is `headers`, `decode` (all samples) or `none`. `against` names a held-out set. `fix`
    is a file for the usable rows, repaired; the others go to `<stem>.rejected.jsonl` beside it.
    """
    inputs = open_inputs(sources, config, reading)
    settings = check_settings(
        inputs, featurizer, labels, audio=audio, subsampling=subsampling, loss=loss
    )
    held_out = None
    if against:
        shared = {name: getattr(inputs.corpus.options, name) for name in _SHARED_WITH_HELD_OUT}
        held_out = open_inputs(against, None, shared).corpus
    for source in inputs.corpus:
        if fix is not None and source.format.fix_refusal:
            raise UsageError(source.format.fix_refusal)
    with (
        open_workers(jobs, executor, scheduler) as workers,
        open_outputs(inputs, held_out=held_out) as outputs,
    ):
        outputs.claim_file(csv)
        if fix is None:
            result = check_corpus(inputs.corpus, settings, held_out, workers)
        else:
            result = _check_and_fix(inputs.corpus, settings, held_out, workers, Path(fix), outputs)
        write_csv(result, csv, outputs)
    announce(result.warnings)
    return result


def check_settings(
    inputs: Inputs, featurizer: FeaturizerLike, labels: Iterable[str] | None = None, **fields: Any
) -> CheckSettings:
    alphabet = inputs.config.labels() if labels is None else labels
    return CheckSettings(
        featurizer=inputs.featurizer(featurizer)[0],
        labels=None if alphabet is None else frozenset("".join(alphabet)),
        **fields,
    )


def _check_and_fix(
    corpus: Corpus,
    settings: CheckSettings,
    held_out: Corpus | None,
    jobs: Jobs,
    path: Path,
    outputs: Outputs,
) -> CheckResult:
    outputs.claim_file(path)
    folder, rejected = os.path.abspath(path.parent), rejected_path(path)
    outputs.claim_file(rejected, is_own_rejections)
    with outputs.open(path) as fixed_file, outputs.open(rejected) as rejected_file:

        def write(examined: Examined) -> None:
            utterance = examined.heard.utterance
            fixed_file.write(encode_line(repaired(utterance, examined.clip, folder)))

        result = check_corpus(corpus, settings, held_out, jobs, write)
        if broken := next((p for p in result.problems if KINDS[p.kind].effect == "stop"), None):
            raise AsrDataError(
                f"{broken}. A repaired manifest would lack those rows, so none is written."
            )
        left_out = (problem for problem in result.problems if KINDS[problem.kind].effect != "note")
        rejected_file.writelines(map(encode_line, rejections(left_out)))
    return replace(result, files=(str(path), str(rejected)))
