"""How much a run sees of each source, of each language, or of any other group of its rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asrdata.diagnostics.batches.grouping import BY_SOURCE, Grouping, find_examples
from asrdata.diagnostics.batches.run import Run
from asrdata.sampling.epoch import RowNumbers
from asrdata.sampling.pool import Mask, Pool, slice_rows

Sums = NDArray[np.float64]  # one for each group


@dataclass(frozen=True)
class Exposure:
    """What a run draws of one source, or of the rows that have one value of a tag or field."""

    name: str | None  # None for the rows that lack the field
    rows: int  # that pass the filters; each alt_text is a row
    hours: float  # of those rows
    weight: float | None  # the share of the draws that a blend's weights ask for
    share_of_rows: float  # of all that the run draws
    share_of_hours: float
    passes: float  # how often a row is drawn, on average
    unseen: float  # the share of the rows that is never drawn


@dataclass(frozen=True)
class Draws:
    """The rows and seconds that have been drawn from each group."""

    rows: Sums
    seconds: Sums

    def __add__(self, later: "Draws") -> "Draws":
        return Draws(self.rows + later.rows, self.seconds + later.seconds)


def count_draws(rows: RowNumbers, grouping: Grouping, pool: Pool) -> Draws:
    if len(grouping.names) == 1:  # It has all of the seconds, however many those are.
        return Draws(np.full(1, float(len(rows))), np.ones(1))
    groups, count = grouping.groups[find_examples(pool, rows)], len(grouping.names)
    return Draws(
        rows=np.bincount(groups, None, count).astype(np.float64),
        seconds=np.bincount(groups, pool.seconds[rows], count).astype(np.float64),
    )


def find_scale(run: Run) -> float:
    """Find how many times as long the whole run is as its scanned part. That is at least 1."""
    length = run.settings.length
    return max(1.0, length.batches / length.scanned_batches) if length else 1.0


def measure_exposure(
    run: Run, grouping: Grouping, draws: Draws, seen: Mask
) -> tuple[Exposure, ...]:
    """Describe each group, given the draws of the scanned part and the pool's rows among them.

    `passes` is extrapolated to the whole run. `unseen` cannot be, and is then an upper bound.
    """
    table, pool = run.supply.table, run.pool
    is_kept = _mark_examples(pool, run.schedule.kept, len(grouping.groups))
    is_seen = _mark_examples(pool, seen, len(grouping.groups))
    rows = _sum_by_group(grouping, is_kept)
    unseen = _sum_by_group(grouping, is_kept & ~is_seen)
    seconds = _sum_seconds(grouping, is_kept, run)
    draws_in_a_pass = rows
    if pool.windows:  # A row has been drawn once when as many windows have been as it has.
        draws_in_a_pass = _count_pool_rows(grouping, run) / len(pool.speeds)
    passes = find_scale(run) * draws.rows / np.maximum(draws_in_a_pass, 1)
    weights = _find_weights(grouping, run) if len(table.dataset_rows) > 1 else None
    return tuple(
        Exposure(
            name=name,
            rows=int(rows[group]),
            hours=float(seconds[group] / 3600),
            weight=None if weights is None else float(weights[group]),
            share_of_rows=float(draws.rows[group] / draws.rows.sum()),
            share_of_hours=float(draws.seconds[group] / draws.seconds.sum()),
            passes=float(passes[group]),
            unseen=float(unseen[group] / max(rows[group], 1)),
        )
        for group, name in enumerate(grouping.names)
        # A source that the filters have emptied still has its weight.
        if rows[group] or (name and grouping.by == BY_SOURCE)
    )


def _list_chosen_rows(chosen: Mask) -> Iterator[RowNumbers]:
    for part in slice_rows(len(chosen)):
        yield (np.flatnonzero(chosen[part]) + part.start).astype(np.int32)


def _mark_examples(pool: Pool, chosen: Mask, count: int) -> Mask:
    """Mark the examples of which some copy or window is chosen."""
    marked = np.zeros(count, bool)
    for rows in _list_chosen_rows(chosen):
        marked[find_examples(pool, rows)] = True
    return marked


def _sum_by_group(grouping: Grouping, chosen: Mask) -> Sums:
    sums = np.zeros(len(grouping.names))
    for part in slice_rows(len(chosen)):
        sums += np.bincount(grouping.groups[part][chosen[part]], None, len(sums))
    return sums


def _count_pool_rows(grouping: Grouping, run: Run) -> Sums:
    sums = np.zeros(len(grouping.names))
    for rows in _list_chosen_rows(run.schedule.kept):
        sums += np.bincount(grouping.groups[find_examples(run.pool, rows)], None, len(sums))
    return sums


def _sum_seconds(grouping: Grouping, chosen: Mask, run: Run) -> Sums:
    table = run.supply.table
    sums = np.zeros(len(grouping.names))
    for examples in _list_chosen_rows(chosen):
        seconds = table.seconds[_find_table_rows(examples, run)]
        sums += np.bincount(grouping.groups[examples], seconds, len(sums))
    return sums


def _find_table_rows(examples: RowNumbers, run: Run) -> RowNumbers:
    table = run.supply.table
    rows = examples.copy()
    is_alt_text = examples >= len(table)
    rows[is_alt_text] = table.alt_texts.rows[examples[is_alt_text] - len(table)]
    return rows


def _find_weights(grouping: Grouping, run: Run) -> Sums:
    """Share out each dataset's weight among the groups of its rows, before any filter."""
    schedule = run.schedule
    weights = np.zeros(len(grouping.names))
    for share, rows in zip(schedule.find_weights(), schedule.datasets.slices, strict=True):
        counts = np.bincount(grouping.groups[rows], None, len(weights))
        weights += share * counts / max(counts.sum(), 1)
    return weights
