"""One ordered, bounded map over shards of work."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from asrdata.errors import UsageError

Shard = TypeVar("Shard")
Result = TypeVar("Result")


def worker_count(jobs: int | None) -> int:
    """`jobs`, or the number of cores that this process may use."""
    if jobs is None:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    if jobs < 1:
        raise UsageError(f"jobs must be at least 1, not {jobs}.")
    return jobs


def shards_of(items: Iterable[Shard], size: int) -> Iterator[list[Shard]]:
    """Lists of `size` items, and a last one with the rest."""
    remaining = iter(items)
    while shard := list(islice(remaining, size)):
        yield shard


def map_shards(
    work: Callable[[Shard], Result], shards: Iterable[Shard], jobs: int | None
) -> Iterator[Result]:
    """Results in the order of the shards, so that they never depend on `jobs`.

    Workers are threads: decoding, FFTs and our compiled loops all release the GIL, and threads
    need no `__main__` guard in the caller's script and no second import of torch.
    """
    workers = worker_count(jobs)
    if workers == 1:
        yield from map(work, shards)
        return
    pool = ThreadPoolExecutor(workers)
    in_flight: deque[Future[Result]] = deque()
    try:
        for shard in shards:
            in_flight.append(pool.submit(work, shard))
            if len(in_flight) > 2 * workers:
                yield in_flight.popleft().result()
        while in_flight:
            yield in_flight.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
