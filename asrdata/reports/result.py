"""All the diagnostics of a run together, and what they say should change."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from asrdata.data.problem_kinds import KINDS
from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.batches.pessimistic import PessimisticResult
from asrdata.diagnostics.batches.tuning_preview import TuningPreview
from asrdata.diagnostics.check.plan import Gap
from asrdata.diagnostics.check.result import CheckResult
from asrdata.diagnostics.describe.result import DescribeResult
from asrdata.diagnostics.stats.result import StatsResult
from asrdata.diagnostics.verdict.cause import Cause
from asrdata.diagnostics.verdict.memory import SavedOom
from asrdata.errors import Notice, counted
from asrdata.results import Result, frame, join_warnings, result_dict

if TYPE_CHECKING:
    import pandas as pd

_PARTS = ("check", "description", "padding", "pessimistic", "tuning", "stats")


@dataclass(frozen=True, repr=False, kw_only=True)
class ReportResult(Result):
    """The result of `report`.

    Attributes
    ----------
    output : str
        The HTML file that was written.
    causes : tuple of Cause
        What is wrong, worst first. Each has a `title`, its `evidence`, the rows that are `blamed`,
        `advice`, and if possible a `fix` to paste with its measured `effect`.
    check, padding, pessimistic
        The result of the function of that name. The last two are None if the data gives no batch.
    description : DescribeResult or None
        The result of `describe`, without the vocabulary. It is None if no row is left.
    tuning : TuningPreview or None
        The padding `before` and `after` tuning with `num_buckets`, and what that `costs`.
    stats : StatsResult or None
        The normalization statistics, if they were asked for.
    oom : SavedOom or None
        If a result of `oom` was given: whether it `fits`, and whether it `applies` to this run.

    Examples
    --------
    >>> result = asrdata.report("dev.json", output="report.html", audio="none")
    >>> fixes = [cause.fix for cause in result.causes]
    >>> causes = result.to_frame()
    """

    output: str
    causes: tuple[Cause, ...]
    check: CheckResult
    description: DescribeResult | None
    padding: PaddingResult | None
    pessimistic: PessimisticResult | None
    tuning: TuningPreview | None
    stats: StatsResult | None
    oom: SavedOom | None
    _gaps: tuple[Gap, ...] = field(repr=False)  # beyond those of the check

    @property
    def warnings(self) -> tuple[Notice, ...]:
        """The warnings of all parts. One that several parts give appears once."""
        parts = self.check, self.padding, self.pessimistic, self.stats
        return join_warnings(*(part.warnings for part in parts if part is not None))

    @property
    def changes(self) -> tuple[str, ...]:
        """Each cause as one line of text."""
        return tuple(
            f"{cause.code}: {cause}" if cause.code in KINDS else str(cause) for cause in self.causes
        )

    @property
    def unchecked(self) -> tuple[Gap, ...]:
        """What was not checked, each with its `subject`, `reason` and `is_essential`."""
        batches = []
        if self.padding and self._is_simulated:
            batches.append(Gap("the real order of the batches", self.padding.settings.method_note))
        return (*self.check.unchecked, *batches, *self._gaps)

    @property
    def ready(self) -> bool:
        """Whether nothing bars the run, and all that it depends on was checked."""
        is_barred = any(cause.blocks for cause in self.causes)
        return self.check.passed and not is_barred and not self._list_essential_gaps()

    @property
    def level(self) -> Literal["error", "warning", "ok"]:
        """How serious the verdict is: `error`, `warning` or `ok`."""
        if any(cause.severity == "error" for cause in self.causes):
            return "error"
        return "ok" if self.ready and not self.causes else "warning"

    @property
    def verdict(self) -> str:
        """One sentence on whether the run is ready. It says so only if that is earned."""
        codes = {cause.code for cause in self.causes}
        errors = counted(self.check.errors, "error")
        if self._is_refused:
            return f"NeMo would refuse this run{self._describe_refusals()}."
        if self.check.errors:
            return f"Fix the data before training: {errors}."
        if "out_of_memory" in codes:
            return "This run would run out of memory."
        if self.level == "error" or not self.check.passed:
            return "This run cannot train as it is."
        if "nemo_fails" in codes:
            return "No errors found, but one of NeMo's loaders would fail on this data."
        if "trainer_cannot_decode" in codes:
            return "No errors found, but the trainer may be unable to decode some audio."
        if barring := sum(cause.blocks for cause in self.causes):
            return f"No errors found, but {counted(barring, 'thing')} to change before training."
        if subjects := self._list_essential_gaps():
            return f"No errors found, but not checked: {', '.join(subjects)}."
        ready = "Ready to train" + (", going by simulated batches" if self._is_simulated else "")
        if self.causes:
            return f"{ready}, with {counted(len(self.causes), 'thing')} to look at."
        return f"{ready}: nothing to change."

    def __str__(self) -> str:
        return f"{self.verdict} See {self.output}"

    def to_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in _PARTS}
        return result_dict(
            self.warnings,
            output=self.output,
            verdict=self.verdict,
            ready=self.ready,
            causes=[cause.to_dict() for cause in self.causes],
            changes=self.changes,
            unchecked=[gap.to_dict() for gap in self.unchecked],
            oom=self.oom and self.oom.to_dict(),
        ) | {name: part and part.to_dict() for name, part in parts.items()}

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas table with one row for each cause."""
        columns = ["code", "severity", "blocks", "title", "rows", "advice", "fix", "effect"]
        return frame(map(Cause.to_dict, self.causes), columns)

    @property
    def _is_simulated(self) -> bool:
        return self.padding is not None and self.padding.settings.method == "simulation"

    @property
    def _is_refused(self) -> bool:
        kinds = [group.kind for group in self.check.groups]
        return "nemo_refuses" in (*kinds, *(warning.code for warning in self.warnings))

    def _describe_refusals(self) -> str:
        """Count the refusals apart from the data's errors, some of which NeMo trains through."""
        refusals = sum(problem.kind == "nemo_refuses" for problem in self.check.problems)
        text = f": {counted(refusals, 'error')}" if refusals else ""
        if in_data := self.check.errors - refusals:
            text += f", and the data has {counted(in_data, 'other error')}"
        return text

    def _list_essential_gaps(self) -> list[str]:
        return [gap.subject for gap in self.unchecked if gap.is_essential]
