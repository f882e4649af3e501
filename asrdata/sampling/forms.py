"""The forms that rows take before they are sampled, in the order of NeMo's Lhotse loader.

A row gets a copy for each alternative text, and those a copy at each further speed. Then all are
truncated, cut into windows, and padded.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from asrdata.config.nemo.loader_settings import NemoLoader
from asrdata.data.table import Table
from asrdata.limits import check_limit
from asrdata.sampling.parts import Part
from asrdata.sampling.pool import Mask, Pool, Seconds, count_samples

_SUPERVISION_TOLERANCE = 1e-3  # seconds by which Lhotse lets a supervision overhang its cut


def make_pool(table: Table, parts: Sequence[Part], sample_rate: int) -> tuple[Pool, Mask | None]:
    """Make every form of the table's rows. Also say which ones are padded, if any can be."""
    pool = Pool(table.seconds, table.tokens, table.supervised_seconds, table.supervisions)
    if parts[0].lhotse_loader and len(texts := table.alt_texts):
        pool = pool.add_texts(texts.rows.astype(np.int32), texts.tokens)
    if any(part.config.perturb_speed for part in parts):
        pool = pool.perturb_speed(sample_rate)
    loaders = [loader for part in parts if (loader := part.lhotse_loader)]

    def spread_setting(pool: Pool, read: Callable[[NemoLoader], Any]) -> Any:
        """Give a setting for each row of the pool, or just once if all have the same."""
        values = [read(loader) for loader in loaders]
        if len(set(values)) == 1:
            return values[0]
        return pool.spread(np.repeat(values, [part.rows.stop - part.rows.start for part in parts]))

    uncropped = pool.seconds
    if any(loader.truncate_duration for loader in loaders):
        longest = spread_setting(pool, lambda loader: loader.truncate_duration or math.inf)
        keeps_end = spread_setting(pool, lambda loader: loader.truncate_offset_type == "end")
        pool = _truncate(pool, longest, keeps_end, sample_rate)
    if any(loader.cut_into_windows_duration for loader in loaders):
        length = spread_setting(pool, lambda loader: loader.cut_into_windows_duration or 0.0)
        hop = spread_setting(pool, lambda loader: loader.cut_into_windows_hop or 0.0)
        pool = _cut_into_windows(pool, length, np.where(hop, hop, length), sample_rate)
        uncropped = pool.windows.extend(uncropped) if pool.windows else uncropped
    if not all(loader.keep_excessive_supervisions for loader in loaders):
        drops_text = spread_setting(pool, lambda loader: not loader.keep_excessive_supervisions)
        has_prompt = spread_setting(pool, lambda loader: loader.prompt_format is not None)
        is_cropped = pool.seconds < uncropped - _SUPERVISION_TOLERANCE
        pool = _drop_supervisions(pool, is_cropped & drops_text, has_prompt)
    if not any(loader.pad_min_duration for loader in loaders):
        return pool, None
    shortest = spread_setting(pool, lambda loader: loader.pad_min_duration or 0.0)
    return replace(pool, seconds=np.maximum(pool.seconds, shortest)), pool.seconds < shortest


def _truncate(pool: Pool, longest: Any, keeps_end: Any, sample_rate: int) -> Pool:
    """Crop the longer rows. A random offset changes no length, and is taken to be 0."""
    is_longer = pool.seconds > longest
    cropped = count_samples(np.minimum(pool.seconds, longest), sample_rate) / sample_rate
    seconds = np.where(is_longer, cropped, pool.seconds)
    return replace(pool, seconds=seconds, starts=np.where(keeps_end, pool.seconds - seconds, 0.0))


def _cut_into_windows(pool: Pool, length: Any, hop: Any, sample_rate: int) -> Pool:
    """Cut rows as Lhotse's `cut_into_windows` does. Those with a `length` of 0 stay whole."""
    is_cut = np.broadcast_to(length > 0, len(pool))
    length = np.where(is_cut, length, pool.seconds)
    hop = np.where(is_cut, hop, pool.seconds)
    hops = np.ceil(np.maximum(pool.seconds - length, 0) / hop)
    counts = hops + (pool.seconds - hops * hop > 0)
    check_limit("the number of rows that a loader adds", counts.sum() - len(pool))
    pool = pool.add_windows(counts.astype(np.int64))
    assert pool.windows is not None
    windows = pool.windows
    offsets: Seconds = windows.extend(hop) * windows.number_copies(
        np.arange(len(pool), dtype=np.int32)
    )
    samples_left = count_samples(pool.seconds, sample_rate) - count_samples(offsets, sample_rate)
    samples = np.minimum(count_samples(windows.extend(length), sample_rate), samples_left)
    return replace(
        pool,
        seconds=np.where(windows.extend(is_cut), samples / sample_rate, pool.seconds),
        starts=offsets if pool.starts is None else pool.starts + offsets,
    )


def _drop_supervisions(pool: Pool, is_dropped: Mask, has_prompt: Any) -> Pool:
    """Take the text from these rows. The tokens of a prompt belong to the cut, and stay."""
    return replace(
        pool,
        tokens=np.where(is_dropped & np.logical_not(has_prompt), np.int32(0), pool.tokens),
        supervised_seconds=np.where(is_dropped, 0.0, pool.supervised_seconds),
        supervisions=np.where(is_dropped, np.int32(0), pool.supervisions),
    )
