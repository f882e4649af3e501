"""Hugging Face's `Trainer` with `group_by_length`: shuffled rows, sorted within long stretches."""

from collections.abc import Iterator

import numpy as np

from asrdata.config.datasets import Mix
from asrdata.data.sources import Corpus
from asrdata.errors import UsageError
from asrdata.sampling.epoch import Epoch, RowNumbers, assign_in_turn, cut_into_pieces
from asrdata.sampling.schedule import Method
from asrdata.sampling.schedules.fixed import draw_torch_permutation
from asrdata.sampling.schedules.streamed import StreamedSchedule
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.twister import make_torch_twister

_MOST_UPDATES_SORTED = 50
_FEWEST_STRETCHES = 4


class GroupedSchedule(StreamedSchedule):
    """`LengthGroupedSampler`, with its batches dealt out to the ranks as Accelerate does."""

    @classmethod
    def check_settings(cls, corpus: Corpus, config: SamplerConfig) -> None:
        if isinstance(corpus.data, Mix):
            raise UsageError("The grouped sampler does not mix by weight. Name the sources alone.")
        if not config.shuffle:
            raise UsageError("The grouped sampler always shuffles. Leave out --no-shuffle.")
        super().check_settings(corpus, config)

    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        rows = np.flatnonzero(self.eligible).astype(np.int32)
        twister = make_torch_twister(self.config.seed + number)
        rows = self._sort_stretches(rows[draw_torch_permutation(len(rows), twister)])
        return cut_into_pieces(self._batch_for_ranks(rows))

    @property
    def method(self) -> Method:
        note = "Trainer draws this order from torch's global generator, which the model also uses."
        return Method("simulation", note)

    def describe(self) -> list[str]:
        return [f"sorted by length in stretches of {self._stretch_rows:,} rows"]

    @property
    def _stretch_rows(self) -> int:
        update_rows = (self.config.batch_size or 1) * self.config.gradient_accumulation_steps
        updates = int(np.count_nonzero(self.eligible)) // (update_rows * _FEWEST_STRETCHES)
        return update_rows * min(max(updates, 1), _MOST_UPDATES_SORTED)

    def _sort_stretches(self, rows: RowNumbers) -> RowNumbers:
        """Sort each stretch from long to short, and then swap the very longest row to the front."""
        size = self._stretch_rows
        for start in range(0, len(rows), size):
            stretch = rows[start : start + size]
            stretch[:] = stretch[np.argsort(-self.pool.seconds[stretch], kind="stable")]
        longest = size * int(np.argmax(self.pool.seconds[rows[::size]]))
        rows[[0, longest]] = rows[[longest, 0]]
        return rows

    def _batch_for_ranks(self, rows: RowNumbers) -> Epoch:
        """Give batches to the ranks in turn. The first rows fill up the last step of several."""
        size, ranks = self.config.batch_size or 1, self.config.world_size
        step_rows = size * ranks
        if self.config.drop_last:
            rows = rows[: len(rows) - len(rows) % step_rows]
        elif ranks > 1:
            rows = np.resize(rows, -(-len(rows) // step_rows) * step_rows)
        bounds = np.append(np.arange(0, len(rows), size, dtype=np.int64), len(rows))
        return assign_in_turn(rows, bounds, ranks)
