"""The work of `make icefall-librispeech`. It has no public function."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrdata.api.prepare import PrepareResult, prepare
from asrdata.api.workers import open_workers
from asrdata.corpora.icefall import IcefallSteps, Parts, warn_of_missing_parts
from asrdata.corpora.steps import StepRecord, StepRunner
from asrdata.data.feature_storage import require_lilcom
from asrdata.errors import Notice, counted
from asrdata.results import Result, join_warnings, result_dict
from asrdata.runtime.devices import torch_device
from asrdata.runtime.outputs import atomic_outputs

_NO_NOISE = Notice(
    "no_noise",
    "Without MUSAN=, no noise cuts are made. Train with --enable-musan 0, or name its folder; "
    "`make prepare-musan` downloads it.",
)


@dataclass(frozen=True, repr=False)
class IcefallResult(Result):
    """The steps that fill icefall's data folder, and what became of each."""

    output: str
    steps: tuple[StepRecord, ...]
    warnings: tuple[Notice, ...]

    def __str__(self) -> str:
        done = sum(not step.up_to_date for step in self.steps)
        return f"Did {done} of {counted(len(self.steps), 'step')} in {self.output}"

    def to_dict(self) -> dict[str, Any]:
        steps = [
            {"files": step.files, "rows": step.rows, "up_to_date": step.up_to_date}
            for step in self.steps
        ]
        return result_dict(self.warnings, output=self.output, steps=steps)


def prepare_for_icefall(
    corpus: str,
    *,
    output: str,
    musan: str | None,
    parts: str,
    skip_bad: bool,
    device: str,
    jobs: int | None,
    scheduler: str | None,
) -> IcefallResult:
    """Fill the folder `output` from LibriSpeech and MUSAN, redoing only what has changed."""
    # Both would otherwise fail only after the corpus has been scanned.
    require_lilcom()
    torch_device(device)
    folder = Path(output)
    scratch = folder / "prepared"
    prepare_corpus = functools.partial(prepare, skip_bad=skip_bad, jobs=jobs, scheduler=scheduler)
    with open_workers(jobs, None, scheduler) as workers, atomic_outputs() as outputs:
        runner = StepRunner(folder, outputs)
        icefall = IcefallSteps(
            folder=folder, scratch=scratch, skip_bad=skip_bad, device=device, jobs=workers
        )
        speech = prepare_corpus(
            "librispeech", corpus, output=scratch / "librispeech", parts=parts, keep_case=True
        )
        steps = list(icefall.list_speech_steps(_list_parts(speech)))
        warnings = [*speech.warnings, *warn_of_missing_parts(_list_parts(speech))]
        if musan is None:
            warnings.append(_NO_NOISE)
        else:
            noise = prepare_corpus("musan", musan, output=scratch / "musan")
            steps += icefall.list_noise_steps(_list_parts(noise))
            warnings += (warning for warning in noise.warnings if warning.code != "no_text")
        records = runner.run(steps)
    of_steps = (record.warnings for record in records)
    return IcefallResult(output, records, join_warnings(warnings, *of_steps))


def _list_parts(prepared: PrepareResult) -> Parts:
    return {part.name: Path(part.cuts) for part in prepared.parts if part.cuts}
