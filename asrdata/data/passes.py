"""Work on the audio of every utterance, in shards that do not depend on who does it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from asrdata.audio.headers import read_info
from asrdata.data.clips import Clip, inspect
from asrdata.data.ledger import Ledger, Problem
from asrdata.data.reading import Block
from asrdata.data.utterance import Utterance
from asrdata.errors import RowError
from asrdata.runtime import progress
from asrdata.runtime.parallel import Jobs, map_tasks, split_into_blocks

Value = TypeVar("Value")

_SHARD_ROWS = 256
# Enough work to outweigh a trip to a cluster's worker, and little enough to hold many results.
_SHARD_SECONDS = 300.0


def shards_for(utterances: Iterable[Utterance], *, decoding: bool) -> Iterator[Block]:
    if not decoding:
        yield from split_into_blocks(utterances, _SHARD_ROWS)
        return
    shard, seconds = [], 0.0
    for utterance in utterances:
        shard.append(utterance)
        seconds += utterance.duration
        if seconds >= _SHARD_SECONDS or len(shard) == _SHARD_ROWS:
            yield shard
            shard, seconds = [], 0.0
    if shard:
        yield shard


def map_clips(
    work: Callable[[Clip], Value],
    utterances: Iterable[Utterance],
    ledger: Ledger,
    *,
    jobs: Jobs,
    decoding: bool,
    title: str,
    total: int | None = None,
) -> Iterator[tuple[Clip, Value]]:
    """Inspect each utterance and do `work` on it, in parallel and in order.

    Rows that raise a `RowError` go to the ledger instead.
    """
    shards = shards_for(utterances, decoding=decoding)
    with progress.task(title, total) as advance:
        for rows, results, problems in map_tasks(functools.partial(_on_shard, work), shards, jobs):
            for problem in problems:
                ledger.add(problem)
            yield from results
            advance(rows)


def each_clip(
    work: Callable[[Clip], Value], shard: Block, problems: list[Problem]
) -> Iterator[tuple[Clip, Value]]:
    """The same within one shard. It adds to `problems`."""
    info_of = functools.cache(read_info)  # Segments of one recording come together.
    for utterance in shard:
        try:
            clip = inspect(utterance, info_of)
            value = work(clip)
        except RowError as error:
            problems.append(utterance.problem(error.kind, error.message))
            continue
        problems.extend(clip.notes)
        yield clip, value


def _on_shard(
    work: Callable[[Clip], Value], shard: Block
) -> tuple[int, list[tuple[Clip, Value]], list[Problem]]:
    problems: list[Problem] = []
    return len(shard), list(each_clip(work, shard, problems)), problems
