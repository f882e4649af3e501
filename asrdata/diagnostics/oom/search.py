"""The largest batch that fits in each bucket, in few probes."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.config.budget import TERMS
from asrdata.config.nemo.writing import format_yaml
from asrdata.diagnostics.batches.lhotse_snippet import make_lhotse_snippet
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.oom.estimate.parts import MemoryEstimate
from asrdata.diagnostics.oom.probes import Outcome
from asrdata.reprs import ShortRepr
from asrdata.runtime import progress
from asrdata.sampling.choosing import choose_tuned_sampler, list_train_ds_keys
from asrdata.sampling.optimal_bins import (
    choose_duration_edges,
    make_optimal_bins,
    round_up_last_edge,
)

MAX_BATCH_SIZE = 4096
_CLOSE_ENOUGH = 1.02
_TRUSTED_GROWTH = 8  # a probe is at most this many times as large as anything measured


@dataclass(frozen=True)
class BucketFit:
    """The largest batch that fitted in one bucket."""

    seconds: float
    tokens: int
    batch_size: int  # 0 if not even one row fits
    peak_bytes: int | None  # of the probe that confirmed it
    estimate: MemoryEstimate | None = None  # its parts, if it is estimated for a GPU


@dataclass(frozen=True, repr=False)
class SearchResult(ShortRepr):
    """The largest batch of each bucket, and the model of memory that guided the search."""

    bucket_duration_bins: tuple[Any, ...]
    buckets: tuple[BucketFit, ...]
    model: dict[str, float]  # bytes: a constant, and for each unit of each padded shape
    margin: float
    probes: int
    # The sizes as YAML for NeMo's train_ds and as Python for Lhotse, if every bucket holds a row.
    nemo_snippet: str | None = None
    lhotse_snippet: str | None = None


class MemoryModel:
    """Predicts a batch's peak from the probes so far.

    peak = constant + a·B + b·B·T + c·B·T² + d·B·U + e·B·T·U, with no negative weight.
    """

    def __init__(self) -> None:
        self._terms: list[NDArray[np.float64]] = []
        self._peaks: list[int] = []
        self.weights = np.zeros(1 + len(TERMS))

    def add(self, size: int, seconds: float, tokens: int, peak_bytes: int) -> None:
        self._terms.append(_compute_terms(size, seconds, tokens))
        self._peaks.append(peak_bytes)
        self.weights = _fit_non_negative(np.array(self._terms), np.array(self._peaks, float))

    def predict_largest_size(self, seconds: float, tokens: int, target_bytes: float) -> int:
        row = _compute_terms(1, seconds, tokens)[1:]
        fitting = (target_bytes - self.weights[0]) / max(self.weights[1:] @ row, 1.0)
        measured = max((terms[2] for terms in self._terms), default=0.0) / seconds
        return int(max(1, min(fitting, _TRUSTED_GROWTH * measured)))


def search_sizes(
    run: Run,
    probe: Callable[[int, float, int], Outcome],
    available_bytes: int,
    margin: float,
) -> SearchResult:
    """Find each bucket's largest batch size. `probe` tries a size, seconds and tokens."""
    config, kept = run.config, run.supply.kept
    seconds, tokens = run.pool.seconds[kept], run.pool.tokens[kept]
    edges = choose_duration_edges(seconds, config)
    bins, buckets = make_optimal_bins(seconds, tokens, edges, config.token_buckets)
    bins = round_up_last_edge(bins)
    most_tokens = np.zeros(len(bins), np.int64)
    np.maximum.at(most_tokens, buckets, tokens)
    model, probes, fits = MemoryModel(), 0, {}

    def probe_and_learn(size: int, seconds: float, tokens: int) -> Outcome:
        nonlocal probes
        probes += 1
        outcome = probe(size, seconds, tokens)
        if outcome.peak_bytes is not None:
            model.add(size, seconds, tokens, outcome.peak_bytes)
        return outcome

    # The extremes and the middle come first, after which the model only has to interpolate.
    last = len(bins) - 1
    with progress.task("Searching", len(bins), "buckets") as advance:
        for bucket in dict.fromkeys([last, 0, last // 2, *range(last)]):
            longest = float(bins.seconds[bucket]) / (config.min_speed or 1.0)
            target = available_bytes * (1 - margin)
            fits[bucket] = _find_largest_fit(
                longest, int(most_tokens[bucket]), target, model, probe_and_learn
            )
            advance(1)
    weights = dict(zip(("constant", *TERMS), model.weights.tolist(), strict=True))
    found = SearchResult(bins, tuple(fits[b] for b in range(len(bins))), weights, margin, probes)
    return _add_snippets(found, run)


def _add_snippets(found: SearchResult, run: Run) -> SearchResult:
    sizes = [bucket.batch_size for bucket in found.buckets]
    if not all(sizes):
        return found
    options, is_tarred = run.supply.options, run.corpus.is_tarred
    tuned = choose_tuned_sampler(run.config, found.bucket_duration_bins, sizes, is_tarred=is_tarred)
    return replace(
        found,
        nemo_snippet=format_yaml(list_train_ds_keys(tuned, options, is_tarred=is_tarred)),
        lhotse_snippet=make_lhotse_snippet(tuned, options),
    )


def _find_largest_fit(
    seconds: float,
    tokens: int,
    target_bytes: float,
    model: MemoryModel,
    probe: Callable[[int, float, int], Outcome],
) -> BucketFit:
    best, too_large = BucketFit(seconds, tokens, 0, None), MAX_BATCH_SIZE + 1
    size = min(model.predict_largest_size(seconds, tokens, target_bytes), MAX_BATCH_SIZE)
    while True:
        outcome = probe(size, seconds, tokens)
        peak = outcome.peak_bytes
        if peak is not None and peak <= target_bytes:
            best = BucketFit(seconds, tokens, size, peak, outcome.estimate)
        else:
            too_large = size
        if peak is None:
            size = (best.batch_size + too_large) // 2
        else:  # This bucket's own measurement says more than the model does.
            constant = model.weights[0] if model.weights[0] < peak else 0.0
            size = int(size * min((target_bytes - constant) / (peak - constant), _TRUSTED_GROWTH))
        size = min(max(size, 1), too_large - 1)
        if size <= best.batch_size * _CLOSE_ENOUGH:
            return best


def _compute_terms(size: int, seconds: float, tokens: int) -> NDArray[np.float64]:
    return np.array([1, *(size * np.array([1, seconds, seconds**2, tokens, seconds * tokens]))])


def _fit_non_negative(
    terms: NDArray[np.float64], peaks: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Fit weights of at least 0 by trying every subset of terms. Of equal fits, the least wins."""
    scale = np.maximum(terms.max(axis=0), 1.0)
    best, least = np.zeros(terms.shape[1]), np.inf
    # B·T comes first: a single measurement is best explained by it.
    columns = (2, 0, 1, 3, 4, 5)
    for count in range(1, min(len(peaks), len(columns)) + 1):
        for chosen in map(list, itertools.combinations(columns, count)):
            weights = np.linalg.lstsq((terms / scale)[:, chosen], peaks, rcond=None)[0]
            error = np.linalg.norm((terms / scale)[:, chosen] @ weights - peaks) / peaks.max()
            if weights.min() >= 0 and error < least - 1e-6:
                best, least = np.zeros(len(best)), error
                best[chosen] = weights / scale[chosen]
    return best
