"""The features of each clip of a task: from the CPU kernel where it can, and else from torch.

Torch takes seconds to import, so only the paths that use it import `torch_featurizing`.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TypeVar

from asrdata.config.features import FeaturizerConfig
from asrdata.data.clips import Clip, describe_overflow, load_mono_chunks
from asrdata.data.passes import Task
from asrdata.errors import RowError
from asrdata.extraction.clip_samples import CHUNK_SECONDS, Consume, Frames, read_samples
from asrdata.frontend import refusals
from asrdata.frontend.backends.kernel import CpuKernel, kernel_for
from asrdata.runtime.parallel import Jobs

Value = TypeVar("Value")


def prepare_featurizing(
    jobs: Jobs, device: str, configs: Sequence[FeaturizerConfig] = ()
) -> contextlib.AbstractContextManager[Jobs]:
    """Give the workers for a pass that featurizes, and restore torch's threads after it.

    Torch is left alone if the pass names its `configs`, and the CPU kernel takes them all.
    """
    if configs and all(_find_kernel(config, device) for config in configs):
        return contextlib.nullcontext(jobs)
    from asrdata.extraction.torch_featurizing import prepare_torch

    return prepare_torch(jobs, device)


def featurize_task(
    task: Task, config: FeaturizerConfig, device: str, consume: Consume[Value]
) -> Iterator[tuple[Clip, Value]]:
    """Yield each usable clip with what `consume` makes of its features.

    `config` has no dither and no padding.
    """
    if kernel := _find_kernel(config, device):
        return task.map_clips(lambda clip: consume(clip, _featurize_clip(task, clip, kernel)))
    from asrdata.extraction.torch_featurizing import featurize_with_torch

    return featurize_with_torch(task, config, device, consume)


def _find_kernel(config: FeaturizerConfig, device: str) -> CpuKernel | None:
    return kernel_for(config) if device == "cpu" else None


def _featurize_clip(task: Task, clip: Clip, kernel: CpuKernel) -> Iterator[Frames]:
    """Yield a clip's features. A long one is streamed, as far as the config allows."""
    config = kernel.config
    try:
        if clip.duration <= CHUNK_SECONDS:
            yield kernel.featurize(read_samples(task, clip, config))
        else:
            chunks = load_mono_chunks(clip, config.sample_rate, CHUNK_SECONDS)
            yield from kernel.featurize_chunks(chunks)
    except refusals.TooShortError as error:
        raise RowError("too_short", "what trimming leaves is too short for a frame") from error
    except refusals.NotFiniteError as error:
        raise describe_overflow() from error
