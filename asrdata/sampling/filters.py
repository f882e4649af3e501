"""The filters that rows have to pass before they are sampled."""

from collections.abc import Iterator

import numpy as np

from asrdata.config.nemo.loader_settings import NemoLoader
from asrdata.data.table import Table
from asrdata.errors import AsrDataError
from asrdata.sampling.parts import Part
from asrdata.sampling.pool import Mask, Pool


def apply_filters(
    table: Table, pool: Pool, part: Part, left: Mask, is_padded: Mask | None
) -> Iterator[tuple[str, Mask]]:
    """Give each filter's name, and the rows that it removes, in NeMo's order.

    The caller takes those out of `left` before it asks for the next filter.
    """
    options, loader = part.corpus.options, part.config.nemo
    yield from options.duration_filters(pool.seconds).items()
    if options.max_tokens is not None:
        yield "max_tokens", pool.tokens > options.max_tokens
    if loader is None:
        return
    if loader.impassable and not getattr(options, loader.impassable, None):
        raise AsrDataError(
            f"NeMo makes no batch: no row passes a {loader.impassable} of 0 or less. For no "
            f"limit, remove train_ds.{loader.impassable} or set it to .inf."
        )
    if loader.use_lhotse:
        for name, is_filtered in _filter_by_fields(table, pool, loader):
            # These filters look only at plain cuts, and padding makes a cut a mixed one.
            yield name, is_filtered if is_padded is None else is_filtered & ~is_padded
    elif loader.max_utts and loader.max_utts > 0 and not part.corpus.is_tarred:
        yield "max_utts", np.cumsum(left) > loader.max_utts
    if loader.has_tokenizer:
        yield from _filter_by_token_rate(pool, loader)


def filters_by_fields(table: Table, pool: Pool, loader: NemoLoader) -> bool:
    """Tell whether the Lhotse loader removes any row for its status or its scores."""
    return any(is_filtered.any() for _, is_filtered in _filter_by_fields(table, pool, loader))


def _filter_by_fields(table: Table, pool: Pool, loader: NemoLoader) -> Iterator[tuple[str, Mask]]:
    if len(table.statuses.names) > 1:
        of_texts = table.alt_texts.statuses.differ_from(loader.keep)
        yield "validation_status", pool.spread(table.statuses.differ_from(loader.keep), of_texts)
    # A score belongs to the supervision, which cropping may have dropped.
    if loader.max_cer is not None:
        yield "max_cer", pool.spread(table.cer > loader.max_cer) & (pool.supervisions > 0)
    if (lowest := loader.min_context_speaker_similarity) is not None:
        is_lower = pool.spread(table.speaker_similarity < lowest)
        yield "min_context_speaker_similarity", is_lower & (pool.supervisions > 0)


def _filter_by_token_rate(pool: Pool, loader: NemoLoader) -> Iterator[tuple[str, Mask]]:
    if loader.min_tps:
        yield "min_tps", pool.tokens / pool.seconds < loader.min_tps
    # A tuple has a limit for each bucket, and is applied when rows are put into buckets.
    if loader.max_tps and not isinstance(loader.max_tps, tuple):
        yield "max_tps", pool.tokens / pool.seconds > loader.max_tps
