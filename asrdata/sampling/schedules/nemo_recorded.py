"""The batches of NeMo's real loader, for the settings that we do not model."""

import importlib.metadata
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from asrdata.config.datasets import list_datasets
from asrdata.config.nemo.keys import UNRECORDED_KEYS
from asrdata.config.nemo.loader_settings import NemoLoader
from asrdata.data.table import Table
from asrdata.errors import Notice, UsageError
from asrdata.runtime import progress
from asrdata.sampling.epoch import Epoch, cut_into_pieces
from asrdata.sampling.nemo_engine.isolation import isolate_nemo, require_nemo
from asrdata.sampling.nemo_engine.sections import make_section
from asrdata.sampling.nemo_engine.tracing import RecordedEpoch
from asrdata.sampling.pool import Pool
from asrdata.sampling.schedule import BucketBound, LoaderSchedule, Method, Schedule
from asrdata.sampling.shapes import LoadedBatches


@dataclass(frozen=True)
class _Recording:
    settings: Any  # all that it depends on, besides its table and its length
    steps: int | None
    epochs: list[RecordedEpoch]


# A run's schedule is made several times over, with other lengths, and recording is slow.
_RECORDINGS: "weakref.WeakKeyDictionary[Table, list[_Recording]]" = weakref.WeakKeyDictionary()


class RecordedNemoSchedule(LoaderSchedule):
    """`model` gives the buckets, the advice, and the length of an epoch that has no end."""

    def __init__(self, model: Schedule, loader: NemoLoader) -> None:
        require_nemo()
        if refused := [key for key in ("hf_data_cfg", "use_dali") if key in loader.unmodelled]:
            raise UsageError(f"--engine nemo cannot trace the batches of {refused[0]} to rows.")
        if any(dataset.is_parquet_entry for dataset in list_datasets(model.supply.corpus.data)):
            raise UsageError("--engine nemo cannot trace the batches of type: parquet to rows.")
        super().__init__(model)
        self._loader = loader
        # NeMo may keep rows that the model does not.
        self.kept = model.kept.copy()
        self.eligible = model.eligible.copy()
        self.buckets = np.maximum(model.buckets, 0)
        self._epochs: dict[int, RecordedEpoch] = {}

    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        return cut_into_pieces(self._get_epoch(number).batches)

    def load(self, piece: Epoch, number: int) -> LoadedBatches:
        recorded = self._get_epoch(number)
        whole, ranks = recorded.batches, self.config.world_size
        batches = np.searchsorted(
            whole.steps * ranks + whole.ranks, piece.steps * ranks + piece.ranks
        )
        places = replace(whole, rows=np.arange(len(whole.rows), dtype=np.int32)).select(batches)
        ones = np.ones(len(whole.rows), np.int32)
        as_loaded = Pool(recorded.seconds, recorded.tokens, recorded.seconds, ones)
        return LoadedBatches(places, as_loaded, self.config)

    @property
    def method(self) -> Method:
        note = f"Recorded from the loader of NeMo {importlib.metadata.version('nemo_toolkit')}"
        if self._loader.use_lhotse and any(source.shards for source in self.supply.corpus):
            note += ", with each tar's rows in the order of its manifest"
        unmodelled = {key for own in self._loader.sampler_loaders for key in own.unmodelled}
        counted_prompt = getattr(self.supply.options.tokenizer, "prompt_format", None)
        if any(own.prompt_format != counted_prompt for own in self._loader.sampler_loaders):
            unmodelled.add("prompt_format")
        if missed := ", ".join(sorted(unmodelled.intersection(UNRECORDED_KEYS))):
            return Method("simulation", f"{note}, but without {missed}.")
        note += ". Where seeds or threads make its runs differ, this is one of them."
        return Method("recording", note)

    def list_warnings(self) -> Iterator[Notice]:
        for warning in super().list_warnings():
            key = warning.code.removeprefix("unmodelled_")
            is_settled = key != warning.code and key not in UNRECORDED_KEYS
            if not is_settled and warning.code not in ("nemo_changes_rows", "nemo_refuses"):
                yield warning

    def find_bounds(self) -> tuple[BucketBound, ...]:
        return ()  # They would hold only for what is modelled.

    def advise_on_missed_rows(self) -> str | None:
        if "is_code_switched" in self._loader.unmodelled:
            return None  # An example is traced only to the first of its rows.
        return super().advise_on_missed_rows()

    def _get_epoch(self, number: int) -> RecordedEpoch:
        if number not in self._epochs:
            recording = self._find_recording(number)
            for epoch in recording.epochs:
                self.kept[epoch.batches.rows] = self.eligible[epoch.batches.rows] = True
            self._epochs[number] = recording.epochs[number]
            if recording.steps == self.steps:
                self._epochs = dict(enumerate(recording.epochs)) | self._epochs
        return self._epochs[number]

    def _find_recording(self, number: int) -> _Recording:
        supply, steps = self.supply, self.steps
        settings = replace(self.config, epochs=1, steps=None), supply.options, supply.removed
        recordings = _RECORDINGS.setdefault(supply.table, [])
        for recording in recordings:
            is_longer = recording.steps is None or (steps is not None and recording.steps >= steps)
            # An endless stream may go on from where the last epoch has stopped.
            starts_alike = number == 0 or not self.is_endless or recording.steps == steps
            has_epoch = number < len(recording.epochs)
            if recording.settings == settings and has_epoch and is_longer and starts_alike:
                return recording
        # The diagnostics compare the first two epochs, even in a run of one.
        epochs = self._record(max(self.config.epochs, number + 1, 2))
        recordings.append(_Recording(settings, steps, epochs))
        return recordings[-1]

    def _record(self, epoch_count: int) -> list[RecordedEpoch]:
        from asrdata.sampling.nemo_engine.classic_loader import ClassicRecorder
        from asrdata.sampling.nemo_engine.lhotse_loader import LhotseRecorder

        world_size = self.config.world_size
        section = make_section(self.supply, self.config, self._loader)
        recorder_class = LhotseRecorder if self._loader.use_lhotse else ClassicRecorder
        recorder = recorder_class(self.supply, self._loader, section)
        by_epoch: list[list[RecordedEpoch]] = [[] for _ in range(epoch_count)]
        with (
            progress.task("Recording NeMo's loader", world_size * epoch_count, "epochs") as advance,
            isolate_nemo(allow_pipes=self.supply.options.allow_pipes),
            recorder.trace(),
        ):
            for rank in range(world_size):
                start_epoch = recorder.open_rank(rank, world_size)
                for number, ranks in enumerate(by_epoch):
                    ranks.append(
                        RecordedEpoch.of_rank(start_epoch(number), self.steps, len(self.pool))
                    )
                    advance(1)
        return list(map(RecordedEpoch.of_ranks, by_epoch))
