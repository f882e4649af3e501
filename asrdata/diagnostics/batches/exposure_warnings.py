"""What deserves a look in a blend: sources that are repeated or hardly seen, and skewed hours."""

from collections.abc import Callable, Iterator, Sequence

from asrdata.config.datasets import has_weights
from asrdata.diagnostics.batches.exposure import Exposure, find_scale
from asrdata.diagnostics.batches.grouping import find_common_folder
from asrdata.diagnostics.batches.run import Run
from asrdata.errors import Notice

_FAR_FROM_AVERAGE = 5  # times the passes of the blend's average row, or that fraction of them
_HARDLY_SEEN = 0.8  # the share of rows that is never drawn
# At two passes, chance leaves 14% of the rows unseen.
_ENOUGH_PASSES, _TOO_MANY_UNSEEN = 2, 0.5
_SKEW = 1.5  # the factor between a source's share of the hours and its share of the rows
_ENOUGH_DRAWS = 30  # to tell a source's mean duration
_NAMED = 3


def warn_of_exposure(run: Run, sources: Sequence[Exposure]) -> Iterator[Notice]:
    """Judge the sources of a blend."""
    if len(run.supply.table.dataset_rows) > 1:
        blend = _Blend(run, sources)
        yield from blend.warn_of_empty_sources()
        yield from blend.warn_of_repeats()
        yield from blend.warn_of_unseen_sources()
        yield from blend.warn_of_repeated_starts()
        if has_weights(run.corpus.data):
            yield from blend.warn_of_skewed_hours()


class _Blend:
    """Passes are held against the average row's, so that a run of any length can be judged."""

    def __init__(self, run: Run, sources: Sequence[Exposure]) -> None:
        self._folder = find_common_folder([str(source.name) for source in sources])
        self._empty = [source for source in sources if not source.rows]
        self._sources = sorted((s for s in sources if s.rows), key=lambda s: s.passes)
        self._average = sum(s.passes * s.rows for s in sources) / sum(s.rows for s in sources)
        self._scale = find_scale(run)
        self._knows_length = run.settings.length is not None
        self._the_run = "a run of this length"
        if self._knows_length:
            self._the_run = "the run" if self._scale == 1 else "the whole run, going by its start"

    def warn_of_empty_sources(self) -> Iterator[Notice]:
        if self._empty:
            listed = self._list(self._empty, lambda source: f"weight {source.weight:.1%}")
            yield Notice("source_empty", f"No row passes the filters in {listed}.")

    def warn_of_repeats(self) -> Iterator[Notice]:
        often = max(_FAR_FROM_AVERAGE * self._average, _ENOUGH_PASSES)
        if repeated := [source for source in reversed(self._sources) if source.passes >= often]:
            listed = self._list(repeated, lambda source: f"{format_passes(source.passes)} passes")
            yield Notice(
                "source_repeated",
                f"The average row gets {format_passes(self._average)} passes in {self._the_run}, "
                f"and these get far more: {listed}. The model may learn them by heart, so lower "
                "their weights unless that is meant.",
            )

    def warn_of_unseen_sources(self) -> Iterator[Notice]:
        def find_unseen(source: Exposure) -> float:
            return source.unseen if self._scale == 1 else 1 - source.passes  # It is at least that.

        # Where the run's length is unknown, a longer one may well reach all rows.
        rarely = 1 if self._knows_length else min(1, self._average / _FAR_FROM_AVERAGE)
        rare = [source for source in self._sources if source.passes <= rarely]
        if hidden := [source for source in rare if find_unseen(source) >= _HARDLY_SEEN]:
            listed = self._list(hidden, lambda source: f"{find_unseen(source):.0%}")
            yield Notice(
                "source_hardly_seen",
                f"Most rows of these sources are never drawn in {self._the_run}: {listed}. Raise "
                "their weights, or train for longer.",
            )

    def warn_of_repeated_starts(self) -> Iterator[Notice]:
        def describe(source: Exposure) -> str:
            passes = format_passes(source.passes / self._scale)
            return f"{passes} passes, yet {source.unseen:.0%} never drawn"

        drawn = [s for s in self._sources if s.passes / self._scale >= _ENOUGH_PASSES]
        if stuck := [source for source in drawn if source.unseen >= _TOO_MANY_UNSEEN]:
            subject = "The run" if self._scale == 1 else "The scanned part of the run"
            yield Notice(
                "source_partly_seen",
                f"{subject} draws the same rows again and again from "
                f"{self._list(stuck, describe)}. Each epoch may be starting at the top of the "
                "source, so raise limit_train_batches.",
            )

    def warn_of_skewed_hours(self) -> Iterator[Notice]:
        def describe(source: Exposure) -> str:
            return f"{source.share_of_rows:.1%} of rows, {source.share_of_hours:.1%} of hours"

        drawn = [s for s in self._sources if s.passes / self._scale * s.rows >= _ENOUGH_DRAWS]
        if skewed := [source for source in drawn if _find_skew(source) >= _SKEW]:
            listed = self._list(sorted(skewed, key=_find_skew, reverse=True), describe)
            yield Notice(
                "weights_count_rows",
                f"Weights share out rows, and the shares of hours differ for {listed}. To share "
                "out hours, divide each weight by the mean duration of its source.",
            )

    def _list(self, sources: Sequence[Exposure], describe: Callable[[Exposure], str]) -> str:
        named = [
            f"{str(source.name).removeprefix(self._folder)} ({describe(source)})"
            for source in sources[:_NAMED]
        ]
        more = f" and {len(sources) - _NAMED:,} more" if len(sources) > _NAMED else ""
        return ", ".join(named) + more


def format_passes(passes: float) -> str:
    if passes >= 100:
        return f"{passes:,.0f}"
    return f"{passes:.2f}" if passes >= 0.1 else f"{passes:.2g}"


def _find_skew(source: Exposure) -> float:
    ratio = source.share_of_hours / source.share_of_rows
    return max(ratio, 1 / ratio)
