"""The pass over a corpus that gathers its statistics."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from asrdata.config.features import FeaturizerConfig
from asrdata.config.statistics import ESTIMATORS
from asrdata.diagnostics.statistics.moments import Summary, standard_error
from asrdata.diagnostics.statistics.result import StatsResult
from asrdata.errors import counted
from asrdata.manifests.conversion import DECODING_SHARD_ROWS, count_utterances
from asrdata.manifests.nemo_rows import as_text, language
from asrdata.manifests.problems import Ledger
from asrdata.manifests.reading import map_clips, read_utterances
from asrdata.manifests.sources import Corpus
from asrdata.manifests.to_nemo import row_fields
from asrdata.manifests.utterance import Utterance

GROUPINGS = ("speaker", "language", "source")
_FOLDS = 20
_NEARLY_CONSTANT = 0.05  # of the liveliest bin's standard deviation


def compute_stats(
    corpus: Corpus,
    config: FeaturizerConfig,
    jobs: int | None,
    *,
    estimator: str | None = None,
    by: str | None = None,
    sample: float | None = None,
    seed: int = 0,
    device: str = "cpu",
) -> StatsResult:
    """`sample` is a number of utterances, or below 1 a share of them."""
    total = count_utterances(corpus)
    from asrdata.diagnostics.statistics.featurizing import clip_moments
    from asrdata.training.devices import torch_device

    ledger = Ledger(skip_bad=corpus.options.skip_bad)
    utterances = read_utterances(corpus, ledger)
    generator = np.random.RandomState(seed % 2**32)
    wanted = (
        total
        if sample is None
        else min(total, max(1, round(sample * total if sample < 1 else sample)))
    )
    if wanted < total:
        utterances = _sampled(utterances, generator.permutation(total) < wanted, ledger)
    each_clip: Any = functools.partial(
        map_clips,
        utterances=utterances,
        ledger=ledger,
        jobs=jobs,
        shard_rows=DECODING_SHARD_ROWS,
        title="Featurizing",
        total=wanted,
    )
    folds: dict[Any, Summary] = {}
    groups: dict[Any, Summary] = {}
    seconds, resampled = 0.0, 0
    for clip, moments in clip_moments(config, torch_device(device), each_clip):
        summary = Summary.of_utterance(moments)
        _add(folds, generator.randint(_FOLDS) if wanted < total else 0, summary)
        if by:
            _add(groups, _group_of(clip.utterance, by), summary)
        seconds += clip.duration
        resampled += bool(clip.files) and clip.sample_rate != config.sample_rate
    rows = ledger.close(sum(fold.utterances for fold in folds.values()), seconds)
    whole = functools.reduce(Summary.__add__, folds.values())
    errors = None
    if len(folds) > 1:
        errors = {
            name: standard_error(list(folds.values()), name, wanted / total) for name in ESTIMATORS
        }
    warnings = [*ledger.warnings(), *_constant_bins(whole, config)]
    if resampled:
        warnings.append(f"Resampled {counted(resampled, 'row')} to {config.sample_rate} Hz.")
    by_utterance = config.normalize in ("per_feature", "all_features")
    estimator = estimator or ("utterance" if by_utterance else "pooled")
    return StatsResult(
        whole,
        estimator,
        config,
        corpus.names,
        rows,
        by,
        dict(sorted(groups.items())),
        errors,
        tuple(warnings),
    )


def _sampled(
    utterances: Iterable[Utterance], chosen: Iterable[bool], ledger: Ledger
) -> Iterator[Utterance]:
    for utterance, is_chosen in zip(utterances, chosen, strict=False):
        if is_chosen:
            yield utterance
        else:
            ledger.add_unlisted("sample", 1, utterance.duration)


def _add(summaries: dict[Any, Summary], key: Any, summary: Summary) -> None:
    summaries[key] = summaries[key] + summary if key in summaries else summary


def _group_of(utterance: Utterance, by: str) -> str:
    if by == "source":
        return utterance.source.path
    fields = row_fields(utterance)
    return (language(fields, "lang") if by == "language" else as_text(fields.get(by))) or "unknown"


def _constant_bins(summary: Summary, config: FeaturizerConfig) -> Iterator[str]:
    std = summary.frames.std()
    # Cepstra and linear spectra vary by orders of magnitude between bins anyway.
    limit = _NEARLY_CONSTANT * std.max() if config.log and not config.n_mfcc else 0.0
    if len(constant := np.flatnonzero(std <= max(limit, 1e-12))):
        yield (
            f"{counted(len(constant), 'bin')} from {constant[0]} to {constant[-1]} hardly vary, as when "
            "8 kHz audio is resampled to 16 kHz. Normalizing would blow up their noise: lower "
            "highfreq or sample_rate."
        )
