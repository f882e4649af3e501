"""A torch `DataLoader` over a planned run, for plain and tarred data."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from msgspec.structs import replace
from torch.utils.data import DataLoader, Dataset

from asrdata.audio.decoders.flac import compile_flac_decoder
from asrdata.audio.headers import read_info
from asrdata.audio.location import read_into_memory
from asrdata.data.clips import Clip, inspect_audio
from asrdata.data.formats.cuts import make_original_cut
from asrdata.data.lhotse_objects import to_object
from asrdata.data.prefetching import prefetch_audio
from asrdata.data.table import Table
from asrdata.data.tokenizers import Tokenizer
from asrdata.errors import UsageError
from asrdata.frontend.backends.kernel import kernel_for
from asrdata.frontend.backends.simd import noise
from asrdata.frontend.featurizer import Featurizer
from asrdata.sampling.epoch import RowNumbers
from asrdata.training.augment import Preparation, blame_row
from asrdata.training.batch import Batch, make_batch
from asrdata.training.cutsets import read_tars_by_offset
from asrdata.training.lightning import Place, find_training_pass
from asrdata.training.positions import Position
from asrdata.training.ranks import SplitByRank


@dataclass(frozen=True)
class BatchRequest:
    """What a worker is asked to load."""

    epoch: int
    rows: RowNumbers
    window: RowNumbers  # these rows and those of the worker's next batches nearby, in reading order


@dataclass
class BatchReader(Dataset[Batch]):
    """Loads the batches that are requested of it, holding one window of rows at a time."""

    table: Table
    tokenizer: Tokenizer
    labels: tuple[str, ...] | None
    preparation: Preparation
    featurizer: Featurizer | None  # None also when DALI makes the features, in the main process
    held: dict[int, Clip] = field(default_factory=dict, repr=False)

    def __getitem__(self, request: BatchRequest) -> Batch:
        rows = request.rows.tolist()
        if not all(row in self.held for row in rows):
            self.held.clear()  # first, so that two windows are never in memory together
            self.held.update(self._read_in_sequence(request.window))
        return self._make_batch(request.epoch, rows, [self.held[row] for row in rows])

    def compile_kernels(self) -> None:
        """Load or compile machine code, which workers that are forked afterwards inherit."""
        if self.featurizer and (kernel := kernel_for(self.featurizer.config)):
            kernel.compile()
        if self.preparation.adds_white_noise:
            noise.load_machine_code()
        compile_flac_decoder()

    def _read_in_sequence(self, rows: RowNumbers) -> dict[int, Clip]:
        """Tar members are kept as they are encoded, so a window takes no more memory than disk."""
        read_header = functools.cache(read_info)
        read_member = functools.cache(read_into_memory)
        clips = {}
        utterances = self.table.fetch_utterances(rows)
        prefetch_audio(utterances, "whole")
        for row, utterance in zip(rows.tolist(), utterances, strict=True):
            with blame_row(utterance):
                clip = inspect_audio(utterance, read_header)
                clips[row] = replace(
                    clip, files=[read_member(f) if f.member else f for f in clip.files]
                )
        return clips

    def _make_batch(self, epoch: int, rows: list[int], clips: list[Clip]) -> Batch:
        audio, lengths = self.preparation.load_audio(clips, epoch, rows)
        cuts = []
        for clip in clips:
            with blame_row(clip.utterance):
                cuts.append(read_tars_by_offset(to_object(make_original_cut(clip))))
        tokens = self.tokenizer.split_utterances([clip.utterance for clip in clips])
        batch = make_batch(audio, lengths, tokens, cuts)
        if self.featurizer is None:
            return batch
        return self.preparation.add_features(batch, epoch, rows, self.featurizer)


class RequestSampler(SplitByRank):
    """Requests the rest of the current pass. It holds all that stays in the main process."""

    def __init__(self, position: Position, workers: int, dali: Callable[..., Any] | None) -> None:
        self._position = position
        self.dali = dali
        self.is_resuming = False  # The next pass starts at the position's step, and not at 0.
        self.has_chosen_epoch = False  # The user has chosen the epoch of the next pass.
        self._workers = max(workers, 1)

    def __len__(self) -> int:
        self._position.update_ranks()
        return self._position.steps

    def __iter__(self) -> Iterator[BatchRequest]:
        share = self._position.share
        steps = np.arange(self._position.step, self._position.stop)
        windows: dict[int, RowNumbers] = {}  # by worker
        for index, step in enumerate(steps.tolist()):
            # A DataLoader asks its workers in turn, so a worker's steps are evenly spaced.
            worker = index % self._workers
            if index == worker or share.windows[step] != share.windows[step - self._workers]:
                end = step
                while end <= steps[-1] and share.windows[end] == share.windows[step]:
                    end += self._workers
                together = share.batches.select(np.arange(step, end, self._workers))
                windows[worker] = np.unique(together.rows)
            yield BatchRequest(share.epoch, share.batches.batch(step), windows[worker])

    def set_epoch(self, epoch: int) -> None:
        """Take a trainer's word that an epoch begins."""
        position = self._position
        if position.follows_trainer:
            position.set_epoch(epoch)
            return
        if self.is_resuming or self.has_chosen_epoch:
            # A trainer that knows nothing of that, such as Fabric, counts from 0: count on for it.
            position.epoch_lead = max(0, position.epoch - epoch)
        if not self.has_chosen_epoch:
            self.start_epoch(epoch + position.epoch_lead)

    def start_epoch(self, epoch: int) -> None:
        self._position.set_epoch(epoch)
        if not self.is_resuming:
            self._position.step = 0


class PlannedLoader(DataLoader[Batch]):
    """The torch DataLoader of `Batch` that `make_dataloader` returns. Do not make one directly.

    It counts the batches that it has handed out, so its state is exact whatever was prefetched. A
    pass that runs to its end moves on to the next epoch, unless you or your trainer set one.

    Parameters
    ----------
    dataset : BatchReader
        Loads the batches.
    **settings
        The arguments of torch's `DataLoader`.

    Examples
    --------
    >>> loader = asrdata.make_dataloader({"manifest_filepath": "train.json", "batch_size": 8})
    >>> loader.set_epoch(3)
    >>> first = next(iter(loader))
    >>> loader.load_state_dict(loader.state_dict())
    >>> len(loader) - sum(1 for batch in loader)
    1
    """

    def __init__(self, dataset: BatchReader, **settings: Any) -> None:
        super().__init__(dataset, **settings)
        if not isinstance(self.sampler, RequestSampler):
            raise UsageError(
                "The loader's sampler has been replaced, as Lightning's overfit_batches does. "
                "To overfit, set shuffle: false and limit_train_batches instead."
            )

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The character for each token id, or None if there is a tokenizer."""
        return self._reader.labels

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        requests = self._requests
        position = requests._position
        position.update_ranks()
        training = find_training_pass()
        place = position.find_trainer_place(training, has_loaded_state=requests.is_resuming)
        position.follow_trainer(place)
        requests.is_resuming = requests.is_resuming or place is not None
        return self._hand_out_batches(place, counts_epochs=training is None)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass, whatever a trainer tells the loader's sampler.

        Parameters
        ----------
        epoch : int
            The epoch, counted from 0.
        """
        self._requests.has_chosen_epoch = True
        self._requests.start_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch handed out, as plain values for any rank."""
        return self._requests._position.save_state()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass give the rest of a saved epoch.

        Parameters
        ----------
        state_dict : dict
            What `state_dict` gave on any rank. A state of other rows or settings is refused.
        """
        self._requests._position.load_state(state_dict)
        self._requests.is_resuming = True

    def _hand_out_batches(self, place: Place | None, *, counts_epochs: bool) -> Iterator[Batch]:
        """Make a pass. In a trainer, which counts the epochs, a second pass repeats the first."""
        requests = self._requests
        position = requests._position
        # A hook may have looked at a batch since the trainer asked for this pass.
        position.follow_trainer(place)
        if not (requests.is_resuming or place):
            is_finished = position.step >= position.steps
            requests.start_epoch(position.epoch + (is_finished and counts_epochs))
        requests.is_resuming = requests.has_chosen_epoch = False
        if position.step >= position.stop:
            return
        share = position.share
        if self.num_workers:  # Each epoch has new ones.
            self._reader.compile_kernels()
        try:
            for batch in super().__iter__():
                if requests.dali:
                    rows = share.batches.batch(position.step).tolist()
                    preparation = self._reader.preparation
                    batch = preparation.add_features(batch, share.epoch, rows, requests.dali)
                position.step += 1
                yield batch
        finally:
            self._reader.held.clear()

    @property
    def _requests(self) -> RequestSampler:
        return cast(RequestSampler, self.sampler)

    @property
    def _reader(self) -> BatchReader:
        return cast(BatchReader, self.dataset)


def keep_batch(batch: Any) -> Any:
    """Stand in for the `DataLoader`'s collation, which the reader has already done."""
    return batch
