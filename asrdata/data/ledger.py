"""The problems of rows, and the ledger in which every row is accounted for."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from asrdata.data.problem_kinds import KINDS, Effect, is_error
from asrdata.errors import AsrDataError, Notice, counted, redact_urls

LISTED = 20


SourceLine = tuple[str, int | None]  # a source, and a line of it


def format_place(source: str, line: int | None, cut_id: str | None = None) -> str:
    """Name a file or a row. A cut that came as an object can only be found by its id."""
    place = source if line is None else f"{source}:{line}"
    return place if cut_id is None else f"{place} ({escape_control_codes(cut_id)})"


@dataclass(frozen=True, slots=True)
class Problem:
    kind: str
    source: str
    line: int | None
    message: str
    seconds: float = 0.0  # of the row, if known
    row: Any = field(default=None, repr=False, compare=False)  # as written, for `check --fix`
    # The message without what it says of other rows and without the text, for a table that has it
    gist: str | None = field(default=None, repr=False, compare=False)
    id: str | None = None  # of a cut that came as an object

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redact_urls(self.message))

    @property
    def severity(self) -> str:
        return "error" if is_error(self.kind) else "warning"

    @property
    def ends_file(self) -> bool:
        return KINDS[self.kind].effect == "stop"

    def move_down(self, lines: int) -> "Problem":
        """Give the same problem so many lines later."""
        return self if self.line is None else replace(self, line=self.line + lines)

    @property
    def place(self) -> str:
        return format_place(self.source, self.line, self.id)

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"

    def to_dict(self) -> dict[str, Any]:
        keys = ("kind", "severity", "source", "line", "message")
        return {key: getattr(self, key) for key in keys}


class BadRowsError(AsrDataError):
    """Some rows are unusable. With ``skip_bad=True`` they are left out instead.

    Parameters
    ----------
    message : str
        What is wrong, and what to do.
    problems : tuple of Problem
        The first 20 problems, each with its `kind`, `source`, `line` and `message`.
    count : int
        The number of bad rows.

    Examples
    --------
    >>> try:
    ...     asrdata.padding("damaged.json")
    ... except asrdata.BadRowsError as error:
    ...     print(error.count, error.problems[0].line)
    1 2
    """

    def __init__(self, message: str, problems: Iterable[Problem] = (), count: int = 0) -> None:
        super().__init__(message)
        self.problems = tuple(problems)
        self.count = count


@dataclass(frozen=True)
class Tally:
    rows: int
    hours: float


@dataclass(frozen=True)
class RowCounts:
    """`rows` were read: `utterances` of them are used, and `left_out` has the rest by reason."""

    rows: int
    utterances: int
    hours: float
    left_out: dict[str, Tally]

    def __add__(self, other: "RowCounts") -> "RowCounts":
        left_out = dict(self.left_out)
        for kind, tally in other.left_out.items():
            ours = left_out.get(kind, Tally(0, 0.0))
            left_out[kind] = Tally(ours.rows + tally.rows, ours.hours + tally.hours)
        return RowCounts(
            self.rows + other.rows,
            self.utterances + other.utterances,
            self.hours + other.hours,
            left_out,
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Entries:
    """What a ledger holds of problems, as a value that can be saved."""

    kept: list[Problem]
    counts: dict[str, int]
    seconds: dict[str, float]


class Ledger:
    """Counts the rows of one pass over the sources, and keeps `keep` problems of each kind."""

    def __init__(self, *, skip_bad: bool, keep: int | None = LISTED) -> None:
        self.skip_bad = skip_bad
        self.rows = 0
        self.sources: dict[str, None] = {}  # in reading order
        # (source, trait): ways of saving a file that we read and NeMo may not.
        self.traits: dict[tuple[str, str], None] = {}
        self._keep = keep
        self._kept: list[Problem] = []
        self._counts: Counter[str] = Counter()
        self._seconds: dict[str, float] = {}

    def add(self, problem: Problem) -> None:
        self.add_unlisted(problem.kind, 1, problem.seconds)
        if self._keep is None or self._counts[problem.kind] <= self._keep:
            self._kept.append(problem)

    def add_unlisted(self, kind: str, rows: int, seconds: float) -> None:
        if rows:
            self._counts[kind] += rows
            self._seconds[kind] = self._seconds.get(kind, 0.0) + seconds

    def entries(self) -> Entries:
        kept = [replace(problem, row=None) for problem in self._kept]
        return Entries(kept, dict(self._counts), dict(self._seconds))

    def absorb(self, entries: Entries) -> None:
        self._kept += entries.kept
        for kind, rows in entries.counts.items():
            self.add_unlisted(kind, rows, entries.seconds[kind])

    def problems(self, *effects: Effect) -> list[Problem]:
        """List the kept problems with these effects, or else all, in source order."""
        order = {source: position for position, source in enumerate(self.sources)}
        chosen = [p for p in self._kept if not effects or KINDS[p.kind].effect in effects]
        return sorted(chosen, key=lambda p: (order.get(p.source, len(order)), p.line or 0, p.kind))

    def tallies(self, *effects: Effect) -> dict[str, Tally]:
        return {
            name: Tally(self._counts[name], self._seconds[name] / 3600)
            for name, kind in KINDS.items()
            if name in self._counts and (not effects or kind.effect in effects)
        }

    def count(self, *effects: Effect) -> int:
        return sum(tally.rows for tally in self.tallies(*effects).values())

    def stop_if_bad(self) -> None:
        stopped, count = self.count("stop"), self.count("stop", "bad")
        if stopped or (count and not self.skip_bad):
            ending = "`asrdata check` lists every problem"
            ending += "." if stopped else "; --skip-bad goes on without these rows."
            raise self._make_bad_rows_error(f"{counted(count, 'bad row')}:", ending)

    def close(self, utterances: int, seconds: float) -> RowCounts:
        """Raise if the pass has failed, and otherwise account for its rows."""
        self.stop_if_bad()
        if not utterances:
            raise self.make_empty_error()
        left_out = self.tallies("bad", "filter")
        return RowCounts(self.rows, utterances, seconds / 3600, left_out)

    def warnings(self) -> list[Notice]:
        """List what was left out, and what was noted."""
        warnings = [
            Notice(kind, f"{kind} left out {counted(tally.rows, 'row')} ({tally.hours:.3g} h).")
            for kind, tally in self.tallies("filter").items()
        ]
        if count := self.count("bad"):
            title = f"Left out {counted(count, 'bad row')}:"
            warnings.append(Notice("bad_rows", self._list_problems(title, "bad")))
        if count := self.count("note"):
            title = f"Used, with a caveat, {counted(count, 'row')}:"
            warnings.append(Notice("caveats", self._list_problems(title, "note")))
        return warnings

    def make_empty_error(self) -> AsrDataError:
        """Make the error that says why there is no row to work on."""
        if not self.rows:
            return AsrDataError(f"There are no rows in {', '.join(self.sources)}.")
        if filters := self.tallies("filter"):
            removed = ", ".join(f"{name} removed {t.rows:,}" for name, t in filters.items())
            advice = " ".join(KINDS[name].advice for name in filters)
            return AsrDataError(f"No row of {self.rows:,} is left: {removed}. {advice}")
        return self._make_bad_rows_error(
            "Every row is bad:", "`asrdata check` lists every problem."
        )

    def _make_bad_rows_error(self, title: str, ending: str) -> BadRowsError:
        return BadRowsError(
            f"{self._list_problems(title, 'stop', 'bad')}\n{ending}",
            self.problems("stop", "bad")[:LISTED],
            self.count("stop", "bad"),
        )

    def _list_problems(self, title: str, *effects: Effect) -> str:
        listed = self.problems(*effects)[:LISTED]
        lines = [title, *(f"  {escape_control_codes(str(problem))}" for problem in listed)]
        if more := self.count(*effects) - len(listed):
            lines.append(f"  ... and {more:,} more")
        lines += dict.fromkeys(KINDS[kind].advice for kind in self.tallies(*effects))
        return "\n".join(lines)


def escape_control_codes(text: str) -> str:
    """Give a user's text with line breaks and terminal control codes made visible."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def excerpt(value: object) -> str:
    """Show a value, short enough to quote in a message."""
    text = redact_urls(repr(value))  # before it is cut, while a URL is still whole
    return text if len(text) <= 60 else f"{text[:57]}..."
