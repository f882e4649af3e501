"""The features of each clip of a shard: one by one on a core, or in batches on a GPU."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from asrdata.audio.samples import Samples
from asrdata.config.features import FeaturizerConfig
from asrdata.data.clips import Clip, mono_chunks, mono_samples, not_finite
from asrdata.data.ledger import Problem
from asrdata.data.passes import each_clip
from asrdata.data.reading import Block
from asrdata.errors import AsrDataError, RowError
from asrdata.frontend import stages
from asrdata.frontend.featurizer import Featurizer
from asrdata.frontend.streaming import FeatureStream, needs_whole_utterance
from asrdata.frontend.trimming import trimmed
from asrdata.runtime.devices import torch_device
from asrdata.runtime.parallel import Cluster, Jobs, worker_count
from asrdata.training.batch import padded_audio

Frames = NDArray[np.floating[Any]]  # (frames, bins)
Value = TypeVar("Value")
Consume = Callable[[Clip, Iterable[Frames]], Value]  # gets a clip's frames, in one or more blocks

_CHUNK_SECONDS = 40.0
_GPU_BATCH_SECONDS = 1200.0  # with padding


@contextlib.contextmanager
def featurizing_jobs(jobs: Jobs, device: str) -> Iterator[Jobs]:
    """Around a pass that calls `featurized`, which leaves torch with one thread."""
    if not isinstance(jobs, Cluster) and torch_device(device).type != "cpu":
        jobs = max(2, worker_count(jobs))  # One decodes while another waits for the GPU.
    threads = torch.get_num_threads()
    try:
        yield jobs
    finally:
        torch.set_num_threads(threads)


def featurized(
    shard: Block,
    problems: list[Problem],
    config: FeaturizerConfig,
    device: str,
    consume: Consume[Value],
) -> Iterator[tuple[Clip, Value]]:
    """`config` has no dither and no padding."""
    # An utterance for each core beats all cores on each utterance, and adds in a fixed order.
    torch.set_num_threads(1)
    featurizer = _featurizer(config, torch_device(device))
    if featurizer.device.type != "cpu":
        return in_batches(shard, problems, featurizer, consume)
    return each_clip(lambda clip: consume(clip, _blocks(clip, featurizer)), shard, problems)


def in_batches(
    shard: Block, problems: list[Problem], featurizer: Featurizer, consume: Consume[Value]
) -> Iterator[tuple[Clip, Value]]:
    def decoded(clip: Clip) -> Samples | None:
        return None if clip.duration > _CHUNK_SECONDS else _samples(clip, featurizer.config)

    clips = list(each_clip(decoded, shard, problems))
    short = {number: samples for number, (_, samples) in enumerate(clips) if samples is not None}
    order, ready = sorted(short, key=lambda number: -len(short[number])), dict[int, Frames]()
    while order:
        size = int(_GPU_BATCH_SECONDS / clips[order[0]][0].duration)
        batch, order = order[:size], order[size:]
        with contextlib.suppress(AsrDataError):  # Taken one by one below, the bad row shows.
            ready.update(zip(batch, _whole([short[n] for n in batch], featurizer), strict=True))
    for number, (clip, _) in enumerate(clips):
        blocks = [ready.pop(number)] if number in ready else _blocks(clip, featurizer)
        try:
            yield clip, consume(clip, blocks)
        except RowError as error:
            problems.append(clip.utterance.problem(error.kind, error.message))


@functools.lru_cache(maxsize=4)
def _featurizer(config: FeaturizerConfig, device: torch.device) -> Featurizer:
    return Featurizer(config).to(device).eval()


def _blocks(clip: Clip, featurizer: Featurizer) -> Iterator[Frames]:
    config = featurizer.config
    obstacles = needs_whole_utterance(config)
    try:
        if {*obstacles} - {"normalize"} or clip.duration <= _CHUNK_SECONDS:
            yield from _whole([_samples(clip, config)], featurizer)
        elif obstacles:
            raw = replace(config, normalize=None, dtype="float32")
            features = torch.cat(list(_streamed(clip, raw, featurizer)))[None]
            valid = features.new_ones(1, features.shape[1], 1, dtype=torch.bool)
            features = stages.normalized(features, valid, config, featurizer.constants)
            yield stages.as_output(features[0], config).cpu().numpy()
        else:
            yield from (block.cpu().numpy() for block in _streamed(clip, config, featurizer))
    except RowError:
        raise
    except AsrDataError as error:
        raise not_finite() from error


def _whole(audio: list[Samples], featurizer: Featurizer) -> list[Frames]:
    features, frames = featurizer(padded_audio(audio).to(featurizer.device), list(map(len, audio)))
    return [row[:count] for row, count in zip(features.cpu().numpy(), frames.tolist(), strict=True)]


def _streamed(
    clip: Clip, config: FeaturizerConfig, featurizer: Featurizer
) -> Iterator[torch.Tensor]:
    stream = FeatureStream(config, featurizer.constants)
    for chunk, is_last in mono_chunks(clip, config.sample_rate, _CHUNK_SECONDS):
        yield stream.finish(chunk) if is_last else stream.feed(chunk)


def _samples(clip: Clip, config: FeaturizerConfig) -> Samples:
    samples = mono_samples(clip, config.sample_rate)
    kept = len(trimmed(samples, config.trim, config.trim_db))
    if not config.pad_audio and config.frames(kept) < 1:
        raise RowError("too_short", f"{kept / config.sample_rate:g} s is too short for a frame")
    return samples
