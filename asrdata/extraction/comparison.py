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
from asrdata.data.table import Origin
from asrdata.errors import AsrDataError, Notice, RowError, UsageError, counted
from asrdata.results import Result, frame, result_dict

if TYPE_CHECKING:
    import pandas as pd

    from asrdata.frontend.backends.dali import DaliFeaturizer
    from asrdata.frontend.featurizer import Featurizer


@dataclass(frozen=True, repr=False)
class CompareResult(Result):
    """The result of `compare`.

    Errors are absolute, over the frames that both sides have, counted from the first.

    Attributes
    ----------
    a, b : str
        The names of the two sides.
    mean_error, max_error : float or None
        The mean and the largest error, or None if the frames have different sizes.
    worst_row : Origin or None
        The `id`, `source` and `line` of the row with the largest error.
    frames : int
        The number of frames that were compared.
    frame_differences : dict of int to int
        For each value of b's frame count less a's, the number of utterances.
    differing_settings : dict of str to tuple
        For each field that differs, a's value and b's.
    tolerance : dict of str to float
        The "mean" and "max" errors that still pass.
    rows : RowCounts
        How many `rows` were read, the `utterances` and `hours` that were used, and what was
        `left_out`.
    warnings : tuple of Notice
        What deserves a look. Each is a string with a `code`.

    Examples
    --------
    >>> result = asrdata.compare("dev.json", a="nemo", b="nemo-2.4")
    >>> result.passed, len(result.to_frame())
    (False, 2)
    """

    a: str
    b: str
    mean_error: float | None
    max_error: float | None
    worst_row: Origin | None
    frames: int
    frame_differences: Mapping[int, int]
    differing_settings: Mapping[str, tuple[Any, Any]]
    tolerance: Mapping[str, float]
    rows: RowCounts
    warnings: tuple[Notice, ...]

    @property
    def passed(self) -> bool:
        """Whether the frame counts agree and both errors are within the tolerance."""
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
        """Return a pandas table with one row for each setting that differs."""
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
    a: NamedFeaturizer,
    b: NamedFeaturizer,
    tolerance: Mapping[str, float],
    jobs: int | None,
) -> CompareResult:
    """Run both featurizers on every clip, and add up how far their results lie apart."""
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
