"""The moments of each utterance's features: on CPU cores, or in batches on a GPU."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch

from asrdata.audio.samples import Samples
from asrdata.config.features import FeaturizerConfig
from asrdata.diagnostics.statistics.moments import Moments
from asrdata.errors import AsrDataError, RowError
from asrdata.frontend.featurizer import Featurizer
from asrdata.frontend.fused import FusedMel
from asrdata.frontend.streaming import FeatureStream, needs_whole_utterance
from asrdata.manifests.clips import Clip, mono_chunks, mono_samples
from asrdata.training.batch import padded_audio

_CHUNK_SECONDS = 40.0
_GPU_BATCH_SECONDS = 1200.0

# Runs a function on every clip in parallel, and gives each clip with its result.
MapClips = Callable[[Callable[[Clip], object]], Iterable[tuple[Clip, object]]]


def clip_moments(
    config: FeaturizerConfig, device: torch.device, map_clips: MapClips
) -> Iterator[tuple[Clip, Moments]]:
    featurizer = Featurizer(config.for_statistics()).to(device)
    if device.type != "cpu":
        # The workers go on decoding while this thread waits for the GPU.
        yield from in_batches(map_clips(functools.partial(_decoded, config=config)), featurizer)
        return
    work = functools.partial(_on_one_core, featurizer=featurizer, fused=FusedMel.if_suited(config))
    with _one_torch_thread():
        yield from map_clips(work)


def in_batches(
    decoded: Iterable[tuple[Clip, Samples]], featurizer: Featurizer
) -> Iterator[tuple[Clip, Moments]]:
    batch: list[tuple[Clip, Samples]] = []
    longest = 0.0
    for clip, samples in decoded:
        if batch and (len(batch) + 1) * max(longest, clip.duration) > _GPU_BATCH_SECONDS:
            yield from _of_batch(batch, featurizer)
            batch, longest = [], 0.0
        batch.append((clip, samples))
        longest = max(longest, clip.duration)
    if batch:
        yield from _of_batch(batch, featurizer)


def _of_batch(
    batch: list[tuple[Clip, Samples]], featurizer: Featurizer
) -> Iterator[tuple[Clip, Moments]]:
    clips, audio = zip(*batch, strict=True)
    with torch.inference_mode():
        features, frames = featurizer(
            padded_audio(audio).to(featurizer.device), list(map(len, audio))
        )
        means = features.sum(1, dtype=torch.float64) / frames[:, None]  # Padding is 0.
        valid = torch.arange(features.shape[1], device=frames.device) < frames[:, None]
        squares = ((features - means[:, None]) * valid[..., None]).square().sum(1)
    return zip(
        clips,
        map(Moments, frames.tolist(), means.cpu().numpy(), squares.cpu().numpy()),
        strict=True,
    )


def _decoded(clip: Clip, config: FeaturizerConfig) -> Samples:
    samples = mono_samples(clip, config.sample_rate)
    _require_two_frames(config.frames(len(samples)), clip)
    return samples


def _on_one_core(clip: Clip, featurizer: Featurizer, fused: FusedMel | None) -> Moments:
    with torch.inference_mode():
        try:
            blocks = [
                Moments.of(block.numpy())
                for block in _blocks(clip, featurizer, fused)
                if len(block)
            ]
        except RowError:
            raise
        except AsrDataError as error:
            raise RowError(
                "non_finite_audio", "the audio is too loud for finite features"
            ) from error
    _require_two_frames(sum(block.count for block in blocks), clip)
    moments = functools.reduce(Moments.__add__, blocks)
    if not np.isfinite(moments.mean).all():
        raise RowError("non_finite_audio", "the audio is too loud for finite features")
    return moments


def _blocks(clip: Clip, featurizer: Featurizer, fused: FusedMel | None) -> Iterator[torch.Tensor]:
    config = featurizer.config
    if needs_whole_utterance(config):
        yield featurizer(_decoded(clip, config)[None])[0][0]
        return
    stream = FeatureStream(config, featurizer.constants, fused)
    for chunk, is_last in mono_chunks(clip, config.sample_rate, _CHUNK_SECONDS):
        yield stream.finish(chunk) if is_last else stream.feed(chunk)


def _require_two_frames(frames: int, clip: Clip) -> None:
    if frames < 2:
        raise RowError("too_short", f"{clip.duration:g} s is too short for two frames")


@contextlib.contextmanager
def _one_torch_thread() -> Iterator[None]:
    """An utterance for each core beats all cores on each utterance, and adds in a fixed order."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
