"""`demo`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrdata.api.convert import ConvertResult, convert
from asrdata.api.oom import oom
from asrdata.api.pessimistic import pessimistic
from asrdata.api.prepare import PrepareResult, prepare
from asrdata.api.read_cuts import read_cuts
from asrdata.api.report import report
from asrdata.api.stats import stats
from asrdata.api.tune import tune
from asrdata.corpora.synthetic import is_our_synthetic_file, write_synthetic_corpus
from asrdata.data.formats.json_lines import read_our_first_row
from asrdata.diagnostics.batches.pessimistic import PessimisticResult
from asrdata.diagnostics.batches.tune import TuneResult
from asrdata.diagnostics.oom.result import OomResult
from asrdata.diagnostics.stats.result import StatsResult
from asrdata.errors import Notice
from asrdata.reports.result import ReportResult
from asrdata.results import Result, result_dict
from asrdata.runtime.outputs import atomic_outputs
from asrdata.runtime.storage import PathLike, read_start
from asrdata.sampling.settings import SamplerConfig

_SAMPLER = SamplerConfig(batch_duration=100.0, num_buckets=5, world_size=2, epochs=10)


@dataclass(frozen=True, repr=False)
class DemoResult(Result):
    """The result of `demo`.

    Attributes
    ----------
    prepare, convert, pessimistic, tune, oom, stats
        The result of the function of that name.
    batch_shape : tuple of int
        The (rows, frames, bins) of the first batch of features from a Lhotse sampler.
    report : ReportResult
        The result of `report`, which holds those of `check` and `padding`.
    warnings : tuple of Notice
        What deserves a look. Each is a string with a `code`.

    Examples
    --------
    >>> asrdata.demo(output="demo").report.check.passed
    True
    """

    prepare: PrepareResult
    convert: ConvertResult
    pessimistic: PessimisticResult
    tune: TuneResult
    oom: OomResult
    stats: StatsResult
    batch_shape: tuple[int, ...]
    report: ReportResult
    warnings: tuple[Notice, ...]

    def __str__(self) -> str:
        return f"demo on synthetic audio: {self.report}"

    def to_dict(self) -> dict[str, Any]:
        steps = ("prepare", "convert", "pessimistic", "tune", "oom", "stats", "report")
        results = {step: getattr(self, step).to_dict() for step in steps}
        return result_dict(self.warnings, synthetic=True, batch_shape=self.batch_shape, **results)


def demo(*, output: PathLike = "data/demo", jobs: int | None = None) -> DemoResult:
    """Run the whole pipeline, offline, on a generated corpus of synthetic audio.

    Parameters
    ----------
    output : path, default "data/demo"
        The folder for the corpus and for all results.
    jobs : int, optional
        The number of parallel workers, by default one for each core. It never changes the result.

    Returns
    -------
    DemoResult
        The result of each step.

    Examples
    --------
    >>> result = asrdata.demo(output="demo")
    >>> result.oom.fits
    True
    """
    folder = Path(output)
    with atomic_outputs() as outputs:
        # To their commands these two are named outputs, but the user has not named them.
        outputs.claim_file(
            folder / "converted.jsonl.gz", lambda path: bool(read_our_first_row(path))
        )
        outputs.claim_file(folder / "report.html", _is_our_report)
        corpus = folder / "synthetic-corpus"
        outputs.claim_folder(corpus, lambda path: is_our_synthetic_file(corpus, path))
        write_synthetic_corpus(corpus, outputs)
    prepared = prepare("librispeech", corpus, output=folder, jobs=jobs)
    train = folder / "train-synthetic.json"
    memory = oom(
        train, model="conformer-ctc", sampler=_SAMPLER, memory_limit="1GiB", frontier=2, jobs=jobs
    )
    return DemoResult(
        prepare=prepared,
        convert=convert(train, output=folder / "converted.jsonl.gz", jobs=jobs),
        pessimistic=pessimistic(train, output=folder / "pessimistic", sampler=_SAMPLER, jobs=jobs),
        tune=tune(train, sampler=_SAMPLER, jobs=jobs),
        oom=memory,
        stats=stats(train, output=folder / "stats", jobs=jobs),
        batch_shape=_compute_first_batch_shape(train),
        report=report(
            train, output=folder / "report.html", sampler=_SAMPLER, stats=True, jobs=jobs
        ),
        warnings=memory.device.warnings,
    )


def _is_our_report(path: Path) -> bool:
    return b"<title>asrdata report: " in read_start(path)


def _compute_first_batch_shape(manifest: Path) -> tuple[int, ...]:
    from lhotse.dataset import DynamicBucketingSampler, UnsupervisedWaveformDataset

    from asrdata.frontend.featurizer import Featurizer

    cuts = next(iter(DynamicBucketingSampler(read_cuts(manifest), max_duration=100, shuffle=True)))
    batch = UnsupervisedWaveformDataset()[cuts]
    features, _ = Featurizer.from_preset("nemo")(batch["audio"], batch["audio_lens"])
    return tuple(features.shape)
