"""What a check found."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from asrdata.data.ledger import Problem
from asrdata.data.problem_kinds import KINDS
from asrdata.diagnostics.check.plan import Gap
from asrdata.errors import Notice, counted
from asrdata.reprs import ShortRepr
from asrdata.results import Result, frame, result_dict

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class ProblemGroup(ShortRepr):
    kind: str
    severity: str
    rows: int
    hours: float
    advice: str
    problems: tuple[Problem, ...]


@dataclass(frozen=True)
class ShardUse:
    path: str
    members: int
    usable_rows: int


@dataclass(frozen=True, repr=False)
class CheckResult(Result):
    """The result of `check`.

    A row with an error is not usable. A row with a warning is, unless a filter removed it.

    Attributes
    ----------
    rows, usable : int
        The number of rows that were read, and of those that can be trained on.
    hours : float
        The duration of the usable rows.
    sample_rates : tuple of (int, int)
        Each sample rate in Hz, with its number of usable rows.
    problems : tuple of Problem
        Each problem's `kind`, `severity`, `source`, `line` and `message`, in source order. Those
        of a config and of its held-out sets come last. A problem with a cut of a `CutSet` also has
        the cut's `id`.
    shards : tuple of ShardUse
        For tarred data, each shard's `path`, `members` and `usable_rows`.
    settings : dict
        What was checked, and how.
    warnings : tuple of Notice
        What deserves a look. Each is a string with a `code`.
    files : tuple of str
        The files that were written.
    unchecked : tuple of Gap
        What was not checked: each `subject`, the `reason`, and whether it `is_essential`.

    Examples
    --------
    >>> result = asrdata.check("dev.json", labels="abc")
    >>> kinds = result.to_frame()["kind"].value_counts()
    """

    rows: int
    usable: int
    hours: float
    sample_rates: tuple[tuple[int, int], ...]
    problems: tuple[Problem, ...]
    shards: tuple[ShardUse, ...]
    settings: dict[str, Any]
    warnings: tuple[Notice, ...] = ()
    files: tuple[str, ...] = ()
    unchecked: tuple[Gap, ...] = ()
    _advice: tuple[tuple[str, str], ...] = ()  # for some kinds, in place of the usual

    @cached_property
    def groups(self) -> tuple[ProblemGroup, ...]:
        """The problems grouped by kind, with errors first."""
        by_kind = defaultdict(list)
        for problem in self.problems:
            by_kind[problem.kind].append(problem)
        return tuple(
            ProblemGroup(
                kind=name,
                severity=problems[0].severity,
                rows=sum(problem.line is not None for problem in problems),
                hours=sum(problem.seconds for problem in problems) / 3600,
                advice=dict(self._advice).get(name, kind.advice),
                problems=tuple(problems),
            )
            for name, kind in KINDS.items()
            if (problems := by_kind.get(name))
        )

    @property
    def errors(self) -> int:
        """The number of problems that are errors."""
        return sum(len(group.problems) for group in self.groups if group.severity == "error")

    @property
    def passed(self) -> bool:
        """Whether the check found no error."""
        return self.usable > 0 and not self.errors

    def __str__(self) -> str:
        return (
            f"{self.usable:,} of {counted(self.rows, 'row')} usable ({self.hours:.2f} h); "
            f"{counted(self.errors, 'error')}, "
            f"{counted(len(self.problems) - self.errors, 'warning')}"
        )

    def to_dict(self) -> dict[str, Any]:
        summary = ("severity", "rows", "hours", "advice")
        counts = {"rows": self.rows, "usable": self.usable, "hours": self.hours}
        return {
            **result_dict(self.warnings, settings=self.settings, files=self.files),
            **counts,
            "passed": self.passed,
            "sample_rates": [{"hz": hz, "rows": rows} for hz, rows in self.sample_rates],
            "kinds": {g.kind: {key: getattr(g, key) for key in summary} for g in self.groups},
            "shards": [asdict(shard) for shard in self.shards],
            "problems": [problem.to_dict() for problem in self.problems],
            "unchecked": [gap.to_dict() for gap in self.unchecked],
        }

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas table with one row for each problem."""
        columns = ["kind", "severity", "source", "line", "message"]
        return frame(map(Problem.to_dict, self.problems), columns).astype({"line": "Int64"})
