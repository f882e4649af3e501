"""The worst batch of a whole run, under each criterion."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.data.ledger import RowCounts
from asrdata.data.table import Origin
from asrdata.diagnostics.batches.run import Run, RunSettings
from asrdata.errors import Notice, counted
from asrdata.reprs import ShortRepr
from asrdata.results import Result, frame, result_dict
from asrdata.sampling.criteria import CRITERIA, Criterion, evaluate, measure_budget_use
from asrdata.sampling.epoch import Epoch, RowNumbers
from asrdata.sampling.schedule import BucketBound

if TYPE_CHECKING:
    import pandas as pd

_HUGE_BATCH = 1000
_MEDIAN_BATCHES = 1_000_000  # A longer epoch's median is taken over about this many, its first.


@dataclass(frozen=True, repr=False)
class WorstBatch(ShortRepr):
    value: float
    epoch: int
    step: int
    rank: int
    size: int  # B
    longest_seconds: float  # T
    longest_tokens: int  # U
    median: float  # of this criterion, over the batches of epoch 0
    budget_use: float | None  # the padded batch as a share of batch_duration
    longest_row: Origin
    longest_transcript_row: Origin
    ids: tuple[str, ...]
    _rows: RowNumbers = field(repr=False, compare=False)

    @property
    def over_median(self) -> float | None:
        return self.value / self.median if self.median else None

    def to_dict(self) -> dict[str, Any]:
        public = {key: value for key, value in asdict(self).items() if not key.startswith("_")}
        return {**public, "over_median": self.over_median}


@dataclass(frozen=True, repr=False)
class PessimisticResult(Result):
    """The result of `pessimistic`.

    Attributes
    ----------
    batches : dict of str to WorstBatch
        For each criterion, the worst batch's `value`, `epoch`, `step`, `rank`, `size`,
        `longest_seconds`, `longest_tokens` and `ids`.
    bounds : tuple of BucketBound
        For each bucket, the largest batch that any shuffle could give.
    batches_seen : int
        The number of batches in all epochs and ranks.
    rows : RowCounts
        How many `rows` were read, the `utterances` and `hours` that were used, and what was
        `left_out`.
    settings : RunSettings
        The sources and the sampler that are described, and the `method` by which the batches are
        known.
    warnings : tuple of Notice
        What deserves a look. Each is a string with a `code`.
    files : tuple of str
        The files that were written.

    Examples
    --------
    >>> result = asrdata.pessimistic("train.json", sampler={"batch_size": 8})
    >>> result.batches["padded_duration"].size
    8
    >>> table, for_a_tracker = result.to_frame(), result.scalars()
    """

    batches: Mapping[str, WorstBatch]
    bounds: tuple[BucketBound, ...]
    batches_seen: int
    rows: RowCounts
    settings: RunSettings
    warnings: tuple[Notice, ...]
    files: tuple[str, ...] = ()

    def __str__(self) -> str:
        labels = {"padded_duration": "B*T", "padded_attention": "B*T^2", "padded_lattice": "B*T*U"}
        parts = [
            f"{label} {b.value:.6g} (epoch {b.epoch}, step {b.step}, rank {b.rank})"
            for name, label in labels.items()
            if (b := self.batches[name])
        ]
        seen = counted(self.batches_seen, "batch")
        return f"worst of {seen} ({self.settings.method}): {', '.join(parts)}"

    def scalars(self, prefix: str = "pessimistic/") -> dict[str, float]:
        """Return each criterion's worst value, for an experiment tracker.

        Parameters
        ----------
        prefix : str
            The start of each name.

        Returns
        -------
        dict of str to float
            The values by name, such as "pessimistic/padded_duration".
        """
        return {prefix + name: float(batch.value) for name, batch in self.batches.items()}

    def to_dict(self) -> dict[str, Any]:
        return result_dict(
            self.warnings,
            self.rows,
            batches={name: batch.to_dict() for name, batch in self.batches.items()},
            bounds=[asdict(bound) for bound in self.bounds],
            batches_seen=self.batches_seen,
            files=self.files,
            settings=self.settings.to_dict(),
        )

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas table with one row for each criterion."""
        return frame(
            {"criterion": name, **{k: v for k, v in batch.to_dict().items() if np.isscalar(v)}}
            for name, batch in self.batches.items()
        )


@dataclass(frozen=True)
class _Peak:
    """The worst batch so far under one criterion."""

    value: float
    epoch: int
    step: int
    rank: int
    size: int
    longest_seconds: float
    longest_tokens: int
    budget_use: float | None
    rows: RowNumbers


@dataclass(frozen=True)
class _EpochScan:
    batches: int
    peaks: dict[str, _Peak]
    medians: dict[str, float]  # only of epoch 0


def find_worst_batches(
    run: Run, extra: Mapping[str, Criterion] | None, jobs: int | None
) -> PessimisticResult:
    criteria = {**CRITERIA, **(extra or {})}
    scans = run.map_epochs(functools.partial(_scan_epoch, run, criteria), jobs)
    first = next(scans)
    batches_seen, worst = first.batches, dict(first.peaks)
    for scan in scans:
        batches_seen += scan.batches
        for name, peak in scan.peaks.items():
            if peak.value > worst[name].value:  # Of equally bad batches, the earliest stands.
                worst[name] = peak
    found = {name: _describe_peak(peak, first.medians[name], run) for name, peak in worst.items()}
    return PessimisticResult(
        batches=found,
        bounds=tuple(_pad_bound(bound, run) for bound in run.schedule.find_bounds()),
        batches_seen=batches_seen,
        rows=run.rows,
        settings=run.settings,
        warnings=run.reword_warnings(
            (*run.warnings, *warn_of_batch_size(found["max_num_cuts"].size))
        ),
    )


def warn_of_batch_size(largest: int) -> Iterator[Notice]:
    if largest > _HUGE_BATCH:
        yield Notice(
            "huge_batches",
            f"Batches of short rows reach B = {largest:,}, and each row costs memory whatever its "
            "length. Cap them with --batch-size (Lhotse's max_cuts).",
        )


def _scan_epoch(
    run: Run, criteria: Mapping[str, Criterion], number: int, pieces: Iterator[Epoch]
) -> _EpochScan:
    batches = 0
    peaks: dict[str, _Peak] = {}
    first_values = defaultdict(list)
    for piece in pieces:
        shapes = run.schedule.measure(piece, number)
        use = measure_budget_use(shapes, run.config)
        for name, criterion in criteria.items():
            values = evaluate(name, criterion, shapes)
            if number == 0 and batches < _MEDIAN_BATCHES:
                first_values[name].append(values)
            at = int(values.argmax())
            if name not in peaks or values[at] > peaks[name].value:
                peaks[name] = _Peak(
                    value=values[at].item(),
                    epoch=number,
                    step=int(piece.steps[at]),
                    rank=int(piece.ranks[at]),
                    size=int(shapes.size[at]),
                    longest_seconds=float(shapes.longest_seconds[at]),
                    longest_tokens=int(shapes.longest_tokens[at]),
                    budget_use=None if use is None else float(use[at]),
                    rows=piece.batch(at).copy(),
                )
        batches += len(piece)
    medians = {name: float(np.median(np.concatenate(own))) for name, own in first_values.items()}
    return _EpochScan(batches, peaks, medians)


def _describe_peak(peak: _Peak, median: float, run: Run) -> WorstBatch:
    origins = run.supply.find_origins(peak.rows)
    return WorstBatch(
        value=peak.value,
        epoch=peak.epoch,
        step=peak.step,
        rank=peak.rank,
        size=peak.size,
        longest_seconds=peak.longest_seconds,
        longest_tokens=peak.longest_tokens,
        median=median,
        budget_use=peak.budget_use,
        longest_row=origins[run.pool.seconds[peak.rows].argmax()],
        longest_transcript_row=origins[run.pool.tokens[peak.rows].argmax()],
        ids=tuple(origin.id for origin in origins),
        _rows=peak.rows,
    )


def _pad_bound(bound: BucketBound, run: Run) -> BucketBound:
    if not run.config.pad_duration:
        return bound
    longest = max(bound.longest_seconds, run.config.pad_duration)
    return BucketBound(bound.bucket, bound.max_size, longest, bound.max_size * longest)
