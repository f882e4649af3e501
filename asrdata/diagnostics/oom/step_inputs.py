"""From items to the batch that a step gets: with real audio, noise, or only shapes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lhotse import AudioSource, CutSet, MonoCut, Recording, SupervisionSegment
from lhotse.cut import Cut
from torch.utils._pytree import tree_map_only

from asrdata.audio.samples import Samples, encode, to_samples
from asrdata.data.clips import inspect_audio, load_mono_samples
from asrdata.data.formats.cuts import make_converted_cut
from asrdata.data.lhotse_objects import to_object
from asrdata.diagnostics.oom.dry_run import DryRunTracker
from asrdata.diagnostics.oom.probes import Item
from asrdata.errors import AsrDataError, RowError
from asrdata.frontend import stages
from asrdata.frontend.featurizer import Featurizer
from asrdata.training.batch import Batch, collate
from asrdata.training.cutsets import read_tars_by_offset


def make_batch(
    items: Sequence[Item], featurizer: Featurizer, dataset: Any, device: torch.device
) -> Any:
    """Load the items, and make the batch that the step gets: ours, or the user's dataset's."""
    rate = featurizer.config.sample_rate
    audio, cuts = zip(*(_load_item(item, rate) for item in items), strict=True)
    if dataset is not None:
        return tree_map_only(torch.Tensor, lambda t: t.to(device), dataset[CutSet(list(cuts))])
    return collate(audio, [item.tokens for item in items], cuts, featurizer).to(device)


def make_fake_batch(
    items: Sequence[Item], featurizer: Featurizer, tracker: DryRunTracker, device: torch.device
) -> Batch:
    """Make a batch whose audio and features have shapes but take no memory."""
    config = featurizer.config
    lengths = torch.tensor([to_samples(item.seconds, config.sample_rate) for item in items])
    frames = config.frames(lengths.clamp(min=round((config.pad_audio or 0) * config.sample_rate)))
    shape = len(items), config.padded_frames(int(frames.max())), config.bins
    cuts = [_make_cut(item, _make_empty_recording(item, config.sample_rate)) for item in items]
    silent = [np.zeros(1, np.float32)] * len(items)
    batch = collate(silent, [item.tokens for item in items], cuts, None)
    return replace(
        replace(batch, audio_lengths=lengths, feature_lengths=frames).to(device),
        audio=tracker.empty((len(items), int(lengths.max())), device),
        features=stages.apply_layout_and_dtype(tracker.empty(shape, device), config),
    )


def _load_item(item: Item, rate: int) -> tuple[Samples, Cut]:
    """Load an item's samples and its cut, or make both from noise."""
    count = to_samples(item.seconds, rate)
    if item.utterance is None:
        noise = np.random.default_rng(count).integers(-2000, 2000, (1, count)) / 32768
        source = AudioSource("memory", [0], encode(noise.astype(np.float32), rate)[0])
        recording = Recording(item.id, [source], rate, count, count / rate)
        return noise[0].astype(np.float32), _make_cut(item, recording)
    try:
        clip = inspect_audio(item.utterance)
        samples = load_mono_samples(clip, rate)
        cut = read_tars_by_offset(to_object(make_converted_cut(clip)))
    except RowError as error:
        raise AsrDataError(f"{item.utterance.error(error)} --synthetic needs no audio.") from error
    if item.speed == 1:
        return samples, cut
    # Only the length matters here, so the audio is repeated or cut, and not resampled.
    return np.resize(samples, count), cut.perturb_speed(item.speed).with_id(item.id)


def _make_empty_recording(item: Item, rate: int) -> Recording:
    source = AudioSource("memory", [0], b"")
    return Recording(item.id, [source], rate, to_samples(item.seconds, rate), item.seconds)


def _make_cut(item: Item, recording: Recording) -> MonoCut:
    spoken = SupervisionSegment(item.id, item.id, 0.0, recording.duration, text=item.text)
    return MonoCut(item.id, 0.0, recording.duration, 0, [spoken], recording=recording)
