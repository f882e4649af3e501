"""How far two featurizers' results lie apart on the same audio."""

import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrdata.audio.samples import Samples
from asrdata.data.clips import Clip, load_mono_samples
from asrdata.data.ledger import RowCounts
from asrdata.data.passes import map_clips
from asrdata.data.selection import read_selection
from asrdata.data.sources import Corpus
from asrdata.data.table.columns import Origin
from asrdata.errors import AsrDataError, RowError, UsageError, counted
from asrdata.results import frame, result_dict

if TYPE_CHECKING:
    import pandas as pd

    from asrdata.frontend.backends.dali import DaliFeaturizer
    from asrdata.frontend.featurizer import Featurizer


@dataclass(frozen=True)
class CompareResult:
    """Errors are absolute, over the frames that both have, counted from the first."""

    a: str
    b: str
    mean_error: float | None  # None if frames have different sizes
    max_error: float | None
    worst_row: Origin | None
    frames: int
    frame_differences: Mapping[int, int]  # b's count less a's -> utterances
    differing_settings: Mapping[str, tuple[Any, Any]]
    tolerance: Mapping[str, float]
    rows: RowCounts
    warnings: tuple[str, ...]

    @property
    def passed(self) -> bool:
        if self.mean_error is None or self.max_error is None or any(self.frame_differences):
            return False
        return self.mean_error <= self.tolerance["mean"] and self.max_error <= self.tolerance["max"]

    def __str__(self) -> str:
        verdict = f"{self.a} and {self.b} {'agree' if self.passed else 'differ'}"
        if self.mean_error is None:
            return f"{verdict}: their frames have different sizes"
        unequal = sum(count for difference, count in self.frame_differences.items() if difference)
        return (
            f"{verdict}: mean error {self.mean_error:.2g}, max {self.max_error:.2g} over "
            f"{counted(self.frames, 'frame')}; "
            f"frame counts differ in {counted(unequal, 'utterance')}"
        )

    def to_dict(self) -> dict[str, Any]:
        same = ("a", "b", "mean_error", "max_error", "frames", "tolerance", "passed")
        return result_dict(
            self.warnings,
            self.rows,
            **{name: getattr(self, name) for name in same},
            worst_row=self.worst_row and asdict(self.worst_row),
            frame_differences={str(key): count for key, count in self.frame_differences.items()},
            differing_settings={
                k: {"a": a, "b": b} for k, (a, b) in self.differing_settings.items()
            },
        )

    def to_frame(self) -> "pd.DataFrame":
        """One row for each setting that differs."""
        settings = self.differing_settings.items()
        return frame(
            ({"setting": k, "a": a, "b": b} for k, (a, b) in settings), ["setting", "a", "b"]
        )


class NamedFeaturizer(NamedTuple):
    """One side of a comparison."""

    name: str
    featurizer: "Featurizer | DaliFeaturizer"


class _ClipErrors(NamedTuple):
    common_frames: int
    frame_difference: int  # b's count less a's
    error_sum: float  # of each common frame's mean error
    max_error: float


def compare_featurizers(
    corpus: Corpus,
    named: Mapping[str, tuple[str, Any]],
    tolerance: Mapping[str, float],
    jobs: int | None,
) -> CompareResult:
    """Run both featurizers on every clip, and add up how far their results lie apart."""
    a, b = NamedFeaturizer(*named["a"]), NamedFeaturizer(*named["b"])
    config_a, config_b = a.featurizer.config, b.featurizer.config
    is_comparable = config_a.bins == config_b.bins
    sample_rates = {config_a.sample_rate, config_b.sample_rate}
    one_at_a_time = threading.Lock()  # A DALI pipeline has state.

    def measure_errors(clip: Clip) -> _ClipErrors:
        audio = {rate: load_mono_samples(clip, rate) for rate in sample_rates}
        with one_at_a_time:
            features_a = _featurize(a.featurizer, audio[config_a.sample_rate])
            features_b = _featurize(b.featurizer, audio[config_b.sample_rate])
        common = min(len(features_a), len(features_b))
        difference = len(features_b) - len(features_a)
        if not is_comparable:
            return _ClipErrors(common, difference, 0.0, 0.0)
        error = np.abs(features_a[:common] - features_b[:common])
        return _ClipErrors(common, difference, float(error.mean(axis=1).sum()), float(error.max()))

    selection = read_selection(corpus, jobs)
    frame_differences: Counter[int] = Counter()
    frames, seconds, error_sum = 0, 0.0, 0.0
    max_error, worst_row = 0.0, None
    for clip, errors in map_clips(
        measure_errors,
        selection.read_utterances(),
        selection.ledger,
        jobs=jobs,
        decoding=True,
        title="Comparing",
        total=len(selection),
    ):
        frames += errors.common_frames
        seconds += clip.duration
        error_sum += errors.error_sum
        frame_differences[errors.frame_difference] += 1
        if errors.max_error > max_error:
            utterance = clip.utterance
            max_error = errors.max_error
            worst_row = Origin(utterance.id, utterance.source.path, utterance.line)
    rows = selection.ledger.close(frame_differences.total(), seconds)
    return CompareResult(
        a=a.name,
        b=b.name,
        mean_error=error_sum / frames if is_comparable else None,
        max_error=max_error if is_comparable else None,
        worst_row=worst_row,
        frames=frames,
        frame_differences=dict(sorted(frame_differences.items())),
        differing_settings=config_a.differences(config_b),
        tolerance=tolerance,
        rows=rows,
        warnings=tuple(selection.ledger.warnings()),
    )


def _featurize(featurizer: "Featurizer | DaliFeaturizer", samples: Samples) -> NDArray[np.float64]:
    """Compute one utterance's features as (frames, bins), without their padding."""
    try:
        features, frames = featurizer(samples[None])
    except UsageError:
        raise
    except AsrDataError as error:
        raise RowError("too_short", f"the featurizer refuses it: {error}") from error
    if featurizer.config.layout == "bins_first":
        features = features.mT
    return features[0, : int(frames[0])].double().cpu().numpy()
