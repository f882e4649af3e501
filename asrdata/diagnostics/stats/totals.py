"""What a worker makes of one task: summaries that merge in the same way wherever they are made."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from asrdata.config.features import FeaturizerConfig
from asrdata.data.clips import Clip, describe_overflow
from asrdata.data.cut_features import load_features
from asrdata.data.formats.nemo import to_nemo_fields
from asrdata.data.groups import find_group
from asrdata.data.passes import Task
from asrdata.data.row_fields import as_text, get_language
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.stats.moments import Moments, Summary
from asrdata.errors import RowError

Grouping = Literal["speaker", "language", "source"]
Frames = NDArray[np.floating[Any]]  # (frames, bins)


@dataclass
class Totals:
    """The summaries of some rows. Checkpoints store these fields by name."""

    folds: dict[str, Summary] = field(default_factory=dict)  # a random partition of the rows
    groups: dict[str, Summary] = field(default_factory=dict)
    seconds: float = 0.0
    resampled: int = 0  # rows

    def merge(self, other: "Totals") -> "Totals":
        """Add other totals to these, in place, and return these."""
        for ours, theirs in (self.folds, other.folds), (self.groups, other.groups):
            for key, summary in theirs.items():
                ours[key] = ours[key] + summary if key in ours else summary
        self.seconds += other.seconds
        self.resampled += other.resampled
        return self


@dataclass(frozen=True, kw_only=True)
class StatsSettings:
    """What the workers measure. A checkpoint's digest covers these fields, in this order."""

    config: FeaturizerConfig | None  # None if the rows point at stored features
    stored_bins: int | None = None
    by: Grouping | None = None
    folds: int = 1  # several for a sample, whose standard error comes from their differences
    device: str = "cpu"


def summarize_task(settings: StatsSettings, task: Task) -> Totals:
    """Measure the features of each usable clip of a task, and add them up."""
    config, totals = settings.config, Totals()
    for clip, moments in _measure_task(task, settings):
        summary = Summary.of_utterance(moments)
        fold = _choose_fold(clip.utterance, settings.folds)
        groups = {_name_group(clip.utterance, settings.by): summary} if settings.by else {}
        is_resampled = bool(config and clip.files and clip.sample_rate != config.sample_rate)
        totals.merge(Totals({fold: summary}, groups, clip.duration, int(is_resampled)))
    return totals


def measure_features(
    clip: Clip, chunks: Iterable[Frames], measure_chunk: Callable[[Frames], Moments] = Moments.of
) -> Moments:
    """Compute the moments of a clip's features, which come as chunks of (frames, bins)."""
    with np.errstate(invalid="ignore", over="ignore"):
        parts = [measure_chunk(chunk) for chunk in chunks if len(chunk)]
        _require_two_frames(sum(part.count for part in parts), clip)
        return _require_finite(functools.reduce(Moments.__add__, parts))


def _measure_task(task: Task, settings: StatsSettings) -> Iterator[tuple[Clip, Moments]]:
    config = settings.config
    if config is None:
        measure_stored = functools.partial(_measure_stored_features, bins=settings.stored_bins)
        return (result for _, result in task.map_utterances(measure_stored))

    # Stored features need no Numba, which is slow to import.
    from asrdata.extraction.featurizing import featurize_task
    from asrdata.frontend.backends.simd.moments import compute_moments

    def measure_chunk(chunk: Frames) -> Moments:
        return Moments(len(chunk), *compute_moments(np.ascontiguousarray(chunk, np.float32)))

    measure = functools.partial(measure_features, measure_chunk=measure_chunk)
    return featurize_task(task, config, settings.device, measure)


def _measure_stored_features(utterance: Utterance, bins: int | None) -> tuple[Clip, Moments]:
    features = load_features(utterance)
    if features.shape[1] != bins:
        message = f"the features have {features.shape[1]} bins, and the first row's have {bins}"
        raise RowError("bad_features", message)
    clip = Clip(utterance, utterance.duration)
    return clip, measure_features(clip, [features])


def _require_two_frames(frames: int, clip: Clip) -> None:
    if frames < 2:
        raise RowError("too_short", f"{clip.duration:g} s is too short for two frames")


def _require_finite(moments: Moments) -> Moments:
    if not np.isfinite(moments.mean).all():
        raise describe_overflow()
    return moments


def _choose_fold(utterance: Utterance, folds: int) -> str:
    """Choose by a hash of the id, which is the same on every worker and in every run."""
    digest = hashlib.blake2b(utterance.id.encode(errors="replace"), digest_size=4).digest()
    return str(int.from_bytes(digest, "big") % folds)


def _name_group(utterance: Utterance, by: Grouping) -> str:
    if by == "source":
        return utterance.source.path
    fields = to_nemo_fields(utterance)
    name = get_language(fields, "lang") if by == "language" else as_text(fields.get(by))
    return name or find_group(utterance, by) or "unknown"
