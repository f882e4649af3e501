"""The pass over a corpus that gathers its statistics."""

import contextlib
import functools
import math
from collections.abc import Iterator

import numpy as np

from asrdata.config.features import FeaturizerConfig
from asrdata.config.statistics import ESTIMATORS, Estimator
from asrdata.data.cut_features import check_features
from asrdata.data.resumable_passes import ResumablePass
from asrdata.data.selection import Selection, read_selection
from asrdata.data.sources import Corpus
from asrdata.diagnostics.stats.moments import Summary, estimate_standard_error
from asrdata.diagnostics.stats.result import StatsResult
from asrdata.diagnostics.stats.totals import (
    Grouping,
    StatsSettings,
    Totals,
    summarize_task,
)
from asrdata.errors import Notice, RowError, counted
from asrdata.runtime.checkpoint import Workspace
from asrdata.runtime.parallel import Jobs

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
    estimator: Estimator | None = None,
    by: Grouping | None = None,
    sample: float | None = None,
    seed: int = 0,
    device: str = "cpu",
    workspace: Workspace | None = None,
) -> StatsResult:
    """Compute the statistics of a corpus's features, or without `config` of its stored features.

    `sample` is a number of rows, or below 1 a share of them.
    """
    all_rows = selection = read_selection(corpus, jobs)
    if sample is not None:
        size = round(sample * len(all_rows) if sample < 1 else sample)
        selection = all_rows.draw_sample(max(1, size), seed)
    share = len(selection) / len(all_rows)
    settings = StatsSettings(
        config=config and config.for_statistics(),
        stored_bins=None if config else _find_stored_bins(all_rows),
        by=by,
        folds=_FOLDS if share < 1 else 1,
        device=device,
    )
    totals = gather_totals(selection, settings, jobs, seed=seed, workspace=workspace)
    return make_stats_result(totals, selection, config, estimator=estimator, by=by, share=share)


def gather_totals(
    selection: Selection,
    settings: StatsSettings,
    jobs: Jobs,
    *,
    seed: int = 0,
    workspace: Workspace | None = None,
) -> Totals:
    """Run the pass over the selected rows. `seed` is the one that chose them, if any did."""
    stats_pass = ResumablePass(
        title="Featurizing" if settings.config else "Reading features",
        work=functools.partial(summarize_task, settings),
        merge=Totals.merge,
        start=Totals(),
        settings=(settings, seed),
    )
    with contextlib.ExitStack() as stack:
        if settings.config:
            from asrdata.extraction.featurizing import prepare_featurizing  # It imports Numba.

            preparation = prepare_featurizing(jobs, settings.device, [settings.config])
            jobs = stack.enter_context(preparation)
        return stats_pass.run(selection, jobs, workspace)


def make_stats_result(
    totals: Totals,
    selection: Selection,
    config: FeaturizerConfig | None,
    *,
    estimator: Estimator | None = None,
    by: Grouping | None = None,
    share: float = 1.0,
) -> StatsResult:
    """Turn the totals of a pass over `share` of a corpus into a result, or raise for bad rows."""
    folds = list(totals.folds.values())
    rows = selection.ledger.close(sum(fold.utterances for fold in folds), totals.seconds)
    summary = functools.reduce(Summary.__add__, folds)
    standard_errors = None
    if len(folds) > 1:
        standard_errors = {name: estimate_standard_error(folds, name, share) for name in ESTIMATORS}
    warnings = [*selection.ledger.warnings(), *_warn_of_constant_bins(summary, config)]
    if config and totals.resampled:
        message = f"Resampled {counted(totals.resampled, 'row')} to {config.sample_rate} Hz."
        warnings.append(Notice("resampled", message))
    if estimator is None:
        normalizes_utterances = config and config.normalize in ("per_feature", "all_features")
        estimator = "utterance" if normalizes_utterances else "pooled"
    return StatsResult(
        summary=summary,
        estimator=estimator,
        featurizer=config,
        sources=selection.table.corpus.names,
        rows=rows,
        by=by,
        groups=dict(sorted(totals.groups.items())),
        standard_errors=standard_errors,
        warnings=tuple(warnings),
    )


def _find_stored_bins(selection: Selection) -> int:
    """Return the number of bins of the first row whose features can be read, or 0."""
    for utterance in selection.read_utterances():
        with contextlib.suppress(RowError):  # The pass reports it.
            return check_features(utterance).bins
    return 0


def _warn_of_constant_bins(summary: Summary, config: FeaturizerConfig | None) -> Iterator[Notice]:
    mean, std = summary.frames.mean, summary.frames.std()
    is_constant = std <= 1e-12
    # Cepstra and linear spectra vary by orders of magnitude between bins anyway.
    if config and config.log and not config.n_mfcc:
        depth = _NEARLY_EMPTY * config.output_scale / math.log(config.log_base)
        is_constant |= std <= _NEARLY_CONSTANT * std.max()
        is_constant |= mean < np.median(mean) - depth
    bins = np.flatnonzero(is_constant)
    if len(bins):
        yield Notice(
            "constant_bins",
            f"{counted(len(bins), 'bin')} from {bins[0]} to {bins[-1]} are nearly constant or "
            "empty, as when 8 kHz audio is resampled to 16 kHz. Normalizing would blow up their "
            "noise: lower highfreq or sample_rate.",
        )
