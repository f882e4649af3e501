"""Normalization statistics: both estimators, from one pass over the audio."""

import contextlib
import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.config.features import FeaturizerConfig
from asrdata.diagnostics.moments import Moments, Vector
from asrdata.diagnostics.results import frame, result_dict
from asrdata.errors import RowError, counted
from asrdata.manifests.clips import Clip, mono_samples
from asrdata.manifests.conversion import DECODING_SHARD_ROWS, count_utterances
from asrdata.manifests.problems import Ledger, RowCounts
from asrdata.manifests.reading import map_clips, read_utterances
from asrdata.manifests.sources import Corpus

if TYPE_CHECKING:
    import pandas as pd

    from asrdata.frontend.featurizer import Featurizer

STATS_FORMAT_VERSION = 1
FILE_NAMES = ("mean.npy", "std.npy", "stats.json")


@dataclass(frozen=True)
class Estimate:
    mean: Vector
    std: Vector


@dataclass(frozen=True)
class StatsResult:
    """Statistics of the features before dither, normalization and padding.

    `pooled` takes all frames together (ddof 0): true CMVN. `utterance` averages each utterance's
    own mean and std (ddof 1, plus 1e-5): what a `per_feature` model typically divided by.
    """

    pooled: Estimate
    utterance: Estimate
    estimator: str  # the one behind `mean`, `std` and the .npy files
    frames: int
    featurizer: FeaturizerConfig
    sources: tuple[str, ...]
    rows: RowCounts
    warnings: tuple[str, ...]
    files: tuple[str, ...] = ()

    @property
    def mean(self) -> Vector:
        return self._chosen.mean

    @property
    def std(self) -> Vector:
        return self._chosen.std

    @property
    def _chosen(self) -> Estimate:
        return self.pooled if self.estimator == "pooled" else self.utterance

    def __str__(self) -> str:
        return (
            f"{self.estimator} statistics of {counted(self.frames, 'frame')} in "
            f"{counted(self.rows.utterances, 'utterance')}, averaged over {len(self.mean)} bins: "
            f"mean {self.mean.mean():.3f}, std {self.std.mean():.3f}"
        )

    def to_dict(self) -> dict[str, Any]:
        return result_dict(
            self.warnings,
            self.rows,
            frames=self.frames,
            estimator=self.estimator,
            pooled=vars(self.pooled),
            utterance=vars(self.utterance),
            featurizer=self.featurizer.to_dict(),
            sources=self.sources,
            files=self.files,
        )

    def to_frame(self) -> "pd.DataFrame":
        """One row for each bin."""
        columns = ["pooled_mean", "pooled_std", "utterance_mean", "utterance_std"]
        values = zip(*vars(self.pooled).values(), *vars(self.utterance).values(), strict=True)
        return frame(dict(zip(columns, row, strict=True)) for row in values)


def compute_stats(
    corpus: Corpus, config: FeaturizerConfig, estimator: str | None, jobs: int | None
) -> StatsResult:
    total = count_utterances(corpus)
    from asrdata.frontend.featurizer import STD_GUARD, Featurizer

    ledger = Ledger(skip_bad=corpus.options.skip_bad)
    work = functools.partial(_moments, featurizer=Featurizer(config))
    pooled: Moments | None = None
    means, stds = np.zeros(config.bins), np.zeros(config.bins)
    count, seconds, resampled = 0, 0.0, 0
    with _one_torch_thread():
        for clip, moments in map_clips(
            work,
            read_utterances(corpus, ledger),
            ledger,
            jobs=jobs,
            shard_rows=DECODING_SHARD_ROWS,
            title="Featurizing",
            total=total,
        ):
            pooled = moments if pooled is None else pooled + moments
            means += moments.mean
            stds += moments.std(ddof=1) + STD_GUARD
            count, seconds = count + 1, seconds + clip.duration
            resampled += bool(clip.files) and clip.sample_rate != config.sample_rate
    rows = ledger.close(count, seconds)
    assert pooled is not None
    warnings = ledger.warnings()
    if resampled:
        warnings.append(f"Resampled {counted(resampled, 'row')} to {config.sample_rate} Hz.")
    return StatsResult(
        pooled=Estimate(pooled.mean, pooled.std()),
        utterance=Estimate(means / count, stds / count),
        estimator=estimator or ("utterance" if config.normalize else "pooled"),
        frames=pooled.count,
        featurizer=config,
        sources=corpus.names,
        rows=rows,
        warnings=tuple(warnings),
    )


def write_stats(result: StatsResult, staged: dict[Path, Path]) -> StatsResult:
    """`staged` maps each of `FILE_NAMES`, in its folder, to where it is written for now."""
    mean, std, everything = staged.values()
    for path, values in (mean, result.mean), (std, result.std):
        with path.open("wb") as file:
            np.save(file, values.astype(np.float32))
    stored = {"format_version": STATS_FORMAT_VERSION, **result.to_dict()}
    del stored["schema_version"], stored["files"]
    everything.write_text(json.dumps(stored, indent=1) + "\n")
    return replace(result, files=tuple(map(str, staged)))


def _moments(clip: Clip, featurizer: "Featurizer") -> Moments:
    import torch

    config = featurizer.config
    samples = mono_samples(clip, config.sample_rate)
    if config.frames(len(samples)) < 2:
        raise RowError("too_short", f"{clip.duration:g} s is too short for two frames")
    with torch.inference_mode():
        blocks = featurizer.raw_blocks(torch.from_numpy(samples))
        moments = functools.reduce(Moments.__add__, (Moments.of(block.numpy()) for block in blocks))
    if not np.isfinite(moments.mean).all():
        raise RowError("non_finite_audio", "the audio is so loud that its features are infinite")
    return moments


@contextlib.contextmanager
def _one_torch_thread() -> Iterator[None]:
    """An utterance for each core beats all cores on each utterance, and adds in a fixed order."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
