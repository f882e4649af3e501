"""All the diagnostics of a run together, and what they say should change."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from asrdata.data.ledger import KINDS
from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.batches.pessimistic import PessimisticResult
from asrdata.diagnostics.check.plan import Gap
from asrdata.diagnostics.check.result import CheckResult
from asrdata.diagnostics.stats.result import StatsResult
from asrdata.errors import Notice, counted
from asrdata.results import Result, join_warnings, result_dict

_HIGH_PADDING = 0.15
_OVER_BUDGET = 1.05
_LONG_TAIL = 3.0  # times the median batch
_MEMORY = Gap("memory", "`asrdata oom` runs the worst batches through a model.")


@dataclass(frozen=True, repr=False)
class ReportResult(Result):
    """The result of `report`.

    Attributes
    ----------
    output : str
        The HTML file that was written.
    check, padding, pessimistic
        The result of the function of that name.
    stats : StatsResult or None
        The normalization statistics, if they were asked for.

    Examples
    --------
    >>> result = asrdata.report("dev.json", output="report.html", audio="none")
    >>> advice = [result.verdict, *result.changes]
    """

    output: str
    check: CheckResult
    padding: PaddingResult
    pessimistic: PessimisticResult
    stats: StatsResult | None

    @property
    def warnings(self) -> tuple[Notice, ...]:
        """The warnings of all parts. One that several parts give appears once."""
        parts = self.check, self.padding, self.pessimistic, self.stats
        return join_warnings(*(part.warnings for part in parts if part is not None))

    @property
    def changes(self) -> tuple[str, ...]:
        """What to change, the most pressing first."""
        problems = []
        for group in self.check.groups:
            if group.kind == "nemo_refuses":  # Each has a remedy of its own.
                problems += [f"{group.kind}: {problem.message}" for problem in group.problems]
            elif KINDS[group.kind].effect != "filter":
                extent = counted(group.rows, "row") if group.rows else group.problems[0].message
                problems.append(f"{group.kind}: {extent.rstrip('.')}. {group.advice}")
        warnings = [
            warning for warning in self.warnings if not any(warning in each for each in problems)
        ]
        return (*problems, *warnings, *self._list_batch_changes())

    @property
    def unchecked(self) -> tuple[Gap, ...]:
        """What was not checked, each with its `subject`, `reason` and `is_essential`."""
        settings = self.padding.settings
        batches = [Gap("the very batches", settings.method_note)] if self._is_simulated else []
        return (*self.check.unchecked, *batches, _MEMORY)

    @property
    def level(self) -> Literal["error", "warning", "ok"]:
        """How serious the verdict is: `error`, `warning` or `ok`."""
        if self.check.errors or self._is_refused:
            return "error"
        return "warning" if self.changes or self._list_essential_gaps() else "ok"

    @property
    def verdict(self) -> str:
        """One sentence on whether the run is ready. It says so only if that is earned."""
        errors = counted(self.check.errors, "error")
        if self._is_refused:
            return f"NeMo would refuse this run{f': {errors}' if self.check.errors else ''}."
        if self.check.errors:
            return f"Fix the data before training: {errors}."
        if any(group.kind == "nemo_fails" for group in self.check.groups):
            return "No errors found, but one of NeMo's loaders would fail on this data."
        if any(group.kind == "trainer_cannot_decode" for group in self.check.groups):
            return "No errors found, but the trainer may be unable to decode some audio."
        if subjects := self._list_essential_gaps():
            return f"No errors found, but not checked: {', '.join(subjects)}."
        ready = "Ready to train" + (", going by simulated batches" if self._is_simulated else "")
        if self.changes:
            return f"{ready}, with {counted(len(self.changes), 'thing')} to look at."
        return f"{ready}: nothing to change."

    def __str__(self) -> str:
        return f"{self.verdict} See {self.output}"

    def to_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("check", "padding", "pessimistic", "stats")}
        return {
            **result_dict(
                self.warnings, output=self.output, verdict=self.verdict, changes=self.changes
            ),
            "unchecked": [gap.to_dict() for gap in self.unchecked],
            **{name: part and part.to_dict() for name, part in parts.items()},
        }

    @property
    def _is_simulated(self) -> bool:
        return self.padding.settings.method == "simulation"

    @property
    def _is_refused(self) -> bool:
        kinds = [group.kind for group in self.check.groups]
        return "nemo_refuses" in (*kinds, *(warning.code for warning in self.warnings))

    def _list_essential_gaps(self) -> list[str]:
        return [gap.subject for gap in self.check.unchecked if gap.is_essential]

    def _list_batch_changes(self) -> Iterator[str]:
        sampler, batches = self.padding.settings.sampler, self.pessimistic.batches
        is_augmented = sampler.min_speed or sampler.concatenate
        if self.padding.audio > _HIGH_PADDING and sampler.pad_duration:
            yield (
                f"{self.padding.audio:.0%} of the audio is padding, because every row is filled to "
                f"{sampler.pad_duration:g} s. No sampler changes that; only longer rows do."
            )
        elif self.padding.audio > _HIGH_PADDING:
            yield f"{self.padding.audio:.0%} of the audio is padding. Use `asrdata tune`."
        if (use := (self.padding.budget_use or {}).get("max", 0)) > _OVER_BUDGET:
            worst = batches["padded_duration"]
            cause = "Lhotse adds a row before it looks at the budget"
            yield (
                f"Batches reach {use:.0%} of --batch-duration, because "
                f"{'they grow after sampling' if is_augmented else cause}. Size memory for "
                f"{worst.size} rows of {worst.longest_seconds:.1f} s, or use `asrdata tune`."
            )
        lattice = batches["padded_lattice"]
        if (factor := lattice.over_median or 0) > _LONG_TAIL:
            row = lattice.longest_transcript_row
            yield (
                f"A transducer's lattice (B·T·U) reaches {factor:.1f} times the median batch, with "
                f"{row.source}:{row.line}. Limit it with `asrdata tune --budget`."
            )
