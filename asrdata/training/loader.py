"""A torch `DataLoader` over a planned run, for plain and tarred data."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch.utils.data import DataLoader, IterableDataset

from asrdata.audio.headers import read_info
from asrdata.audio.location import in_memory
from asrdata.batching.epoch import Epoch, Integers, Rows
from asrdata.errors import RowError
from asrdata.frontend.featurizer import Featurizer
from asrdata.manifests.clips import Clip, inspect
from asrdata.manifests.lhotse_objects import to_object
from asrdata.manifests.row_store import RowStore
from asrdata.manifests.to_cuts import unadapted_cut
from asrdata.manifests.tokenizers import Tokenizer
from asrdata.training.batch import Batch, collate
from asrdata.training.cutsets import reading_tars_by_offset
from asrdata.training.positions import Position
from asrdata.training.preparation import Preparation

# From an epoch's number to its batches, and to the window of the shards that each lies in.
Schedule = Callable[[int], tuple[Epoch, Integers]]


@dataclass
class Batches(IterableDataset[Batch]):
    """One rank's batches of one epoch, from `first_step` on."""

    rows: RowStore
    tokenizer: Tokenizer
    preparation: Preparation
    featurizer: Featurizer | None  # None also when DALI makes the features, in the main process
    steps: list[tuple[int, Rows]]  # window, rows
    epoch: int = 0
    first_step: int = 0

    def __iter__(self) -> Iterator[Batch]:
        # A DataLoader asks its workers in turn, so together they give the steps in order.
        worker = torch.utils.data.get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        for _, group in groupby(self.steps[self.first_step + number :: workers], lambda s: s[0]):
            batches = [rows for _, rows in group]
            clips = self._read_in_sequence(np.unique(np.concatenate(batches)))
            for rows in batches:
                yield self._batch(rows.tolist(), [clips[row] for row in rows.tolist()])

    def _read_in_sequence(self, rows: Rows) -> dict[int, Clip]:
        """Tar members are kept as they are encoded, so a window takes no more memory than disk."""
        info_of, fetched = functools.cache(read_info), functools.cache(in_memory)
        clips = {}
        for row, utterance in zip(rows.tolist(), self.rows.utterances(rows), strict=True):
            try:
                clip = inspect(utterance, info_of)
                clips[row] = replace(
                    clip, files=[fetched(f) if f.member else f for f in clip.files]
                )
            except RowError as error:
                raise utterance.error(error) from error
        return clips

    def _batch(self, rows: list[int], clips: list[Clip]) -> Batch:
        audio, cuts = [], []
        for row, clip in zip(rows, clips, strict=True):
            try:
                audio.append(self.preparation.audio(clip, self.epoch, row))
                cuts.append(reading_tars_by_offset(to_object(unadapted_cut(clip))))
            except RowError as error:
                raise clip.utterance.error(error) from error
        tokens = self.tokenizer.split([clip.utterance.text or "" for clip in clips])
        batch = collate(audio, tokens, cuts, None)
        if self.featurizer is None:
            return batch
        return self.preparation.with_features(batch, self.epoch, rows, self.featurizer)


class PlannedLoader(DataLoader[Batch]):
    """Counts the batches that it has handed out, so its state is exact whatever was prefetched.

    A pass that runs to its end moves on to the next epoch, unless you call `set_epoch` yourself.
    """

    labels: tuple[str, ...] | None  # the character for each token id; None with a tokenizer

    def __init__(
        self,
        batches: Batches,
        schedule: Schedule,
        position: Position,
        rank: int,
        dali: Callable[..., Any] | None,
        **settings: Any,
    ) -> None:
        super().__init__(batches, batch_size=None, collate_fn=_unchanged, **settings)
        self._batches, self._schedule, self._position = batches, schedule, position
        self._rank, self._dali = rank, dali
        self._planned_epoch: int | None = None
        self._resuming = False

    def __len__(self) -> int:
        if self._planned_epoch != self._position.epoch:
            epoch, windows = self._schedule(self._position.epoch)
            own = np.flatnonzero(epoch.ranks == self._rank).tolist()
            self._batches.steps = [(int(windows[index]), epoch.batch(index)) for index in own]
            self._planned_epoch = self._position.epoch
        return len(self._batches.steps)

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        position = self._position
        if position.step == len(self) and not self._resuming:
            position.set_epoch(position.epoch + 1)
        position.step = position.step if self._resuming else 0
        self._resuming = False
        if position.step < len(self):
            batches = self._batches
            batches.epoch, batches.first_step = position.epoch, position.step
            for batch in super().__iter__():
                if self._dali:
                    rows = batches.steps[position.step][1].tolist()
                    batch = batches.preparation.with_features(
                        batch, position.epoch, rows, self._dali
                    )
                position.step += 1
                yield batch

    def set_epoch(self, epoch: int) -> None:
        self._position.set_epoch(epoch)
        if not self._resuming:
            self._position.step = 0

    def state_dict(self) -> dict[str, Any]:
        return self._position.state(None, len(self))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next pass gives the rest of the saved epoch."""
        self._position.load(state_dict)
        self._resuming = True


def _unchanged(batch: Any) -> Any:
    return batch
