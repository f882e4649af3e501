"""How much of a run's work is padding, and how else its batches fall short."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.data.ledger import LISTED, RowCounts
from asrdata.diagnostics.batches.exposure import Exposure, find_scale, measure_exposure
from asrdata.diagnostics.batches.exposure_warnings import warn_of_exposure
from asrdata.diagnostics.batches.grouping import choose_groupings
from asrdata.diagnostics.batches.pessimistic import warn_of_batch_size
from asrdata.diagnostics.batches.run import Run, RunSettings
from asrdata.diagnostics.batches.totals import BatchTotals, EpochStart, EpochTotals, sum_epoch
from asrdata.errors import Notice, counted
from asrdata.reprs import ShortRepr
from asrdata.results import Result, frame, result_dict
from asrdata.sampling.epoch import Epoch
from asrdata.sampling.pool import Mask
from asrdata.sampling.randomness import measure_mates, measure_order_correlation
from asrdata.sampling.schedule import Schedule

if TYPE_CHECKING:
    import pandas as pd

_BEYOND_CHANCE = 0.1
QUANTILES = {"min": 0.0, "p5": 0.05, "median": 0.5, "p95": 0.95, "max": 1.0}


@dataclass(frozen=True)
class BucketPadding:
    bucket: int
    edge: Any  # inclusive: seconds, (seconds, tokens), or None for the bucket past the last bin
    utterances: int
    shortest_seconds: float
    longest_seconds: float
    batches: int  # in all epochs
    mean_size: float
    max_size: int
    audio: float
    tokens: float


@dataclass(frozen=True, repr=False)
class Coverage(ShortRepr):
    """Rows that an epoch leaves out, or gives more than once."""

    by_epoch: tuple[int, ...]
    first_ids: tuple[str, ...]  # up to 20, from epoch 0

    @property
    def rows(self) -> int:
        """In epoch 0."""
        return self.by_epoch[0]


@dataclass(frozen=True, repr=False)
class PaddingResult(Result):
    """The result of `padding`.

    Attributes
    ----------
    audio, tokens : float
        The fraction of the padded size that is padding, for all ranks and epochs together.
    buckets : tuple of BucketPadding
        Each bucket's edge, rows, batches and padding.
    steps_by_epoch : tuple of tuple of int
        For each epoch, the steps of each rank.
    batch_size : dict of str to float
        The "min", "p5", "median", "p95" and "max" of the rows in a batch.
    budget_use : dict of str to float, or None
        The same quantiles of a batch's padded seconds, as fractions of `batch_duration`.
    largest_padded_seconds : float
        The largest product of a batch's size and its longest duration.
    over_budget : float or None
        The fraction of the batches that exceed `batch_duration` once they are padded.
    underfilled_batches : int or None
        The batches of epoch 0 that had room for another row. It is None for planned batches.
    dropped, duplicated : Coverage
        The rows that an epoch leaves out, and those that it gives more than once.
    waiting : float
        The fraction of their time that ranks wait, if a step lasts as long as its padded seconds.
    mates : float or None
        The fraction of a batch's pairs of rows that meet again in the next epoch.
    order_correlation : float
        The correlation between manifest order and training order.
    exposure : tuple of Exposure
        For each source, or each value of `by`: its `name`, `rows`, `hours` and `weight`, its
        `share_of_rows` and `share_of_hours` of what the run draws, the `passes` over its rows, and
        the share of them that stays `unseen`.
    exposure_by : str
        "source", or the tag or field by which `exposure` is grouped.
    exposure_scale : float
        How many times as long the whole run is as its scanned part. Above 1, `passes` has been
        multiplied by it, and `unseen` is that of the scanned part, and so an upper bound.
    max_padding : float or None
        The fraction of audio padding that still passes.
    rows : RowCounts
        How many `rows` were read, the `utterances` and `hours` that were used, and what was
        `left_out`.
    settings : RunSettings
        The sources and the sampler that are described, and the `method` by which the batches are
        known.
    warnings : tuple of Notice
        What deserves a look. Each is a string with a `code`.

    Examples
    --------
    >>> result = asrdata.padding("train.json", sampler={"batch_size": 8, "world_size": 2})
    >>> len(result.steps_by_epoch[0])
    2
    >>> table, for_a_tracker = result.to_frame(), result.scalars()
    """

    audio: float
    tokens: float
    buckets: tuple[BucketPadding, ...]
    steps_by_epoch: tuple[tuple[int, ...], ...]
    batch_size: Mapping[str, float]
    budget_use: Mapping[str, float] | None
    largest_padded_seconds: float
    over_budget: float | None
    underfilled_batches: int | None
    dropped: Coverage
    duplicated: Coverage
    waiting: float
    mates: float | None
    order_correlation: float
    exposure: tuple[Exposure, ...]
    exposure_by: str
    exposure_scale: float
    max_padding: float | None
    rows: RowCounts
    settings: RunSettings
    warnings: tuple[Notice, ...]

    @property
    def steps(self) -> int:
        """The steps that every rank reaches in epoch 0."""
        return min(self.steps_by_epoch[0])

    @property
    def limit_train_batches(self) -> int:
        """The steps that every rank reaches in every epoch."""
        return min(map(min, self.steps_by_epoch))

    @property
    def passed(self) -> bool:
        """Whether the audio padding is within `max_padding`, if that was given."""
        return self.max_padding is None or self.audio <= self.max_padding

    def __str__(self) -> str:
        return (
            f"padding: audio {self.audio:.2%}, tokens {self.tokens:.2%}; "
            f"{counted(self.steps, 'step')} per epoch and rank; "
            f"{counted(self.rows.utterances, 'utterance')}, {self.rows.hours:.2f} h "
            f"({self.settings.sampler.kind}, {self.settings.method})"
        )

    def scalars(self, prefix: str = "padding/") -> dict[str, float]:
        """Return the main figures, for an experiment tracker.

        Parameters
        ----------
        prefix : str
            The start of each name.

        Returns
        -------
        dict of str to float
            The figures by name, such as "padding/audio".
        """
        names = ("audio", "tokens", "steps", "over_budget", "waiting", "mates", "order_correlation")
        values = {name: getattr(self, name) for name in names}
        values |= {"dropped": self.dropped.rows, "duplicated": self.duplicated.rows}
        values |= {f"batch_size_{name}": value for name, value in self.batch_size.items()}
        values |= {f"budget_use_{name}": value for name, value in (self.budget_use or {}).items()}
        return {prefix + name: float(value) for name, value in values.items() if value is not None}

    def to_dict(self) -> dict[str, Any]:
        same = (
            *("steps", "steps_by_epoch", "limit_train_batches", "batch_size", "budget_use"),
            *("over_budget", "underfilled_batches", "waiting", "mates", "order_correlation"),
            *("largest_padded_seconds", "max_padding", "passed", "exposure_by", "exposure_scale"),
        )
        return result_dict(
            self.warnings,
            self.rows,
            padding={"audio": self.audio, "tokens": self.tokens},
            **{name: getattr(self, name) for name in same},
            dropped={"rows": self.dropped.rows, **asdict(self.dropped)},
            duplicated={"rows": self.duplicated.rows, **asdict(self.duplicated)},
            buckets=[asdict(bucket) for bucket in self.buckets],
            exposure=[asdict(group) for group in self.exposure],
            settings=self.settings.to_dict(),
        )

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas table with one row for each bucket."""
        return frame(map(asdict, self.buckets))


class _RunTotals:
    """Sums over a run's epochs, which are added in order."""

    def __init__(self, first: EpochTotals, kept_rows: int) -> None:
        self.batches = first.batches
        self.draws = first.draws
        self.seen = first.seen.copy()  # for each row, in any epoch
        self.steps: list[tuple[int, ...]] = []
        self.dropped: list[int] = []
        self.duplicated: list[int] = []
        self._kept_rows = kept_rows
        self._note_epoch(first)

    def add(self, epoch: EpochTotals, is_whole: bool) -> None:
        self.batches += epoch.batches
        self.draws = [so_far + more for so_far, more in zip(self.draws, epoch.draws, strict=True)]
        self.seen |= epoch.seen
        if is_whole:  # An epoch in which the trainer stops says nothing of an epoch's length.
            self._note_epoch(epoch)

    def _note_epoch(self, epoch: EpochTotals) -> None:
        self.steps.append(epoch.steps)
        self.dropped.append(self._kept_rows - epoch.distinct_rows)
        self.duplicated.append(epoch.drawn_rows - epoch.distinct_rows)


def measure_padding(
    run: Run, max_padding: float | None, jobs: int | None, by: str | None = None
) -> PaddingResult:
    schedule = run.schedule
    groupings = choose_groupings(run.supply.table, by)
    # Mates are counted between the first two epochs, even in a run of one.
    starts = EpochStart(schedule), EpochStart(schedule)

    def summarize(number: int, pieces: Iterator[Epoch]) -> EpochTotals | None:
        if number >= run.config.epochs:
            starts[number].fill_from(pieces)
            return None
        if number < len(starts):
            pieces = starts[number].keep_from(pieces)
        return sum_epoch(run, number, pieces, groupings)

    epochs = filter(None, run.map_epochs(summarize, jobs, max(run.config.epochs, len(starts))))
    first = next(epochs)
    totals = _RunTotals(first, int(np.count_nonzero(schedule.kept)))
    for number, later in enumerate(epochs, 1):
        totals.add(later, run.is_whole_epoch(number))

    batches = totals.batches
    padded_seconds = batches.padded_seconds.sum()
    has_budget = bool(batches.budget_uses)
    has_ranks = run.config.world_size > 1
    exposures = [
        measure_exposure(run, grouping, draws, totals.seen)
        for grouping, draws in zip(groupings, totals.draws, strict=True)
    ]
    warnings = (
        *run.warnings,
        *warn_of_batch_size(int(batches.max_size.max())),
        *_warn_of_missed_rows(totals, schedule),
        *_warn_of_uneven_ranks(totals),
        *warn_of_exposure(run, exposures[0]),
    )
    return PaddingResult(
        audio=_find_padding(batches.real_seconds.sum(), padded_seconds),
        tokens=_find_padding(batches.real_tokens.sum(), batches.padded_tokens.sum()),
        buckets=tuple(_describe_buckets(batches, schedule)),
        steps_by_epoch=tuple(totals.steps),
        batch_size=_find_quantiles(batches.sizes),
        budget_use=_find_quantiles(batches.budget_uses) if has_budget else None,
        largest_padded_seconds=float(batches.max_padded_seconds),
        over_budget=float(batches.over_budget / batches.batches.sum()) if has_budget else None,
        underfilled_batches=first.underfilled,
        dropped=_describe_coverage(run, totals.dropped, schedule.kept & ~first.seen),
        duplicated=_describe_coverage(run, totals.duplicated, first.repeated),
        waiting=_find_padding(padded_seconds, batches.held_seconds) if has_ranks else 0.0,
        mates=measure_mates(starts[0].pieces, starts[1].pieces, len(run.pool)),
        order_correlation=measure_order_correlation(starts[0].pieces, run.pool),
        exposure=exposures[-1],
        exposure_by=groupings[-1].by,
        exposure_scale=find_scale(run),
        max_padding=max_padding,
        rows=run.rows,
        settings=run.settings,
        warnings=run.reword_warnings(warnings),
    )


def _describe_coverage(run: Run, by_epoch: list[int], affected: Mask) -> Coverage:
    rows = np.flatnonzero(affected)[:LISTED].astype(np.int32)
    return Coverage(tuple(by_epoch), tuple(origin.id for origin in run.supply.find_origins(rows)))


def _describe_buckets(totals: BatchTotals, schedule: Schedule) -> Iterator[BucketPadding]:
    contents = schedule.bucket_contents
    for bucket in contents.filled:
        yield BucketPadding(
            bucket=bucket,
            edge=schedule.bins[bucket] if bucket < len(schedule.bins) else None,
            utterances=int(contents.rows[bucket]),
            shortest_seconds=float(contents.shortest_seconds[bucket]),
            longest_seconds=float(contents.longest_seconds[bucket]),
            batches=int(totals.batches[bucket]),
            mean_size=float(totals.rows[bucket] / max(totals.batches[bucket], 1)),
            max_size=int(totals.max_size[bucket]),
            audio=_find_padding(totals.real_seconds[bucket], totals.padded_seconds[bucket]),
            tokens=_find_padding(totals.real_tokens[bucket], totals.padded_tokens[bucket]),
        )


def _warn_of_missed_rows(totals: _RunTotals, schedule: Schedule) -> Iterator[Notice]:
    kept = int(np.count_nonzero(schedule.kept))
    is_cut_short = schedule.steps is not None and max(map(max, totals.steps)) >= schedule.steps
    if is_cut_short:
        passes = totals.batches.rows.sum() / kept
        never = np.count_nonzero(schedule.eligible & ~totals.seen) / kept
        # Chance alone leaves exp(-passes) of the rows unseen; weights leave more on purpose.
        if never > np.exp(-passes) + _BEYOND_CHANCE and not schedule.datasets.is_blend:
            yield Notice(
                "rows_never_reached",
                f"No epoch reaches {never:.0%} of the rows: each starts from the top of its files, "
                f"and stops after {schedule.steps:,} steps. Allow more steps, or raise "
                "--buffer-size.",
            )
        return
    # Rows that fit no bucket have a warning of their own.
    missed = max(totals.dropped) - (kept - int(np.count_nonzero(schedule.eligible)))
    remedy = schedule.advise_on_missed_rows()
    if missed and remedy:
        yield Notice(
            "rows_missed",
            f"An epoch misses up to {counted(missed, 'row')} ({missed / kept:.1%}). {remedy}",
        )


def _warn_of_uneven_ranks(totals: _RunTotals) -> Iterator[Notice]:
    uneven = next((steps for steps in totals.steps if min(steps) != max(steps)), None)
    if uneven:
        yield Notice(
            "uneven_ranks",
            f"Ranks run {min(uneven):,} to {max(uneven):,} steps in one epoch, which hangs DDP. "
            f"Set limit_train_batches to {min(map(min, totals.steps)):,}.",
        )


def _find_padding(real: float, padded: float) -> float:
    return max(0.0, float((padded - real) / padded)) if padded else 0.0


def _find_quantiles(histogram: Counter[float]) -> dict[str, float]:
    values = sorted(histogram)
    cumulative = np.cumsum([histogram[value] for value in values])
    return {
        name: values[np.searchsorted(cumulative, share * cumulative[-1])]
        for name, share in QUANTILES.items()
    }
