"""What a worker makes of one shard: summaries that merge in the same way wherever they are made."""

import functools
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.config.features import FeaturizerConfig
from asrdata.data.clips import Clip, mono_samples, not_finite
from asrdata.data.formats.kaldi_features import read_stored
from asrdata.data.formats.nemo import as_text, language
from asrdata.data.formats.nemo_writer import row_fields
from asrdata.data.ledger import Problem
from asrdata.data.passes import each_clip
from asrdata.data.reading import Block
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.stats.moments import Moments, Summary
from asrdata.errors import RowError

_FUSED_SECONDS = 600.0  # The kernel takes a clip whole, and a longer one is streamed.


@dataclass
class Totals:
    folds: dict[str, Summary] = field(default_factory=dict)  # a random partition of the rows
    groups: dict[str, Summary] = field(default_factory=dict)
    seconds: float = 0.0
    resampled: int = 0

    def absorb(self, other: "Totals") -> "Totals":
        for ours, theirs in (self.folds, other.folds), (self.groups, other.groups):
            for key, summary in theirs.items():
                ours[key] = ours[key] + summary if key in ours else summary
        self.seconds += other.seconds
        self.resampled += other.resampled
        return self


@dataclass(frozen=True, kw_only=True)
class Survey:
    config: FeaturizerConfig | None  # None: the rows point at stored features
    stored_bins: int | None
    by: str | None
    folds: int
    device: str

    def __call__(self, shard: Block, problems: list[Problem]) -> Totals:
        totals = Totals()
        for clip, moments in self._moments(shard, problems):
            summary = Summary.of_utterance(moments)
            name = clip.utterance.id.encode(errors="replace")
            fold = int.from_bytes(hashlib.blake2b(name, digest_size=4).digest(), "big") % self.folds
            groups = {_group_of(clip.utterance, self.by): summary} if self.by else {}
            resampled = self.config and clip.files and clip.sample_rate != self.config.sample_rate
            totals.absorb(Totals({str(fold): summary}, groups, clip.duration, bool(resampled)))
        return totals

    def _moments(self, shard: Block, problems: list[Problem]) -> Iterator[tuple[Clip, Moments]]:
        if self.config is None:
            return self._stored_moments(shard, problems)
        from asrdata.extraction.featurizing import featurized
        from asrdata.frontend.backends.fused import kernel_for, log_mel_moments

        config = self.config
        is_short = all(utterance.duration <= _FUSED_SECONDS for utterance in shard)
        if self.device != "cpu" or not is_short or not (kernel := kernel_for(config)):
            return featurized(shard, problems, config, self.device, moments_of)

        def fused(clip: Clip) -> Moments:
            samples = mono_samples(clip, config.sample_rate)
            _require_two(frames := config.frames(len(samples)), clip)
            return _finite(Moments(frames, *log_mel_moments(samples, frames, kernel)))

        return each_clip(fused, shard, problems)

    def _stored_moments(
        self, shard: Block, problems: list[Problem]
    ) -> Iterator[tuple[Clip, Moments]]:
        for utterance in shard:
            try:
                clip, stated = Clip(utterance, utterance.duration), utterance.row["features"]
                features = read_stored(
                    stated["storage_path"], stated["num_frames"], utterance.source
                )
                if features.shape[1] != self.stored_bins:
                    message = f"the features have {features.shape[1]} bins, and the first row's"
                    raise RowError("bad_features", f"{message} have {self.stored_bins}")
                yield clip, moments_of(clip, [features])
            except RowError as error:
                problems.append(utterance.problem(error.kind, error.message))


def moments_of(clip: Clip, blocks: Iterable[NDArray[np.floating[Any]]]) -> Moments:
    with np.errstate(invalid="ignore", over="ignore"):
        parts = [Moments.of(block) for block in blocks if len(block)]
        _require_two(sum(part.count for part in parts), clip)
        return _finite(functools.reduce(Moments.__add__, parts))


def _require_two(frames: int, clip: Clip) -> None:
    if frames < 2:
        raise RowError("too_short", f"{clip.duration:g} s is too short for two frames")


def _finite(moments: Moments) -> Moments:
    if not np.isfinite(moments.mean).all():
        raise not_finite()
    return moments


def _group_of(utterance: Utterance, by: str) -> str:
    if by == "source":
        return utterance.source.path
    fields = row_fields(utterance)
    return (language(fields, "lang") if by == "language" else as_text(fields.get(by))) or "unknown"
