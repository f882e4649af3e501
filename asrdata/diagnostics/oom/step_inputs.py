"""From items to the batch that a step gets: with real data, noise, or only shapes."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lhotse import AudioSource, CutSet, Features, MonoCut, Recording, SupervisionSegment
from lhotse.cut import Cut
from lhotse.features.io import MemoryRawWriter
from lhotse.utils import compute_num_frames
from torch.nn.utils.rnn import pad_sequence
from torch.utils._pytree import tree_map_only

from asrdata.audio.samples import Samples, encode, to_samples
from asrdata.data.audio_paths import relocate_features
from asrdata.data.clips import inspect_audio, load_mono_samples
from asrdata.data.cut_features import load_features
from asrdata.data.formats.cuts import make_converted_cut
from asrdata.data.lhotse_objects import to_object
from asrdata.diagnostics.oom.gauges import Gauge
from asrdata.diagnostics.oom.models.training_step import Collate, Recognizer
from asrdata.diagnostics.oom.probes import Item, ProbeSettings, StoredFeatures
from asrdata.errors import AsrDataError, RowError
from asrdata.frontend import stages
from asrdata.frontend.featurizer import Featurizer
from asrdata.training.batch import Batch, collate
from asrdata.training.cutsets import read_tars_by_offset

_NO_AUDIO = np.zeros(0, np.float32)
_LOG_SILENCE = -23.025850929940457  # Lhotse pads features with log(1e-10).


class BatchMaker:
    """Makes the batches of one step, on its device: ours, the user's dataset's, or a model's."""

    def __init__(
        self, settings: ProbeSettings, gauge: Gauge, recognizer: Recognizer | None
    ) -> None:
        self._gauge, self._dataset, self._stored = gauge, settings.dataset, settings.stored
        self._collate = recognizer.collate if recognizer else None
        self._rate = (recognizer.sample_rate if recognizer else None) or settings.sample_rate
        self._featurizer = Featurizer(settings.featurizer).eval() if settings.featurizer else None
        self._supervision_fields = settings.supervision_fields
        self._has_audio = self._stored is None or self._stored.has_audio

    def make_batch(self, items: Sequence[Item]) -> Any:
        if self._dataset is not None:
            return self._move(self._dataset[CutSet([self._make_cut(item) for item in items])])
        if self._collate is not None:
            return self._make_model_batch(items, self._collate)
        if self._gauge.has_values:
            return self._make_real_batch(items)
        return self._make_fake_batch(items)

    def _make_real_batch(self, items: Sequence[Item]) -> Batch:
        audio = [self._load_audio(item) for item in items]
        cuts = [self._make_cut(item) for item in items]
        batch = collate(audio, [item.tokens for item in items], cuts, self._featurizer)
        if self._stored and not self._featurizer:
            features = [torch.tensor(_load_features(item, self._stored)) for item in items]
            batch.features = pad_sequence(features, True, _LOG_SILENCE).float()
            batch.feature_lengths = torch.tensor([len(matrix) for matrix in features])
        return batch.to(self._gauge.torch_device)

    def _make_fake_batch(self, items: Sequence[Item]) -> Batch:
        """Make a batch whose audio and features have shapes but take no memory."""
        gauge, size = self._gauge, len(items)
        cuts = [self._make_bare_cut(item, _make_recording(item, self._rate, b"")) for item in items]
        batch = collate([_NO_AUDIO] * size, [item.tokens for item in items], cuts, None)
        samples = torch.tensor([to_samples(item.seconds, self._rate) for item in items])
        batch.audio_lengths = samples if self._has_audio else torch.zeros_like(samples)
        features = None
        if self._featurizer:
            config = self._featurizer.config
            padded = samples.clamp(min=round((config.pad_audio or 0) * config.sample_rate))
            batch.feature_lengths = config.frames(padded)
            frames = config.padded_frames(int(batch.feature_lengths.max()))
            features = gauge.empty((size, frames, config.bins))
            features = stages.apply_layout_and_dtype(features, config)
        elif self._stored:
            counts = [_count_frames(item, self._stored) for item in items]
            batch.feature_lengths = torch.tensor(counts)
            features = gauge.empty((size, max(counts), self._stored.bins))
        audio = gauge.empty((size, int(batch.audio_lengths.max())))
        return replace(batch.to(gauge.torch_device), audio=audio, features=features)

    def _make_model_batch(self, items: Sequence[Item], collate_rows: Collate) -> Any:
        if self._gauge.has_values:
            audio = [self._load_audio(item) for item in items]
            return self._move(collate_rows(audio, [item.tokens for item in items]))
        # One row of the longest audio and transcript shows the shapes of all.
        audio = [self._load_audio(max(items, key=lambda item: item.seconds))]
        row = self._move(collate_rows(audio, [max((item.tokens for item in items), key=len)]))
        return {key: self._repeat_row(tensor, len(items)) for key, tensor in row.items()}

    def _repeat_row(self, row: torch.Tensor, size: int) -> torch.Tensor:
        shape = size, *row.shape[1:]
        if row.is_floating_point():
            return self._gauge.empty(shape, row.dtype)
        return row.expand(shape)  # A model may look at the values of labels and masks.

    def _move(self, batch: Any) -> Any:
        device = self._gauge.torch_device
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), batch)

    def _load_audio(self, item: Item) -> Samples:
        count = to_samples(item.seconds, self._rate)
        if not self._has_audio:
            return _NO_AUDIO
        if item.utterance is None:
            return _make_noise(count, self._rate)[0]
        with _blame_the_row(item):
            samples = load_mono_samples(inspect_audio(item.utterance), self._rate)
        # Only the length matters here, so the audio is repeated or cut, and not resampled.
        return np.resize(samples, count) if item.is_altered else samples

    def _make_cut(self, item: Item) -> Cut:
        # Stored features have no other speed, and no speed gives a padded row its length.
        can_perturb = item.speed != 1 and not (self._stored or item.is_padded)
        if item.utterance is None or (item.is_altered and not can_perturb):
            return self._make_noise_cut(item)
        with _blame_the_row(item):
            if not self._has_audio:
                return to_object({**relocate_features(item.utterance), "id": item.id})
            cut = read_tars_by_offset(to_object(make_converted_cut(inspect_audio(item.utterance))))
        return cut if item.speed == 1 else cut.perturb_speed(item.speed).with_id(item.id)

    def _make_noise_cut(self, item: Item) -> MonoCut:
        """Make a cut of noise, with features too if the real cuts have them."""
        _, encoded = _make_noise(to_samples(item.seconds, self._rate), self._rate)
        cut = self._make_bare_cut(item, _make_recording(item, self._rate, encoded))
        if stored := self._stored:
            frames = _count_frames(item, stored)
            cut.features = Features(
                type=stored.extractor,
                num_frames=frames,
                num_features=stored.bins,
                frame_shift=stored.frame_shift,
                sampling_rate=stored.sample_rate,
                start=0.0,
                duration=cut.duration,
                recording_id=item.id,
                channels=0,
                storage_type=MemoryRawWriter.name,
                storage_path="",
                storage_key=_make_noise_features(frames, stored.bins)[1],
            )
        return cut

    def _make_bare_cut(self, item: Item, recording: Recording) -> MonoCut:
        seconds = recording.duration
        spoken = SupervisionSegment(
            item.id, item.id, 0.0, seconds, text=item.text, **self._supervision_fields
        )
        return MonoCut(item.id, 0.0, seconds, 0, [spoken], recording=recording)


@contextlib.contextmanager
def _blame_the_row(item: Item) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        assert item.utterance is not None
        advice = "--synthetic needs no audio or features."
        raise AsrDataError(f"{item.utterance.error(error)} {advice}") from error


def _load_features(item: Item, stored: StoredFeatures) -> Samples:
    if item.utterance is None or item.is_altered:
        return _make_noise_features(_count_frames(item, stored), stored.bins)[0]
    with _blame_the_row(item):
        features = load_features(item.utterance)
        if features.shape[1] != stored.bins:
            message = f"its features have {features.shape[1]} bins, and others {stored.bins}"
            raise RowError("mixed_features", message)
    return features


def _count_frames(item: Item, stored: StoredFeatures) -> int:
    return int(compute_num_frames(item.seconds, stored.frame_shift, stored.sample_rate))


@functools.lru_cache(maxsize=2)  # The rows of a synthetic batch are all alike.
def _make_noise(count: int, rate: int) -> tuple[Samples, bytes]:
    """Make samples of noise, and an audio file that holds them."""
    noise = (np.random.default_rng(count).integers(-2000, 2000, count) / 32768).astype(np.float32)
    return noise, encode(noise[None], rate)[0]


@functools.lru_cache(maxsize=2)
def _make_noise_features(frames: int, bins: int) -> tuple[Samples, bytes]:
    """Make features in the range of log-mels, and the bytes in which Lhotse holds them."""
    features = np.random.default_rng(frames).normal(-8, 2, (frames, bins)).astype(np.float32)
    return features, MemoryRawWriter().write("", features)


def _make_recording(item: Item, rate: int, encoded: bytes) -> Recording:
    count = to_samples(item.seconds, rate)
    return Recording(item.id, [AudioSource("memory", [0], encoded)], rate, count, count / rate)
