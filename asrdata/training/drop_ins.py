"""Lhotse's two sampler diagnostics, with more in them and without side effects."""

import dataclasses
import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from asrdata.config.fields import check_number
from asrdata.config.reading import ReadOptions
from asrdata.config.tokenizers import TokenizerLike, name_tokenizer
from asrdata.data.tokenizers import Tokenizer, load_tokenizer
from asrdata.errors import AsrDataWarning, Notice, counted
from asrdata.limits import check_limit
from asrdata.live.copies import copy_stages
from asrdata.live.generators import preserve_generators
from asrdata.live.recording import ENDLESS_CAP, SAFETY_CAP
from asrdata.live.replaying import CannotReplay
from asrdata.live.stages import is_endless
from asrdata.live.tokens import count_tokens
from asrdata.runtime.parallel import split_into_blocks
from asrdata.sampling.criteria import CRITERIA, Criterion, evaluate
from asrdata.sampling.shapes import BatchShapes
from asrdata.training.replayed_scan import replay_worst_batches

_log = logging.getLogger("asrdata")


def find_pessimistic_batches(
    sampler: Any,
    batch_tuple_index: int = 0,
    *,
    epochs: int = 1,
    max_batches: int | None = None,
    tokenizer: TokenizerLike = "chars",
    criteria: Mapping[str, Criterion] | None = None,
) -> tuple[dict[str, Any], dict[str, float]]:
    """Find the worst batch of any Lhotse sampler under each criterion.

    This replaces Lhotse's function of the same name. It covers this rank's batches from the start
    of the sampler's current epoch. It runs on a copy, so the sampler stays as it is.

    If the cuts come in the same order on every pass, they are read once and all epochs are
    replayed. Otherwise the sampler is run for each. The logger "asrdata" says which, at level INFO.

    Parameters
    ----------
    sampler : lhotse.dataset.CutSampler
        The sampler to scan.
    batch_tuple_index : int, default 0
        Which CutSet to look at, if the sampler yields tuples of them.
    epochs : int, default 1
        The number of epochs to scan.
    max_batches : int, optional
        The most batches to scan in an epoch. By default 10,000 if the sampler is known to have no
        end, and else 500,000.
    tokenizer : path, tokenizer, callable or {"chars", "words"}, default "chars"
        How tokens are counted: by a tokenizer's file or folder, by a loaded tokenizer, or by a
        function from a text to its tokens. See `ReadKwargs`.
    criteria : dict of str to callable, optional
        Further criteria, by name. Each takes arrays with one entry for each batch (`size`,
        `longest_seconds`, `longest_tokens`, `total_seconds`, `total_tokens` and others) and returns
        each batch's value, of which the highest is the worst.

    Returns
    -------
    batches : dict of str to lhotse.CutSet
        The worst batch under each criterion. One that is the worst under several is one object.
    values : dict of str to float
        Each criterion's value for that batch.

    Examples
    --------
    >>> from lhotse.dataset import DynamicCutSampler
    >>> sampler = DynamicCutSampler(asrdata.read_cuts("train.json"), max_cuts=8)
    >>> batches, values = asrdata.find_pessimistic_batches(sampler)
    >>> len(batches["padded_duration"])
    8
    """
    check_number("epochs", epochs, whole=True)
    if isinstance(max_batches, int):
        check_limit("max_batches", max_batches)
    criteria = {**CRITERIA, **(criteria or {})}
    counter = load_tokenizer(tokenizer)
    batches: dict[str, Any] = {}
    values: dict[str, float] = {}
    with preserve_generators(sampler):
        candidates: Iterable[Any]
        try:
            if max_batches:
                raise CannotReplay("max_batches asks for only a part of it")
            options = ReadOptions(tokenizer=name_tokenizer(tokenizer))
            candidates = replay_worst_batches(sampler, epochs, options, criteria)
            _log.info("Replayed %s from one pass over the cuts.", counted(epochs, "epoch"))
        except CannotReplay as reason:
            _log.info("Recording the sampler, because %s.", reason)
            cap = max_batches or (ENDLESS_CAP if is_endless(sampler) else SAFETY_CAP)
            candidates = _scan_batches(sampler, batch_tuple_index, epochs, cap)
        for chunk in split_into_blocks(candidates, 32):
            shapes = _measure_cut_sets(chunk, counter)
            for name, criterion in criteria.items():
                scores = evaluate(name, criterion, shapes)
                if name not in values or scores.max() > values[name]:
                    batches[name], values[name] = chunk[scores.argmax()], scores.max().item()
    if not batches:
        _warn("no_batches", "The sampler yields no batches, so there is no worst one.")
    return batches, values


def report_padding_ratio_estimate(
    sampler: Any,
    n_samples: int = 1000,
    *,
    batch_tuple_index: int = 0,
    tokenizer: TokenizerLike = "chars",
) -> str:
    """Describe the padding in the first batches of any Lhotse sampler.

    This replaces Lhotse's function of the same name. Whatever is not inside a supervision counts as
    padding. The sampler stays as it is.

    Parameters
    ----------
    sampler : lhotse.dataset.CutSampler
        The sampler to measure.
    n_samples : int, default 1000
        The most batches to measure.
    batch_tuple_index : int, default 0
        Which CutSet to look at, if the sampler yields tuples of them.
    tokenizer : path, tokenizer, callable or {"chars", "words"}, default "chars"
        How tokens are counted: by a tokenizer's file or folder, by a loaded tokenizer, or by a
        function from a text to its tokens. See `ReadKwargs`.

    Returns
    -------
    str
        A few lines for a log.

    Examples
    --------
    >>> from lhotse.dataset import DynamicCutSampler
    >>> sampler = DynamicCutSampler(asrdata.read_cuts("train.json"), max_cuts=8)
    >>> print(asrdata.report_padding_ratio_estimate(sampler))
    Per cut: ...
    """
    check_number("n_samples", n_samples, whole=True)
    counter = load_tokenizer(tokenizer)
    durations, supervised, tokens = [], [], []
    with preserve_generators(sampler):
        for batch in islice(_scan_batches(sampler, batch_tuple_index, 1, None), n_samples):
            durations.append(np.sort([cut.duration for cut in batch])[::-1])
            supervised.append(np.array(_sum_supervisions(batch), float))
            tokens.append(np.array(_count_tokens(batch, counter)))
    if not durations:
        _warn("no_batches", "The sampler yields no batches, so there is no padding to report.")
        return ""
    padded = [np.full(len(seconds), seconds[0]) for seconds in durations]
    lines = [
        _describe_padding("cut", np.concatenate(supervised), np.concatenate(padded)),
        _describe_padding(
            "batch", np.array([s.sum() for s in supervised]), np.array([p.sum() for p in padded])
        ),
    ]
    if gaps := [1 - seconds[1:] / seconds[0] for seconds in durations if len(seconds) > 1]:
        mean, nearest, farthest = np.mean([(gap.mean(), gap[0], gap[-1]) for gap in gaps], axis=0)
        lines.append(
            f"Within a batch, cuts fall short of the longest by {mean:.1%} "
            f"(the next longest by {nearest:.1%}, the shortest by {farthest:.1%})."
        )
    slots = sum(len(counts) * counts.max() for counts in tokens)
    ratio = 1 - sum(counts.sum() for counts in tokens) / slots if slots else 0.0
    lines.append(f"Token padding: {ratio:.1%}. Measured on {counted(len(durations), 'batch')}.")
    return "\n".join(lines)


def _scan_batches(sampler: Any, tuple_index: int, epochs: int, cap: int | None) -> Iterator[Any]:
    scanned = copy_stages(sampler)
    for further in range(epochs):
        if further and hasattr(scanned, "set_epoch"):
            scanned.set_epoch(getattr(sampler, "epoch", 0) + further)
        for count, batch in enumerate(scanned):
            if count == cap:
                _warn(
                    "scan_cut_short",
                    f"The sampler has not ended after {cap:,} batches. See max_batches.",
                )
                break
            cuts = batch[tuple_index] if isinstance(batch, tuple) else batch
            if len(cuts):
                yield cuts


def _measure_cut_sets(batches: list[Any], tokenizer: Tokenizer) -> BatchShapes:
    def measure(batch: Any) -> dict[str, float]:
        seconds, tokens = [cut.duration for cut in batch], _count_tokens(batch, tokenizer)
        spans = [span.duration for cut in batch for span in cut.supervisions]
        return {
            "size": len(seconds),
            "longest_seconds": max(seconds),
            "longest_tokens": max(tokens),
            "total_seconds": sum(seconds),
            "total_tokens": sum(tokens),
            "longest_supervised_seconds": max(_sum_supervisions(batch)),
            "total_supervised_seconds": sum(spans),
            "supervisions": len(spans),
        }

    each = list(map(measure, batches))
    names = [field.name for field in dataclasses.fields(BatchShapes)]
    return BatchShapes(**{name: np.array([one[name] for one in each]) for name in names})


def _sum_supervisions(batch: Any) -> list[float]:
    return [sum(span.duration for span in cut.supervisions) for cut in batch]


def _count_tokens(batch: Any, tokenizer: Tokenizer) -> list[int]:
    texts = [" ".join(s.text for s in cut.supervisions if s.text is not None) for cut in batch]
    return count_tokens(list(batch), texts, tokenizer)


def _describe_padding(unit: str, supervised: Any, padded: Any) -> str:
    def describe_spread(seconds: Any) -> str:
        return f"{seconds.mean():.1f}s (std={seconds.std():.1f}s)"

    padding = padded - supervised
    return (
        f"Per {unit}: {describe_spread(supervised)} supervised of {describe_spread(padded)} "
        f"in total, so {describe_spread(padding)} or {padding.mean() / padded.mean():.1%} "
        "is padding."
    )


def _warn(code: str, message: str) -> None:
    warnings.warn(Notice(code, message), AsrDataWarning, stacklevel=3)
