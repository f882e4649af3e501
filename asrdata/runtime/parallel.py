"""One ordered, bounded map over tasks: on this machine's cores, or on a cluster."""

import contextlib
import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias, TypeVar

from asrdata import __version__
from asrdata.errors import AsrDataError, UsageError
from asrdata.limits import check_limit

Item = TypeVar("Item")
Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Cluster:
    """Workers that somebody else has started. They get their work pickled."""

    executor: Executor
    slots: Callable[[], int]  # how many tasks it can work on at once, for now


Jobs: TypeAlias = Cluster | int | None  # a number of threads; None is one for each core


def check_jobs(jobs: int | None) -> None:
    """Refuse a number of jobs below 1 or beyond its limit."""
    if jobs is None:
        return
    check_limit("jobs", jobs)
    if jobs < 1:
        raise UsageError(f"jobs must be at least 1, not {jobs}.")


def worker_count(jobs: int | None) -> int:
    """`jobs`, or the number of cores that this process may use."""
    if jobs is None:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    check_jobs(jobs)
    return jobs


def split_into_blocks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield lists of `size` items, and a last one with the rest."""
    remaining = iter(items)
    while block := list(islice(remaining, size)):
        yield block


def map_tasks(
    work: Callable[[Task], Result], tasks: Iterable[Task], jobs: Jobs
) -> Iterator[Result]:
    """Yield `work(task)` for each task, in their order, so that nothing depends on `jobs`.

    Local workers are threads: decoding, FFTs and our compiled loops all release the GIL, and
    threads need no `__main__` guard, import torch only once, and cannot be left behind.
    """
    if isinstance(jobs, Cluster):
        calls = (functools.partial(_on_worker, __version__, work, task) for task in tasks)
        yield from _in_order(calls, jobs, _worker_failures)
    elif (workers := worker_count(jobs)) == 1:
        yield from map(work, tasks)
    else:
        with ThreadPoolExecutor(workers) as pool:
            calls = (functools.partial(work, task) for task in tasks)
            yield from _in_order(calls, Cluster(pool, lambda: workers), contextlib.nullcontext)


def _in_order(
    calls: Iterable[Callable[[], Result]],
    cluster: Cluster,
    guard: Callable[[], contextlib.AbstractContextManager[None]],
) -> Iterator[Result]:
    in_flight: deque[Future[Result]] = deque()

    def oldest() -> Result:
        with guard():
            result = in_flight[0].result()
        in_flight.popleft()
        return result

    try:
        for call in calls:
            with guard():
                in_flight.append(cluster.executor.submit(call))
                most = 2 * cluster.slots()
            while len(in_flight) > most:
                yield oldest()
        while in_flight:
            yield oldest()
    finally:
        for future in in_flight:
            future.cancel()


def _on_worker(version: str, work: Callable[[Task], Result], task: Task) -> Result:
    if version != __version__:
        raise UsageError(f"A worker has asrdata {__version__}, not {version}. Install the same.")
    return work(task)


@contextlib.contextmanager
def _worker_failures() -> Iterator[None]:
    try:
        yield
    except AsrDataError:
        raise
    except Exception as error:
        raise AsrDataError(
            f"The workers failed: {type(error).__name__}: {str(error).rstrip('.')}. Check that "
            "they are running, have asrdata installed and have enough memory."
        ) from error
