"""Features from torch: in batches on a GPU, or one by one where the CPU kernel will not do."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import torch

from asrdata.audio.samples import Samples
from asrdata.config.features import FeaturizerConfig
from asrdata.data.clips import Clip, describe_overflow, load_mono_chunks
from asrdata.data.passes import Task
from asrdata.data.utterance import Utterance
from asrdata.errors import AsrDataError, RowError
from asrdata.extraction.clip_samples import CHUNK_SECONDS, Consume, Frames, read_samples
from asrdata.frontend import stages
from asrdata.frontend.featurizer import Featurizer
from asrdata.frontend.padding import pad_waveforms
from asrdata.frontend.streaming import FeatureStream, list_unstreamable_fields
from asrdata.runtime.devices import torch_device
from asrdata.runtime.parallel import Cluster, Jobs, Threads, worker_count

Value = TypeVar("Value")

_GPU_BATCH_SECONDS = 1200.0  # with padding


@contextlib.contextmanager
def prepare_torch(jobs: Jobs, device: str) -> Iterator[Jobs]:
    """Give the workers that suit a device, and restore torch's threads after the pass."""
    if not isinstance(jobs, Cluster) and torch_device(device).type != "cpu":
        jobs = Threads(max(2, worker_count(jobs)))  # One decodes while another waits for the GPU.
    threads = torch.get_num_threads()
    try:
        yield jobs
    finally:
        torch.set_num_threads(threads)


def featurize_with_torch(
    task: Task, config: FeaturizerConfig, device: str, consume: Consume[Value]
) -> Iterator[tuple[Clip, Value]]:
    """Do what `featurize_task` does. This leaves torch with one thread."""
    # An utterance for each core beats all cores on each utterance, and adds in a fixed order.
    torch.set_num_threads(1)
    featurizer = _make_featurizer(config, torch_device(device))
    if featurizer.device.type != "cpu":
        torch.cuda.set_device(featurizer.device)  # This is a worker's thread, never the caller's.
        return featurize_in_batches(task, featurizer, consume)
    return task.map_clips(lambda clip: consume(clip, _featurize_clip(task, clip, featurizer)))


def featurize_waveform(samples: Samples, config: FeaturizerConfig) -> Frames:
    """Compute one utterance's (frames, bins) on the CPU. This leaves torch with one thread."""
    torch.set_num_threads(1)
    featurizer = _make_featurizer(replace(config, layout="frames_first"), torch.device("cpu"))
    return _featurize_batch([samples], featurizer)[0]


def featurize_in_batches(
    task: Task, featurizer: Featurizer, consume: Consume[Value]
) -> Iterator[tuple[Clip, Value]]:
    """Do the same as a GPU likes it: short clips go together, and long ones are streamed."""

    def read_if_short(clip: Clip) -> Samples | None:
        if clip.duration > CHUNK_SECONDS:
            return None
        return read_samples(task, clip, featurizer.config)

    clips, waveforms = {}, {}  # by id
    for clip, samples in task.map_clips(read_if_short):
        clips[clip.utterance.id] = clip
        if samples is not None:
            waveforms[clip.utterance.id] = samples

    features: dict[str, Frames] = {}
    longest_first = sorted(waveforms, key=lambda name: -len(waveforms[name]))
    while longest_first:
        size = int(_GPU_BATCH_SECONDS / clips[longest_first[0]].duration)
        batch, longest_first = longest_first[:size], longest_first[size:]
        # The clips of a batch that fails are taken one by one below, which shows the bad one.
        with contextlib.suppress(AsrDataError):
            results = _featurize_batch([waveforms[name] for name in batch], featurizer)
            features.update(zip(batch, results, strict=True))

    def consume_features(utterance: Utterance) -> tuple[Clip, Value]:
        clip = clips[utterance.id]
        if utterance.id in features:
            return clip, consume(clip, [features.pop(utterance.id)])
        return clip, consume(clip, _featurize_clip(task, clip, featurizer))

    usable = [clip.utterance for clip in clips.values()]
    return (result for _, result in task.map_utterances(consume_features, usable))


@functools.lru_cache(maxsize=4)
def _make_featurizer(config: FeaturizerConfig, device: torch.device) -> Featurizer:
    return Featurizer(config).to(device).eval()


def _featurize_clip(task: Task, clip: Clip, featurizer: Featurizer) -> Iterator[Frames]:
    """Yield a clip's features. A long one is streamed, as far as the config allows."""
    config = featurizer.config
    obstacles = set(list_unstreamable_fields(config))
    try:
        if clip.duration <= CHUNK_SECONDS or obstacles - {"normalize"}:
            yield from _featurize_batch([read_samples(task, clip, config)], featurizer)
        elif obstacles:
            yield _stream_and_normalize(clip, featurizer)
        else:
            for chunk in _stream_features(clip, config, featurizer.constants):
                yield chunk.cpu().numpy()
    except RowError:
        raise
    except AsrDataError as error:
        raise describe_overflow() from error


def _featurize_batch(waveforms: list[Samples], featurizer: Featurizer) -> list[Frames]:
    audio = pad_waveforms(waveforms).to(featurizer.device)
    features, frames = featurizer(audio, [len(samples) for samples in waveforms])
    return [row[:count] for row, count in zip(features.cpu().numpy(), frames.tolist(), strict=True)]


def _stream_features(
    clip: Clip, config: FeaturizerConfig, constants: stages.Constants
) -> Iterator[torch.Tensor]:
    stream = FeatureStream(config, constants)
    for chunk, is_last in load_mono_chunks(clip, config.sample_rate, CHUNK_SECONDS):
        yield stream.finish(chunk) if is_last else stream.feed(chunk)


def _stream_and_normalize(clip: Clip, featurizer: Featurizer) -> Frames:
    """Normalize by the whole utterance, while holding only its features and not its audio."""
    config, constants = featurizer.config, featurizer.constants
    unnormalized = replace(config, normalize=None, dtype="float32")
    features = torch.cat(list(_stream_features(clip, unnormalized, constants)))[None]
    valid = features.new_ones(1, features.shape[1], 1, dtype=torch.bool)
    features = stages.normalize_features(features, valid, config, constants)
    return stages.apply_layout_and_dtype(features[0], config).cpu().numpy()
