"""The plots of the rows' lengths, and the rows that lie beyond their axes."""

from dataclasses import dataclass

import numpy as np

from asrdata.data.table import Origin
from asrdata.diagnostics.batches.run import Run
from asrdata.reports import plots
from asrdata.sampling.epoch import RowNumbers
from asrdata.sampling.pool import Counts, Seconds

_NAMED_OUTLIERS = 3


@dataclass(frozen=True)
class RowsBeyondAxis:
    """The rows that a plot leaves out, so that the others stay readable."""

    count: int
    axis_end: float
    furthest: list[tuple[Origin, float]]  # the first few, each with its value


@dataclass(frozen=True)
class LengthPlots:
    durations: bytes
    tokens: bytes
    long_audio: RowsBeyondAxis
    long_texts: RowsBeyondAxis


def plot_lengths(run: Run) -> LengthPlots:
    """Plot the rows that pass the run's filters."""
    pool, kept = run.pool, run.schedule.kept
    seconds, tokens = pool.seconds, pool.tokens
    if not kept.all():
        seconds, tokens = seconds[kept], tokens[kept]
    return LengthPlots(
        durations=plots.plot_durations(seconds, run.schedule.bins),
        tokens=plots.plot_duration_against_tokens(seconds, tokens),
        long_audio=_find_rows_beyond(run, pool.seconds, plots.find_axis_end(seconds)),
        long_texts=_find_rows_beyond(run, pool.tokens, plots.find_axis_end(tokens)),
    )


def _find_rows_beyond(run: Run, column: Seconds | Counts, axis_end: float) -> RowsBeyondAxis:
    rows: RowNumbers = np.flatnonzero(run.schedule.kept & (column > axis_end)).astype(np.int32)
    furthest = rows[np.argsort(-column[rows], kind="stable")[:_NAMED_OUTLIERS]]
    named = zip(run.supply.find_origins(furthest), column[furthest].tolist(), strict=True)
    return RowsBeyondAxis(len(rows), axis_end, list(named))
