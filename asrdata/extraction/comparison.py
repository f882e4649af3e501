"""How far two featurizers' results lie apart on the same audio."""

import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.audio.samples import Samples
from asrdata.data.clips import Clip, mono_samples
from asrdata.data.ledger import Ledger, RowCounts
from asrdata.data.passes import map_clips
from asrdata.data.reading import count_utterances, read_utterances
from asrdata.data.sources import Corpus
from asrdata.data.table.columns import Origin
from asrdata.errors import AsrDataError, RowError, UsageError, counted
from asrdata.results import frame, result_dict

if TYPE_CHECKING:
    import pandas as pd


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


def compare_featurizers(
    corpus: Corpus,
    named: Mapping[str, tuple[str, Any]],
    tolerance: Mapping[str, float],
    jobs: int | None,
) -> CompareResult:
    """`named` maps `a` and `b` to a name and a featurizer."""
    (name_a, a), (name_b, b) = named["a"], named["b"]
    rates = {a.config.sample_rate, b.config.sample_rate}
    one_at_a_time = threading.Lock()  # A DALI pipeline has state.

    def features(featurizer: Any, audio_by_rate: Mapping[int, Samples]) -> Any:
        samples = audio_by_rate[featurizer.config.sample_rate]
        try:
            with one_at_a_time:
                values, frames = featurizer(samples[None])
        except UsageError:
            raise
        except AsrDataError as error:
            raise RowError("too_short", f"the featurizer refuses it: {error}") from error
        values = values.mT if featurizer.config.layout == "bins_first" else values
        return values[0, : int(frames[0])].double().cpu().numpy()

    def errors(clip: Clip) -> tuple[int, int, float, float]:
        audio = {rate: mono_samples(clip, rate) for rate in rates}
        ours, theirs = features(a, audio), features(b, audio)
        common = min(len(ours), len(theirs))
        error = np.abs(ours[:common] - theirs[:common]) if comparable else np.zeros((1, 1))
        return common, len(theirs) - len(ours), float(error.mean(axis=1).sum()), float(error.max())

    comparable = a.config.bins == b.config.bins
    total, ledger = count_utterances(corpus), Ledger(skip_bad=corpus.options.skip_bad)
    differences: Counter[int] = Counter()
    frames, seconds, summed, worst, worst_row = 0, 0.0, 0.0, 0.0, None
    for clip, (common, difference, error_sum, largest) in map_clips(
        errors,
        read_utterances(corpus, ledger),
        ledger,
        jobs=jobs,
        decoding=True,
        title="Comparing",
        total=total,
    ):
        frames, seconds, summed = frames + common, seconds + clip.duration, summed + error_sum
        differences[difference] += 1
        if largest > worst:
            utterance = clip.utterance
            worst, worst_row = largest, Origin(utterance.id, utterance.source.path, utterance.line)
    rows = ledger.close(differences.total(), seconds)
    return CompareResult(
        name_a,
        name_b,
        summed / frames if comparable else None,
        worst if comparable else None,
        worst_row,
        frames,
        dict(sorted(differences.items())),
        a.config.differences(b.config),
        tolerance,
        rows,
        tuple(ledger.warnings()),
    )
