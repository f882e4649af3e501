"""From `jobs`, `executor` and `scheduler` to the workers that open audio."""

import contextlib
import math
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

from asrdata import progress
from asrdata.errors import UsageError
from asrdata.parallel import Cluster, Jobs, worker_count

_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 5.0


@contextlib.contextmanager
def open_workers(jobs: int | None, executor: Any, scheduler: str | None) -> Iterator[Jobs]:
    """`executor` is a `concurrent.futures.Executor` or a Dask client, and is left running."""
    if executor is not None and scheduler is not None:
        raise UsageError("Give either executor or scheduler.")
    if scheduler is not None:
        with _connected(scheduler) as client:
            yield _dask_cluster(client, jobs)
    elif hasattr(executor, "get_executor"):
        yield _dask_cluster(executor, jobs)
    elif isinstance(executor, Executor):
        slots = worker_count(jobs or getattr(executor, "_max_workers", None))
        yield Cluster(executor, lambda: slots)
    elif executor is not None:
        raise UsageError(f"executor must be an Executor or a Dask client, not {executor!r}.")
    else:
        yield jobs


def _connected(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise UsageError("--scheduler needs Dask: pip install 'dask[distributed]'") from error
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot reach a Dask scheduler at {address}: {str(error).rstrip('.')}. "
            "Give the address that `dask scheduler` prints."
        ) from error


def _dask_cluster(client: Any, jobs: int | None) -> Cluster:
    """Workers come and go, as when a Slurm queue starts them, so they are counted now and then."""
    threads, counted_at = 0, -math.inf

    def slots() -> int:
        nonlocal threads, counted_at
        if time.monotonic() - counted_at > _RECOUNT_SECONDS:
            threads, counted_at = sum(client.nthreads().values()), time.monotonic()
        return max(1, threads)

    if not client.nthreads():
        # Not an error: an adaptive cluster starts its workers only once there is work.
        progress.note("The Dask scheduler has no workers yet. Waiting for one.")
    return Cluster(client.get_executor(pure=False), lambda: worker_count(jobs or slots()))
