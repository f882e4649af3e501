"""The rows that deserve a look: those with a problem, and those that set the worst batches."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from asrdata.data.ledger import Problem
from asrdata.data.problem_kinds import KINDS
from asrdata.data.table import Table
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.check.result import CheckResult
from asrdata.diagnostics.verdict.cause import Cause
from asrdata.errors import AsrDataError, redact_urls
from asrdata.reports.page.markup import shorten_text
from asrdata.reports.page.worst_batches import DrawnBatch
from asrdata.sampling.pool import slice_rows

MOST_SUSPECTS = 300
WORST_BATCH = "worst_batch"  # the kind of a row that a worst batch is padded to
_MOST_CHARACTERS = 400  # of a row's text, and of a message
_SEVERITIES = ("error", "warning", "note")

Place = tuple[str, int]  # a source and a line of it


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: str  # "error", "warning", or "note" for a row that nothing is wrong with
    message: str


@dataclass
class Suspect:
    """One row, with all that was found about it."""

    source: str
    line: int
    row: int | None  # of the table, which lacks the rows that could not be read
    turn: int = 0  # Rows are chosen in turns, one of each kind, so that none crowds out another.
    findings: list[Finding] = field(default_factory=list)
    seconds: float | None = None
    tokens: int | None = None
    utterance: Utterance | None = None
    written: str | None = None  # what the source has there, for a row that the table lacks

    @property
    def place(self) -> Place:
        return self.source, self.line

    @property
    def text(self) -> str:
        return shorten_text((self.utterance and self.utterance.text) or "", _MOST_CHARACTERS)

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(finding.kind for finding in self.findings))


@dataclass(frozen=True)
class Suspects:
    listed: list[Suspect]  # the most urgent first
    is_capped: bool
    fetch_failure: str | None  # why the rows have no text

    def count_kinds(self) -> Counter[str]:
        return Counter(kind for suspect in self.listed for kind in suspect.kinds)

    def number_place(self, source: str, line: int | None) -> int | None:
        """Give the number of the entry for a line, counted from 1, if it is listed."""
        numbered = enumerate(self.listed, 1)
        return next((number for number, each in numbered if each.place == (source, line)), None)


def list_suspects(
    check: CheckResult, causes: Sequence[Cause], batches: Sequence[DrawnBatch], run: Run | None
) -> Suspects:
    """List the suspect rows, and fetch their text. A row that a cause names is always there."""
    culprits = _list_culprits(batches, run) if run else []
    blamed = {
        (row.source, row.line): Finding(cause.code, cause.severity, row.message)
        for cause in reversed(causes)  # The worst cause of a row stands.
        for row in cause.blamed
        if row.line is not None
    }
    turns = _choose_places(check, [each.place for each in culprits], blamed)
    problems = [problem for problem in check.problems if (problem.source, problem.line) in turns]
    table = run.supply.table if run else None
    rows_by_place = {} if table is None else _find_table_rows(table, turns)
    suspects = {(each.place, each.row): each for each in culprits}

    def find_suspect(place: Place, row: int | None) -> Suspect:
        return suspects.setdefault((place, row), Suspect(*place, row))

    for problem in problems:
        place = problem.source, problem.line or 0
        row = None if table is None else _match_row(problem, rows_by_place.get(place, []), table)
        _add_problem(find_suspect(place, row), problem)
    for place, finding in blamed.items():
        rows = rows_by_place.get(place, [])
        if finding.kind not in KINDS:  # Otherwise it is one of the check's problems.
            find_suspect(place, rows[0] if len(rows) == 1 else None).findings.insert(0, finding)
    for suspect in suspects.values():
        suspect.turn = turns[suspect.place]
    chosen = sorted(suspects.values(), key=lambda suspect: suspect.turn)[:MOST_SUSPECTS]
    located = sum(group.rows for group in check.groups)
    return Suspects(
        listed=_sort_by_urgency(chosen),
        is_capped=len(problems) < located or len(chosen) < len(suspects),
        fetch_failure=None if table is None else _fetch_rows(chosen, table),
    )


def _list_culprits(batches: Sequence[DrawnBatch], run: Run) -> list[Suspect]:
    by_row: dict[int, Suspect] = {}
    for drawn in batches:
        shapes = ", ".join(drawn.formulas)
        for bars, what in (drawn.audio, "audio"), (drawn.tokens, "transcript"):
            culprit, origin = bars.culprit, bars.culprit.origin
            # Of a batch that is reshaped after sampling, the page names the longest row.
            if not (culprit.sets_shape or (run.reshapes_batches and bars is drawn.audio)):
                continue
            row = int(run.pool.table_rows_of(np.array([culprit.row], np.int32))[0])
            form = "" if row == culprit.row else f"as {origin.id}, "
            message = f"{form}it has the longest {what} in the batch with the largest {shapes}"
            suspect = by_row.setdefault(row, Suspect(origin.source, origin.line, row))
            suspect.findings.append(Finding(WORST_BATCH, "note", message))
    return list(by_row.values())


def _choose_places(
    check: CheckResult, culprits: list[Place], blamed: Iterable[Place]
) -> dict[Place, int]:
    """Choose the lines to list, and give each the turn in which it was chosen."""
    by_kind = [culprits, *(_list_places(group.problems) for group in check.groups)]
    in_turns = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*by_kind)))
    turns: dict[Place, int] = {}
    for place in in_turns:
        if len(turns) == MOST_SUSPECTS:
            break
        turns.setdefault(place, len(turns) + 1)
    # These must be among the listed rows, so none may come later than the last of those.
    wanted = list(dict.fromkeys([*culprits, *blamed]))
    latest = MOST_SUSPECTS - len(wanted)
    return turns | {place: min(turns.get(place, latest), latest) for place in wanted}


def _list_places(problems: Iterable[Problem]) -> Iterator[Place]:
    return ((problem.source, problem.line) for problem in problems if problem.line is not None)


def _find_table_rows(table: Table, places: Iterable[Place]) -> dict[Place, list[int]]:
    """Find the table's rows on each of these lines. A line of a JSON array has several."""
    lines_by_source = defaultdict(list)
    for source, line in places:
        lines_by_source[source].append(line)
    found = defaultdict(list)
    for source, own in zip(table.corpus.names, table.source_slices, strict=True):
        if wanted := lines_by_source.pop(source, None):  # A source may be listed twice.
            for part in slice_rows(own.stop - own.start):
                rows = np.arange(own.start + part.start, min(own.start + part.stop, own.stop))
                lines = table.find_lines(rows)
                is_wanted = np.isin(lines, wanted)
                for row, line in np.column_stack([rows[is_wanted], lines[is_wanted]]).tolist():
                    found[source, line].append(row)
    return found


def _match_row(problem: Problem, rows: list[int], table: Table) -> int | None:
    """Tell which of the rows on its line a problem is about. In doubt, the answer is None."""
    if isinstance(problem.row, str):  # It could not be parsed.
        return None
    if len(rows) > 1:
        rows = [rows[n] for n in np.flatnonzero(table.seconds[rows] == problem.seconds)]
    return rows[0] if len(rows) == 1 else None


def _add_problem(suspect: Suspect, problem: Problem) -> None:
    if problem.kind not in suspect.kinds:  # Rows that share a line may share an entry.
        message = shorten_text(problem.gist or problem.message, _MOST_CHARACTERS)
        suspect.findings.append(Finding(problem.kind, problem.severity, message))
    if suspect.row is None:
        suspect.seconds = suspect.seconds or problem.seconds or None
        if suspect.written is None and problem.row is not None:
            suspect.written = _show_as_written(problem.row)


def _show_as_written(row: object) -> str:
    text = row if isinstance(row, str) else json.dumps(row, ensure_ascii=False, default=repr)
    # JSON may escape the slashes of a URL, which would keep its credentials from being found.
    unescaped = text.replace("\\/", "/")
    return shorten_text(
        text if redact_urls(unescaped) == unescaped else unescaped, _MOST_CHARACTERS
    )


def _sort_by_urgency(suspects: list[Suspect]) -> list[Suspect]:
    def rank_suspect(suspect: Suspect) -> tuple[int, bool, Place]:
        severity = min(_SEVERITIES.index(finding.severity) for finding in suspect.findings)
        return severity, WORST_BATCH not in suspect.kinds, suspect.place

    for suspect in suspects:
        suspect.findings.sort(key=lambda finding: _SEVERITIES.index(finding.severity))
    return sorted(suspects, key=rank_suspect)


def _fetch_rows(suspects: list[Suspect], table: Table) -> str | None:
    """Give each suspect its lengths and its utterance. Returns the reason if that fails."""
    readable = [suspect for suspect in suspects if suspect.row is not None]
    rows = np.array([suspect.row for suspect in readable], np.int64)
    for suspect, row in zip(readable, rows, strict=True):
        suspect.seconds, suspect.tokens = float(table.seconds[row]), int(table.tokens[row])
    try:
        utterances = table.fetch_utterances(rows)
    except AsrDataError as error:
        return str(error)
    for suspect, utterance in zip(readable, utterances, strict=True):
        suspect.utterance = utterance
    return None
