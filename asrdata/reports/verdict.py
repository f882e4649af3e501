"""All the diagnostics of a run together, and what they say should change."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from asrdata.data.ledger import KINDS
from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.batches.pessimistic import PessimisticResult
from asrdata.diagnostics.check.result import CheckResult
from asrdata.diagnostics.stats.result import StatsResult
from asrdata.errors import Notice, counted
from asrdata.results import Result, join_warnings, result_dict

_HIGH_PADDING = 0.15
_OVER_BUDGET = 1.05
_LONG_TAIL = 3.0  # times the median batch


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
            if KINDS[group.kind].effect != "filter":
                extent = counted(group.rows, "row") if group.rows else group.problems[0].message
                problems.append(f"{group.kind}: {extent}. {group.advice}")
        return (*problems, *self.warnings, *self._list_batch_changes())

    @property
    def level(self) -> Literal["error", "warning", "ok"]:
        """How serious the verdict is: `error`, `warning` or `ok`."""
        if self.check.errors:
            return "error"
        return "warning" if self.changes else "ok"

    @property
    def verdict(self) -> str:
        """One sentence on whether the data is ready for training."""
        if self.check.errors:
            return f"Fix the data before training: {counted(self.check.errors, 'error')}."
        if self.changes:
            return f"Ready to train, with {counted(len(self.changes), 'thing')} to look at."
        return "Ready to train: nothing to change."

    def __str__(self) -> str:
        return f"{self.verdict} See {self.output}"

    def to_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("check", "padding", "pessimistic", "stats")}
        return {
            **result_dict(
                self.warnings, output=self.output, verdict=self.verdict, changes=self.changes
            ),
            **{name: part and part.to_dict() for name, part in parts.items()},
        }

    def _list_batch_changes(self) -> Iterator[str]:
        sampler, batches = self.padding.settings.sampler, self.pessimistic.batches
        is_augmented = sampler.min_speed or sampler.concatenate
        if self.padding.audio > _HIGH_PADDING:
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
