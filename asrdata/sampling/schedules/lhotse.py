"""What Lhotse's two dynamic samplers share, whether we replay them or record the real ones."""

import functools
import importlib.metadata
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from asrdata.data.sources import Corpus
from asrdata.limits import check_limit
from asrdata.runtime.jit import compiled
from asrdata.sampling.epoch import (
    PIECE_ROWS,
    Epoch,
    Integers,
    RowNumbers,
    assign_in_turn,
    join_pieces,
    make_bounds,
)
from asrdata.sampling.schedule import Method
from asrdata.sampling.schedules.streamed import Chunks, StreamedSchedule, reads_for_ever
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.supply import Supply

TESTED_LHOTSE_VERSIONS = ("1.33.0",)
_FEWEST_ROWS_AT_ONCE = 4096

Batches = Iterator[tuple[RowNumbers, Integers]]  # some batches' rows, and their bounds in those


class LhotseSchedule(StreamedSchedule):
    """The replay gives the same batches in the same order, and tests hold it to the real samplers.

    The real ones are recorded instead if the user asks for it, or if the installed Lhotse samples
    a small probe differently.
    """

    holds_whole_epoch = False

    def __init__(self, supply: Supply, config: SamplerConfig) -> None:
        super().__init__(supply, config)
        self.is_recorded = config.engine == "lhotse" or not self._can_trust_replay()

    @classmethod
    def check_settings(cls, corpus: Corpus, config: SamplerConfig) -> None:
        super().check_settings(corpus, config)
        if reads_for_ever(corpus, config):
            for name in "buffer_size", "bins_estimate_rows":
                subject = f"For a blend or a tarred set, {name}"
                check_limit("a buffer of an endless source", getattr(config, name), subject)

    @abstractmethod
    def replay_batches(self, chunks: Chunks, config: SamplerConfig, number: int) -> Batches:
        """Batch the arriving rows as the real sampler does, before it shares them among ranks."""

    @abstractmethod
    def make_real_sampler(self, cuts: Any, config: SamplerConfig, **shared: Any) -> Any:
        """Make Lhotse's own sampler, with the keywords that both kinds take in `shared`."""

    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        return self.run_sampler(self.config, number)

    def run_sampler(
        self, config: SamplerConfig, number: int, *, samplers: int = 1, shuffle_shards: bool = False
    ) -> Iterator[Epoch]:
        """Run one sampler for all of `config`'s ranks. NeMo's loader runs `samplers` at once."""
        rows_at_once = self._choose_rows_at_once(samplers)

        def read_rows() -> Chunks:
            shuffler = np.random.default_rng([abs(config.seed), number]) if shuffle_shards else None
            return self.read_rows(config.seed, rows_at_once, shuffler)

        if self.is_recorded:
            from asrdata.sampling.recording import record_batches

            return record_batches(self, read_rows, config, number)
        return split_across_ranks(self.replay_batches(read_rows(), config, number), config)

    @property
    def method(self) -> Method:
        lhotse = f"Lhotse {find_lhotse_version()}"
        if self.config.engine == "lhotse":
            return Method("recording", f"Recorded from {lhotse}, as asked.")
        if self.is_recorded:
            reason = "because it samples differently from our replay"
            return Method("recording", f"Recorded from {lhotse}, {reason}.")
        probed = "" if is_lhotse_tested() else ", verified on a probe"
        return Method("replay", f"The very batches of {lhotse}{probed}.")

    def describe(self) -> list[str]:
        return [f"buffer {self.config.buffer_size:,}"]

    def advise_on_sorted_rows(self) -> str | None:
        rows = int(np.count_nonzero(self.kept))
        if self.config.shuffle and rows > self.config.buffer_size:
            return f"raise --buffer-size to {rows:,}"
        return super().advise_on_sorted_rows()

    def _choose_rows_at_once(self, samplers: int) -> int:
        """Share the memory of a piece among the samplers, and read no more than an epoch needs."""
        config = self.config
        rows = PIECE_ROWS // samplers
        if self.steps:
            needed = 1.2 * self.steps * config.world_size * self.rows_per_batch
            rows = int(min(rows, needed + config.buffer_size))
        # The rows in the buffer are handled again with each chunk.
        return max(rows, min(config.buffer_size, len(self.pool)) // 2, _FEWEST_ROWS_AT_ONCE)

    def _can_trust_replay(self) -> bool:
        if is_lhotse_tested():
            return True
        from asrdata.sampling.recording import replay_matches_probe

        return replay_matches_probe(type(self), self.config)


def split_across_ranks(batches: Batches, config: SamplerConfig) -> Iterator[Epoch]:
    """Share out a sampler's batches as Lhotse does, so that every rank has equally many.

    If too few are left for the last step, they are dropped; or else joined, topped up with
    duplicates to a row for each rank, and split evenly.
    """
    ranks = config.world_size
    step = 0
    waiting = join_pieces([])
    for rows, bounds in batches:
        waiting = join_pieces([waiting, assign_in_turn(rows, bounds)])
        steps = len(waiting) // ranks
        whole, waiting = waiting.slice(0, steps * ranks), waiting.slice(steps * ranks)
        yield assign_in_turn(whole.rows, whole.bounds, ranks, step)
        step += steps
    if config.drop_last or not len(waiting):
        return
    rest = waiting.rows
    while len(rest) < ranks:
        rest = np.concatenate([rest, rest[: ranks - len(rest)]])
    sizes = [len(part) for part in np.array_split(rest, ranks)]
    yield assign_in_turn(rest, make_bounds(sizes), ranks, step)


@compiled
def is_batch_full(size: int, costliest: float, budget: float, limit: int) -> bool:
    # Lhotse asks only after adding a row, which is why a padded batch can exceed the budget.
    return size >= limit or (size + 1) * costliest > budget


@functools.cache
def find_lhotse_version() -> str:
    return importlib.metadata.version("lhotse")


def is_lhotse_tested() -> bool:
    return find_lhotse_version() in TESTED_LHOTSE_VERSIONS
