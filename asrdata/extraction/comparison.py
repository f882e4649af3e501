"""How far two featurizers' results lie apart on the same audio."""

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from asrdata.config.features import FeaturizerConfig
from asrdata.data.clips import Clip, load_mono_samples
from asrdata.data.ledger import RowCounts
from asrdata.data.passes import Task, run_pass, split_into_tasks
from asrdata.data.selection import read_selection
from asrdata.data.sources import Corpus
from asrdata.data.table import Origin
from asrdata.errors import AsrDataError, Notice, RowError, UsageError, counted
from asrdata.extraction.clip_samples import Frames
from asrdata.results import Result, frame, result_dict
from asrdata.runtime.parallel import Threads, worker_count

if TYPE_CHECKING:
    import pandas as pd

    from asrdata.extraction.sides import CpuSide, DaliSide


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


class Side(NamedTuple):
    """One side of a comparison."""

    name: str
    config: FeaturizerConfig
    runs_in_dali: bool


@dataclass
class _Errors:
    """How far the two sides lie apart on some clips."""

    frames: int = 0  # that both sides have
    seconds: float = 0.0
    error_sum: float = 0.0  # of each common frame's mean error
    max_error: float = 0.0
    worst_row: Origin | None = None
    frame_differences: Counter[int] = field(default_factory=Counter)  # b's count less a's

    def add_clip(self, clip: Clip, features_a: Frames, features_b: Frames) -> None:
        common, bins = min(len(features_a), len(features_b)), features_a.shape[1]
        self.frames += common
        self.seconds += clip.duration
        self.frame_differences[len(features_b) - len(features_a)] += 1
        if features_b.shape[1] != bins:
            return
        error = np.subtract(features_a[:common], features_b[:common], dtype=np.float64)
        np.abs(error, out=error)
        self.error_sum += float(error.sum()) / bins
        if (largest := float(error.max())) > self.max_error:
            utterance = clip.utterance
            self.max_error = largest
            self.worst_row = Origin(utterance.id, utterance.source.path, utterance.line)

    def merge(self, later: "_Errors") -> None:
        self.frames += later.frames
        self.seconds += later.seconds
        self.error_sum += later.error_sum
        self.frame_differences.update(later.frame_differences)
        if later.max_error > self.max_error:
            self.max_error, self.worst_row = later.max_error, later.worst_row


def compare_featurizers(
    corpus: Corpus, a: Side, b: Side, tolerance: Mapping[str, float], jobs: int | None
) -> CompareResult:
    """Run both featurizers on every clip, and add up how far their results lie apart."""
    # These import Numba, which a wrong call should not have to wait for.
    from asrdata.extraction.featurizing import prepare_featurizing
    from asrdata.extraction.sides import CpuSide, DaliSide

    side_a = DaliSide(a.config) if a.runs_in_dali else CpuSide(a.config)
    side_b = DaliSide(b.config) if b.runs_in_dali else CpuSide(b.config)
    selection = read_selection(corpus, jobs)
    if a.runs_in_dali or b.runs_in_dali:
        jobs = Threads(worker_count(jobs))
    errors = _Errors()
    with prepare_featurizing(jobs, "cpu", [a.config, b.config]) as workers:
        for task_errors in run_pass(
            functools.partial(_compare_task, side_a, side_b),
            split_into_tasks(selection.read_utterances(), decoding=True),
            selection.ledger,
            jobs=workers,
            title="Comparing",
            total=len(selection),
        ):
            errors.merge(task_errors)
    is_comparable = a.config.bins == b.config.bins
    rows = selection.ledger.close(errors.frame_differences.total(), errors.seconds)
    return CompareResult(
        a=a.name,
        b=b.name,
        mean_error=errors.error_sum / errors.frames if is_comparable else None,
        max_error=errors.max_error if is_comparable else None,
        worst_row=errors.worst_row,
        frames=errors.frames,
        frame_differences=dict(sorted(errors.frame_differences.items())),
        differing_settings=a.config.differences(b.config),
        tolerance=tolerance,
        rows=rows,
        warnings=tuple(selection.ledger.warnings()),
    )


def _compare_task(a: "CpuSide | DaliSide", b: "CpuSide | DaliSide", task: Task) -> _Errors:
    """Compare the usable clips of a task. This runs on a worker."""
    rate_a, rate_b = a.config.sample_rate, b.config.sample_rate

    def featurize_twice(clip: Clip) -> tuple[Frames, Frames]:
        samples_a = load_mono_samples(clip, rate_a)
        samples_b = samples_a if rate_b == rate_a else load_mono_samples(clip, rate_b)
        try:
            return a.featurize(samples_a), b.featurize(samples_b)
        except UsageError:
            raise
        except AsrDataError as error:
            raise RowError("too_short", f"the featurizer refuses it: {error}") from error

    errors = _Errors()
    for clip, features in task.map_clips(featurize_twice):
        errors.add_clip(clip, *features)
    return errors
