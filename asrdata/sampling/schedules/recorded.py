"""Any live sampler, from the batches that it was seen to give."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from asrdata.errors import Notice, counted
from asrdata.sampling.bins import Bins
from asrdata.sampling.epoch import Epoch, Integers, cut_into_pieces
from asrdata.sampling.pool import Pool
from asrdata.sampling.schedule import Method, Schedule
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.shapes import LoadedBatches
from asrdata.sampling.supply import Supply

_COMPARED_BATCHES = 256


@dataclass(frozen=True)
class Recording:
    """The first epochs of all ranks, each both as it was sampled and as it left the sampler."""

    sampled: list[Epoch]  # rows of the table
    loaded: list[Epoch]  # the same batches after any maps, in rows of `loaded_pool`
    loaded_pool: Pool  # the table's rows, and then every other form that a cut was given
    steps: int | None  # where an epoch was cut off
    is_endless: bool
    knows_all_rows: bool  # The table is what the sampler reads, and not just what it was seen to.
    yields_tuples: bool


class RecordedSchedule(Schedule):
    """Gives the epochs of a recording, and no others.

    `config` has the settings that are nearest to the sampler's. `loading` says what the dataset
    does to a batch that has left the sampler.
    """

    def __init__(
        self,
        supply: Supply,
        config: SamplerConfig,
        recording: Recording,
        *,
        loading: SamplerConfig,
        name: str,
        reason: str,
    ) -> None:
        super().__init__(supply, config)
        self._recording, self._loading = recording, loading
        self._name, self._reason = name, reason
        self.is_endless = recording.is_endless
        self.bins = Bins(config.bins or ())
        self.buckets = np.searchsorted(self.bins.seconds, self.pool.seconds)

    @property
    def method(self) -> Method:
        note = f"Recorded from a copy of this {self._name}, because {self._reason}."
        note += " Whatever it draws without a seed will differ in training."
        if self._recording.yields_tuples:
            note += " Each batch is the first CutSet of its tuple."
        return Method("recording", note)

    @property
    def steps(self) -> int | None:
        return self._recording.steps

    @property
    def changes_cuts(self) -> bool:
        """Whether some batch holds other cuts than its rows."""
        pairs = zip(self._recording.sampled, self._recording.loaded, strict=True)
        return not all(np.array_equal(np.sort(a.rows), np.sort(b.rows)) for a, b in pairs)

    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        sampled, loaded = self._recording.sampled[number], self._recording.loaded[number]
        return cut_into_pieces(sampled.select(np.flatnonzero(sampled.sizes * loaded.sizes)))

    def load(self, piece: Epoch, number: int) -> LoadedBatches:
        loaded = self._recording.loaded[number]
        batches = np.searchsorted(self._number_batches(loaded), self._number_batches(piece))
        return LoadedBatches(loaded.select(batches), self._recording.loaded_pool, self._loading)

    def describe(self) -> list[str]:
        return [f"in place of the recorded {self._name}"]

    def list_warnings(self) -> Iterator[Notice]:
        if self.is_endless and not self.config.steps:
            yield Notice(
                "endless_sources",
                f"This sampler never ends, so an epoch here is {counted(self.steps or 0, 'step')}. "
                "Set sampler={'steps': ...} to the steps of your epochs.",
            )
        if self._has_equal_batches():
            yield Notice(
                "same_batches",
                "Several ranks or workers give the very same batches. Give the sampler its rank "
                "and world_size, or inside an IterableDatasetWrapper give each worker its own "
                "cuts, with seed='randomized' or split_for_dataloading=True.",
            )

    def advise_on_missed_rows(self) -> str | None:
        if self._recording.knows_all_rows and self.config.drop_last:
            return "drop_last=False keeps them."
        return None

    def _number_batches(self, epoch: Epoch) -> Integers:
        return epoch.steps * self.config.world_size + epoch.ranks

    def _has_equal_batches(self) -> bool:
        """Tell whether many of the first batches are the same as the one before them."""
        first = self._recording.sampled[0].slice(0, _COMPARED_BATCHES)
        equal = sum(
            np.array_equal(first.batch(n - 1), first.batch(n)) for n in range(1, len(first))
        )
        has_choice = len(self.pool) > first.sizes.max(initial=0)
        return bool(has_choice and equal >= max(len(first) // 3, 1))
