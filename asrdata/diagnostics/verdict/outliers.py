"""A few rows that are far longer than the rest, and so decide how much memory the run needs."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.data.ledger import SourceLine
from asrdata.diagnostics.batches.pessimistic import PessimisticResult, find_worst_batches
from asrdata.diagnostics.check.plan import CheckSettings
from asrdata.diagnostics.verdict.cause import BLAMED_ROWS, Blame, Cause
from asrdata.diagnostics.verdict.fixes import Change, FixWriter
from asrdata.diagnostics.verdict.trials import LARGEST_BATCH, Figure, Trial, describe_effect
from asrdata.errors import counted
from asrdata.sampling.pool import Mask

_FEWEST_ROWS = 20  # Among fewer, no length is usual.
_OUTLIER_SHARE = 0.02  # More long rows than this are the corpus's nature.
_GAP = 1.5  # Outliers are at least so many times as long as the next row.
_TAIL_SHARE, _LONG_TAIL = 0.001, 2.0  # Without a gap, the top 0.1% must reach twice as far.
# How many times as large as without them the outliers must make the worst batch, to be a cause,
# and to bar the run. Attention and a transducer's lattice grow with the square of a row's length.
_NOTABLE, _DANGEROUS = 1.2, 1.5


@dataclass(frozen=True)
class Outliers:
    cause: Cause
    places: frozenset[SourceLine]
    without: Trial  # the run without these rows
    # These rows, and the earlier outliers that their limit removes too.
    beyond_limit: frozenset[SourceLine]


def find_outliers(trial: Trial, worst: PessimisticResult, fixes: FixWriter) -> list[Outliers]:
    """Find the long rows, and then the long transcripts among the rest."""
    long_rows = _find_long_rows(trial, worst, fixes)
    rest = long_rows.without if long_rows else trial
    return list(filter(None, (long_rows, _find_long_transcripts(rest, trial, fixes))))


def _find_long_rows(trial: Trial, worst: PessimisticResult, fixes: FixWriter) -> Outliers | None:
    """Find the rows whose audio is far longer than the rest, if the worst batch shrinks without."""
    run = trial.run
    longest_usual = find_longest_usual(run.pool.seconds[run.supply.kept])
    if longest_usual is None:
        return None
    change = Change("max_duration", _round_up(longest_usual))
    if not (without := trial.try_change(change)):
        return None
    lesser = find_worst_batches(without.run, None, trial.jobs)
    linear = _compare(worst, lesser, "padded_duration")
    quadratic = _compare(worst, lesser, "padded_attention")
    growth = max(linear, math.sqrt(quadratic))
    if growth < _NOTABLE:
        return None

    batch = worst.batches["padded_duration" if linear >= _NOTABLE else "padded_attention"]
    figures: list[Figure | str] = [LARGEST_BATCH]
    if linear < _NOTABLE:
        figures = [f"the largest cost of attention (B·T²) falls by {1 - 1 / quadratic:.0%}"]
    rows = _sort_table_rows(trial, run.pool.seconds > change.value, run.pool.seconds)
    blamed = _blame_rows(trial, rows)
    fix = fixes.write_change(change)
    cause = Cause(
        code="long_rows",
        title=f"Rows far longer than the rest: {counted(len(rows), 'row')}.",
        blocks=growth >= _DANGEROUS,
        evidence=(
            f"No other row is longer than {longest_usual:,.1f} s. At step {batch.step:,} of epoch "
            f"{batch.epoch:,}, a batch of {counted(batch.size, 'row')} is padded to "
            f"{batch.longest_seconds:,.1f} s each, so memory has to be sized for that."
        ),
        rows=len(rows),
        blamed=tuple(blamed[:BLAMED_ROWS]),
        advice=f"Correct or split these rows, or leave out all over {change.value:g} s. "
        f"{fixes.explain_change(change) if fix else ''}".rstrip(),
        fix=fix,
        effect=describe_effect(trial.padding, without.padding, *figures),
    )
    return Outliers(cause, _list_places(blamed), without, _list_places(blamed))


def _find_long_transcripts(trial: Trial, whole: Trial, fixes: FixWriter) -> Outliers | None:
    """Find the rows with far more tokens than the rest, if the worst batch shrinks without.

    `trial` is the `whole` run without its long rows.
    """
    run = trial.run
    longest_usual = find_longest_usual(run.pool.tokens[run.supply.kept])
    if not longest_usual:
        return None
    change = Change("max_tokens", int(longest_usual))
    if not (without := trial.try_change(change)):
        return None
    worst = find_worst_batches(run, None, trial.jobs)
    lesser = find_worst_batches(without.run, None, trial.jobs)
    growth = _compare(worst, lesser, "padded_tokens")
    if growth < _DANGEROUS:
        return None

    batch, largest = worst.batches["padded_tokens"], lesser.batches["padded_tokens"].value
    rows = _sort_table_rows(trial, run.pool.tokens > change.value, run.pool.tokens)
    blamed = _blame_rows(trial, rows)
    # Few trainers can filter by tokens, so a manifest without these rows is the better fix.
    fix = fixes.write_repair(limit=change) or fixes.write_change(change)
    advice = "Check that each transcript belongs to its audio, or train without these rows."
    removal = fixes.write_removal([(each.source, each.line) for each in blamed])
    if removal and removal.rows == len(rows):  # Otherwise it would not have the measured effect.
        fix, advice = removal.code, f"{advice} {removal.explanation}"
    falls = f"the most padded tokens in a batch fall from {batch.value:,.0f} to {largest:,.0f}"
    cause = Cause(
        code="long_transcripts",
        title=f"Transcripts far longer than the rest: {counted(len(rows), 'row')}.",
        blocks=True,
        evidence=(
            f"No other row has more than {counted(int(longest_usual), 'token')}. At step "
            f"{batch.step:,} of epoch {batch.epoch:,}, a batch of {counted(batch.size, 'row')} is "
            f"padded to {counted(batch.longest_tokens, 'token')} each, which a transducer or an "
            "attention decoder needs memory for."
        ),
        rows=len(rows),
        blamed=tuple(blamed[:BLAMED_ROWS]),
        advice=advice,
        fix=fix,
        effect=describe_effect(trial.padding, without.padding, falls) if fix else None,
    )
    beyond = _sort_table_rows(whole, whole.run.pool.tokens > change.value, whole.run.pool.tokens)
    return Outliers(
        _state_conditions(cause, trial, change, fixes),
        _list_places(blamed),
        without,
        _list_places(_blame_rows(whole, beyond)),
    )


def _state_conditions(cause: Cause, trial: Trial, change: Change, fixes: FixWriter) -> Cause:
    """Say which run the figures of long transcripts are of, and what a limit on tokens means."""
    if trial.changes:
        seconds = trial.changes[0].value
        condition = f"These figures and the effect leave aside the rows of over {seconds:g} s."
        cause = replace(cause, evidence=f"{cause.evidence} {condition}")
    if cause.fix and cause.fix == fixes.write_change(change):
        cause = replace(cause, advice=f"{cause.advice} {fixes.explain_change(change)}")
    has_limit = cause.fix is not None and re.search("max.tokens", cause.fix)
    if has_limit and trial.run.supply.options.tokenizer == "chars":
        meaning = "The limit counts characters, so it does not hold with a tokenizer."
        cause = replace(cause, advice=f"{cause.advice} {meaning}")
    return cause


def _list_places(blamed: list[Blame]) -> frozenset[SourceLine]:
    return frozenset((each.source, each.line) for each in blamed)


def offer_model_limit(cause: Cause, model: CheckSettings, trial: Trial, fixes: FixWriter) -> Cause:
    """Give rows that are too long for Whisper a filter as their fix, if they have no other."""
    if cause.code == "too_long":
        change = Change("max_duration", model.whisper_seconds)
    else:
        change = Change("max_tokens", model.most_tokens)
    fix = None if cause.fix else fixes.write_change(change)
    without = trial.try_change(change) if fix else None
    if without is None:
        return cause
    return replace(
        cause,
        advice=f"{cause.advice} {fixes.explain_change(change)}",
        fix=fix,
        effect=describe_effect(trial.padding, without.padding, LARGEST_BATCH),
    )


def find_longest_usual(lengths: NDArray[Any]) -> float | None:
    """Find the greatest length that is not an outlier's, or None if there is no outlier."""
    if len(lengths) < _FEWEST_ROWS:
        return None
    count = math.ceil(_OUTLIER_SHARE * len(lengths)) + 1
    longest = np.sort(np.partition(lengths, -count)[-count:])[::-1]
    before_gaps = np.flatnonzero(longest[:-1] > _GAP * longest[1:])
    if len(before_gaps):
        return float(longest[before_gaps[-1] + 1])
    start_of_tail = longest[int(_TAIL_SHARE * len(lengths))]
    return float(start_of_tail) if longest[0] > _LONG_TAIL * start_of_tail else None


def _round_up(seconds: float) -> int | float:
    """Round up to a limit that is easy to type, and that still lies inside the gap."""
    return math.ceil(seconds) if seconds >= 2 else math.ceil(100 * seconds) / 100


def _compare(worst: PessimisticResult, lesser: PessimisticResult, criterion: str) -> float:
    return worst.batches[criterion].value / (lesser.batches[criterion].value or math.inf)


def _sort_table_rows(trial: Trial, is_outlier: Mask, lengths: NDArray[Any]) -> NDArray[np.int32]:
    """List the table's rows of which the run draws an outlier, with the longest first."""
    forms = np.flatnonzero(is_outlier & trial.run.supply.kept).astype(np.int32)
    rows = trial.run.pool.table_rows_of(forms[np.argsort(-lengths[forms], kind="stable")])
    _, firsts = np.unique(rows, return_index=True)
    return rows[np.sort(firsts)]


def _blame_rows(trial: Trial, rows: NDArray[np.int32]) -> list[Blame]:
    table = trial.run.supply.table
    return [
        Blame(origin.source, origin.line, f"{seconds:,.1f} s and {counted(tokens, 'token')}")
        for origin, seconds, tokens in zip(
            table.find_origins(rows),
            table.seconds[rows].tolist(),
            table.tokens[rows].tolist(),
            strict=True,
        )
    ]
