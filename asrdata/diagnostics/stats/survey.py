"""The pass over a corpus that gathers its statistics."""

import contextlib
import functools
import math
from collections.abc import Iterator

import numpy as np

from asrdata.config.features import FeaturizerConfig
from asrdata.config.statistics import ESTIMATORS
from asrdata.data.ledger import Ledger
from asrdata.data.reading import count_utterances, read_utterances
from asrdata.data.resumable_passes import Fold, run_fold
from asrdata.data.sources import Corpus
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.stats.moments import Summary, standard_error
from asrdata.diagnostics.stats.result import StatsResult
from asrdata.diagnostics.stats.totals import Survey, Totals
from asrdata.errors import counted
from asrdata.runtime.checkpoint import Workspace
from asrdata.runtime.parallel import Jobs

GROUPINGS = ("speaker", "language", "source")
_FOLDS = 20
# In real speech, every log-mel bin has over half the liveliest one's standard deviation. Above the
# band of upsampled audio, bins either sit on a floor, or follow the signal from far below it.
_NEARLY_CONSTANT = 0.25
_NEARLY_EMPTY = 12.0  # the natural logarithm of power, below the median bin's


def compute_stats(
    corpus: Corpus,
    config: FeaturizerConfig | None,
    jobs: Jobs,
    *,
    estimator: str | None = None,
    by: str | None = None,
    sample: float | None = None,
    seed: int = 0,
    device: str = "cpu",
    workspace: Workspace | None = None,
) -> StatsResult:
    """Without `config`, of stored features. `sample` is a number of rows, or below 1 a share."""
    total = wanted = count_utterances(corpus)
    if sample is not None:
        wanted = min(total, max(1, round(sample * total if sample < 1 else sample)))
    survey = Survey(
        config=config and config.for_statistics(),
        stored_bins=None if config else _stored_bins(corpus),
        by=by,
        folds=_FOLDS if wanted < total else 1,
        device=device,
    )
    fold = Fold(
        title="Featurizing" if config else "Reading features",
        utterances=functools.partial(_sampled, corpus, wanted, total, seed),
        total=wanted,
        work=survey,
        merge=Totals.absorb,
        start=Totals(),
        settings=(survey, seed),
    )
    with contextlib.ExitStack() as stack:
        if config:
            from asrdata.extraction.featurizing import featurizing_jobs

            jobs = stack.enter_context(featurizing_jobs(jobs, device))
        totals, ledger = run_fold(fold, corpus, jobs, workspace)
    folds = list(totals.folds.values())
    rows = ledger.close(sum(part.utterances for part in folds), totals.seconds)
    whole = functools.reduce(Summary.__add__, folds)
    errors = None
    if len(folds) > 1:
        errors = {name: standard_error(folds, name, wanted / total) for name in ESTIMATORS}
    warnings = [*ledger.warnings(), *_constant_bins(whole, config)]
    if config and totals.resampled:
        warnings.append(f"Resampled {counted(totals.resampled, 'row')} to {config.sample_rate} Hz.")
    by_utterance = config and config.normalize in ("per_feature", "all_features")
    estimator = estimator or ("utterance" if by_utterance else "pooled")
    groups = dict(sorted(totals.groups.items()))
    return StatsResult(
        whole, estimator, config, corpus.names, rows, by, groups, errors, tuple(warnings)
    )


def _sampled(
    corpus: Corpus, wanted: int, total: int, seed: int, ledger: Ledger
) -> Iterator[Utterance]:
    if wanted == total:
        yield from read_utterances(corpus, ledger)
        return
    chosen = np.random.RandomState(seed % 2**32).permutation(total) < wanted
    for utterance, is_chosen in zip(read_utterances(corpus, ledger), chosen, strict=True):
        if is_chosen:
            yield utterance
        else:
            ledger.add_unlisted("sample", 1, utterance.duration)


def _stored_bins(corpus: Corpus) -> int:
    rows = read_utterances(corpus, Ledger(skip_bad=True))
    return next(filter(None, (u.row["features"]["num_features"] for u in rows)), 0)


def _constant_bins(summary: Summary, config: FeaturizerConfig | None) -> Iterator[str]:
    mean, std = summary.frames.mean, summary.frames.std()
    is_dead = std <= 1e-12
    # Cepstra and linear spectra vary by orders of magnitude between bins anyway.
    if config and config.log and not config.n_mfcc:
        depth = _NEARLY_EMPTY * config.output_scale / math.log(config.log_base)
        is_dead |= (std <= _NEARLY_CONSTANT * std.max()) | (mean < np.median(mean) - depth)
    if len(dead := np.flatnonzero(is_dead)):
        yield (
            f"{counted(len(dead), 'bin')} from {dead[0]} to {dead[-1]} are nearly constant or "
            "empty, as when 8 kHz audio is resampled to 16 kHz. Normalizing would blow up their "
            "noise: lower highfreq or sample_rate."
        )
