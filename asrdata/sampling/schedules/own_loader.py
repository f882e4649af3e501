"""The loader of `make_dataloader`, which changes the speed of rows after they are sampled."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from asrdata.config.augmentation import Gain, Speed, Transform, make_row_generator
from asrdata.errors import UsageError
from asrdata.sampling.epoch import Epoch, Integers
from asrdata.sampling.pool import Pool
from asrdata.sampling.schedule import LoaderSchedule, Method, Schedule
from asrdata.sampling.schedules.sequential import ShardReading
from asrdata.sampling.shapes import LoadedBatches


@dataclass(frozen=True)
class Loading:
    """What the loader does that shows in its batches' order or shapes."""

    sample_rate: int
    transforms: tuple[Transform, ...] = ()
    trims_silence: bool = False
    drops_characters: bool = False  # Some are not among the labels, and get no token.
    shard_reading: ShardReading | None = None  # set if tarred shards are read in sequence

    @property
    def min_speed(self) -> float | None:
        """The slowest speed that a row may be given, which batches have to be planned for."""
        speeds = [transform for transform in self.transforms if isinstance(transform, Speed)]
        return min(1.0, 1 / speeds[0].max_speed_rate) if speeds else None


class OwnLoaderSchedule(LoaderSchedule):
    def __init__(self, sampler: Schedule, loading: Loading) -> None:
        super().__init__(sampler)
        self._loading = loading
        # Only the transforms up to the change of speed have a say in a row's length.
        kinds = [type(transform) for transform in loading.transforms]
        self._transforms_through_speed = (
            loading.transforms[: kinds.index(Speed) + 1] if Speed in kinds else ()
        )
        # Noise uses up random numbers by the audio, so the speed drawn after it cannot be known.
        self._knows_speeds = all(
            isinstance(one, Gain | Speed) for one in self._transforms_through_speed
        )
        if self.config.drop_last and next(self.pieces(0), None) is None:
            raise UsageError("drop_last leaves no batch. Use a smaller batch_size or fewer ranks.")

    @property
    def method(self) -> Method:
        if self._loading.trims_silence:
            doubt = "trim_silence shortens them by what their audio holds"
        elif not self._knows_speeds:
            doubt = "each is taken at its slowest, because `augmentor` has noise before speed"
        elif self._loading.drops_characters:
            doubt = "tokens are counted with the characters that are not in `labels`"
        else:
            note = "The very batches of this loader, at the durations that its rows state."
            return Method("replay", note)
        return Method("simulation", f"The rows are this loader's, but not their lengths: {doubt}.")

    def load(self, piece: Epoch, number: int) -> LoadedBatches:
        if not self._knows_speeds:
            return super().load(piece, number)
        # `min_speed` only leaves room in the batches. The rows have the speeds that are drawn.
        config = replace(self.config, min_speed=None)
        if not self._transforms_through_speed:
            return LoadedBatches(piece, self.pool, config)
        rate = self._loading.sample_rate
        samples = np.floor(self.pool.seconds[piece.rows] * rate + 0.5)
        factors = np.array([self._draw_length_factor(number, row) for row in piece.rows.tolist()])
        seconds = np.maximum(1, np.floor(samples * factors)) / rate
        as_loaded = Pool(
            seconds, self.pool.tokens[piece.rows], seconds, self.pool.supervisions[piece.rows]
        )
        in_order = replace(piece, rows=np.arange(len(seconds), dtype=np.int32))
        return LoadedBatches(in_order, as_loaded, config)

    def epoch_with_windows(self, number: int) -> tuple[Epoch, Integers]:
        return self.sampler.epoch_with_windows(number)

    def as_first_released(self) -> Schedule:
        released = copy.copy(self)
        released.sampler = self.sampler.as_first_released()
        return released

    def _draw_length_factor(self, number: int, row: int) -> float:
        """Draw the random numbers that the loader draws for this row, up to its speed."""
        generator = make_row_generator(self.config.seed, number, row)
        factor = 1.0
        for transform in self._transforms_through_speed:
            if not transform.draw_is_applied(generator):
                continue
            if isinstance(transform, Gain):
                transform.draw_decibels(generator)
            elif isinstance(transform, Speed):
                factor = transform.draw_length_factor(generator)
        return factor
