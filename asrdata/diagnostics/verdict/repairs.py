"""The call of `check --fix` that mends a cause, and what that call would write."""

from collections.abc import Sequence
from dataclasses import replace

from asrdata.data.ledger import Problem, SourceLine
from asrdata.data.problem_kinds import KINDS, STYLE_KINDS, is_error
from asrdata.diagnostics.check.result import CheckResult
from asrdata.diagnostics.verdict.cause import Cause
from asrdata.diagnostics.verdict.fixes import Change, FixWriter
from asrdata.diagnostics.verdict.outliers import Outliers
from asrdata.errors import counted

# `check --fix` rewrites the rows with these warnings.
_REWRITTEN = ("duration_mismatch", "relative_path", "nemo_fails", "nemo_drops", "nemo_misreads")
# Rows with these warnings can be left out, if they are few. Other warnings are about how the
# whole corpus is stored.
_DROPPABLE = (
    *(*STYLE_KINDS, "control_codes", "unknown_characters", "unknown_tokens", "empty_text"),
    *("token_rate", "unalignable_for_ctc", "silence", "abrupt_end", "unscaled_audio"),
    *("duplicate_audio", "held_out_text", "span_shorter"),
)
# These words mark the faults that a rewritten row still has.
_BEYOND_REWRITING = (
    *("list of files", "into Parquet", "-subN", "second dot", "ignores the offset"),
    "ignores channel_selector",
)
# Beyond these shares of the rows, leaving them out would hide the fault and not mend it.
_MOST_BAD, _MOST_DROPPED = 0.5, 0.1


class Repairs:
    """Takes causes in the verdict's order. All calls write one file, so each includes the last."""

    def __init__(self, check: CheckResult, outliers: Sequence[Outliers], fixes: FixWriter) -> None:
        self._check, self._fixes = check, fixes
        self._sources = set(check.settings["sources"])
        self._rejected = {
            (problem.source, problem.line)
            for problem in check.problems
            if KINDS[problem.kind].effect != "note"
        }
        self._is_possible = check.usable > 0 and not any(each.ends_file for each in check.problems)
        self._dropped_kinds: list[str] = []
        self._dropped: set[SourceLine] = set()  # the usable rows that the calls so far leave out
        self._token_limit: Change | None = None
        for each in outliers:
            if each.cause.code == "long_transcripts":
                self._token_limit = each.without.changes[-1]
                self._dropped |= each.beyond_limit - self._rejected

    def add_fix(self, cause: Cause, problems: Sequence[Problem]) -> Cause:
        """Add the call that writes a manifest without the fault, if there is one."""
        is_in_training_data = all(problem.source in self._sources for problem in problems)
        if not (self._is_possible and is_in_training_data):
            return cause
        kind, rows = cause.code, cause.rows
        if kind in _REWRITTEN:
            if self._fixes.copies_rows:
                return cause
            if not all(map(self._can_rewrite, problems)):
                return replace(cause, advice="Train from the output of `asrdata convert`.")
            done = f"rewrites {counted(rows, 'row') if rows else 'the file'}"
            return self._offer_repair(replace(cause, advice=""), done)
        if is_error(kind) and 0 < rows <= _MOST_BAD * self._check.rows:
            repair = self._offer_repair(cause, f"leaves out {_name_rows(rows)}")
            return repair if repair.fix else self._offer_removal(cause, problems)
        if kind in _DROPPABLE and 0 < rows <= _MOST_DROPPED * self._check.rows:
            repair = self._offer_repair(cause, f"leaves out {_name_rows(rows)}", drops_rows=True)
            return repair if repair.fix else self._offer_removal(cause, problems)
        return cause

    def _offer_removal(self, cause: Cause, problems: Sequence[Problem]) -> Cause:
        """Add a filter, for cuts that no command can name."""
        if cause.code == "too_long":  # It gets a limit on the duration, which holds for any cut.
            return cause
        removal = self._fixes.write_removal([(each.source, each.line) for each in problems])
        if removal is None:
            return cause
        effect = f"It leaves out {_name_rows(cause.rows)}"
        if others := removal.rows - cause.rows:
            effect += f", and {others:,} more with the same id"
        advice = f"{cause.advice} Or train without such cuts. {removal.explanation}"
        return replace(cause, advice=advice, fix=removal.code, effect=f"{effect}.")

    def _offer_repair(self, cause: Cause, done: str, *, drops_rows: bool = False) -> Cause:
        kinds = [*self._dropped_kinds, cause.code] if drops_rows else self._dropped_kinds
        is_before_outliers = cause.severity == "error"
        fix = self._fixes.write_repair(kinds, None if is_before_outliers else self._token_limit)
        if not fix:
            return cause if cause.code in _REWRITTEN else self._offer_selection(cause)
        usable = self._check.usable
        if is_before_outliers and self._check.rows - usable > cause.rows:
            done += f" and {self._check.rows - usable - cause.rows:,} more that cannot be used"
        if not is_before_outliers:
            if self._dropped:
                done += ", besides doing what the commands above do"
            if drops_rows:
                self._note_dropped(cause.code)
            usable -= len(self._dropped)
        action = f"{cause.advice} Or train" if cause.advice else "Train"
        file = "copy" if self._fixes.copies_rows else "manifest"
        advice = f"{action} from the {file} that this command writes."
        return replace(
            cause,
            advice=f"{advice} {self._fixes.explain_repair()}".rstrip(),
            fix=fix,
            effect=f"It {done}, and the new {file} has {counted(usable, 'row')}.",
        )

    def _offer_selection(self, cause: Cause) -> Cause:
        """Add a line that selects from a `Dataset`. Each starts anew, since numbers shift."""
        places = self._rejected
        if not is_error(cause.code):
            places = places | self._dropped | self._list_places(cause.code)
        places = {place for place in places if place[0] in self._sources and place[1] is not None}
        if not (fix := self._fixes.write_selection(places)):
            return cause
        if not is_error(cause.code):
            self._note_dropped(cause.code)
        done = f"leaves out {_name_rows(cause.rows)}"
        if others := len(places) - cause.rows:
            done += f" and {others:,} more with other faults"
        return replace(
            cause,
            advice=f"{cause.advice} Or train on `kept`, where `dataset` is the one of this report.",
            fix=fix,
            effect=f"It {done}, and keeps {counted(self._check.rows - len(places), 'row')}.",
        )

    def _list_places(self, kind: str) -> set[SourceLine]:
        return {(each.source, each.line) for each in self._check.problems if each.kind == kind}

    def _note_dropped(self, kind: str) -> None:
        self._dropped_kinds.append(kind)
        self._dropped |= self._list_places(kind) - self._rejected

    def _can_rewrite(self, problem: Problem) -> bool:
        lacks_duration = self._check.settings["audio"] == "none" and "duration" in problem.message
        return not lacks_duration and not any(word in problem.message for word in _BEYOND_REWRITING)


def _name_rows(count: int) -> str:
    return "this row" if count == 1 else f"these {count:,} rows"
