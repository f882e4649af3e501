"""A torch `DataLoader` over a `DistributedSampler`: batches with a fixed number of rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from asrdata.runtime.jit import compiled
from asrdata.sampling.epoch import (
    PIECE_ROWS,
    Epoch,
    RowNumbers,
    assign_in_turn,
    cut_into_pieces,
    interleave_ranks,
    make_bounds,
)
from asrdata.sampling.schedule import Method
from asrdata.sampling.schedules.streamed import StreamedSchedule
from asrdata.sampling.twister import Twister, draw_word, make_torch_twister

_MOST_SHUFFLED_ROWS = 16 * PIECE_ROWS  # of an endless blend, which is shuffled in stretches


class FixedSchedule(StreamedSchedule):
    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        twister = make_torch_twister(self.config.seed + number)
        first_step = 0
        for rows in self._read_stretches():
            if self.config.shuffle:
                rows = rows[draw_torch_permutation(len(rows), twister)]
            stretch = self._batch_for_ranks(rows)
            yield from cut_into_pieces(replace(stretch, steps=stretch.steps + first_step))
            first_step += len(stretch) // self.config.world_size

    @property
    def method(self) -> Method:
        if self.config.nemo is None and self.datasets.is_blend:
            note = "The real order cannot be known: the fixed sampler does not mix by weight."
            return Method("simulation", note)
        note = "The very batches of a DataLoader over torch's DistributedSampler."
        if self.config.nemo is None and self.config.shuffle:
            note += " For Hugging Face's Trainer, which shuffles otherwise, they are only examples."
        return Method("replay", note)

    def advise_on_sorted_rows(self) -> str | None:
        if self.config.shuffle and self.reads_shards:
            return "write the shards again from it, since NeMo shuffles only their order"
        return super().advise_on_sorted_rows()

    def _read_stretches(self) -> Iterator[RowNumbers]:
        """Read the rows that are shuffled together: all of them, unless the sources never end."""
        if not self.is_endless:
            yield np.flatnonzero(self.eligible).astype(np.int32)
            return
        step_rows = self.config.world_size * (self.config.batch_size or 1)
        size = step_rows * max(1, min(self.steps or 1, _MOST_SHUFFLED_ROWS // step_rows))
        waiting = np.zeros(0, np.int32)
        for rows, _ in self.read_rows(self.config.seed, min(size, PIECE_ROWS)):
            waiting = np.concatenate([waiting, rows])
            while len(waiting) >= size:
                yield waiting[:size]
                waiting = waiting[size:]

    def _batch_for_ranks(self, rows: RowNumbers) -> Epoch:
        """Deal out the rows, repeating the first ones until all ranks have equally many."""
        config = self.config
        ranks = config.world_size
        rows = np.resize(rows, -(-len(rows) // ranks) * ranks)
        size = config.batch_size or 1
        return interleave_ranks(
            [cut_by_size(rows[rank::ranks], size, config.drop_last) for rank in range(ranks)]
        )


def cut_by_size(rows: RowNumbers, size: int, drop_last: bool) -> Epoch:
    """Cut one rank's rows into batches of `size`, and a last one with the rest."""
    whole, rest = divmod(len(rows), size)
    sizes = np.full(whole, min(size, len(rows)))
    if rest and not drop_last:
        sizes = np.append(sizes, rest)
    return assign_in_turn(rows, make_bounds(sizes))


@compiled
def draw_torch_permutation(count: int, twister: Twister) -> RowNumbers:
    order = np.arange(count).astype(np.int32)
    for here in range(count - 1):
        there = here + draw_word(twister) % (count - here)
        order[here], order[there] = order[there], order[here]
    return order
