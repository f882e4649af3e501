"""From `jobs`, `executor` and `scheduler` to the workers that open audio."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, wait
from typing import TYPE_CHECKING, Any, TypeAlias

from asrdata.errors import AsrDataError, UsageError
from asrdata.runtime import progress
from asrdata.runtime.parallel import Cluster, Jobs, check_jobs, worker_count

if TYPE_CHECKING:
    from distributed import Client

ExecutorLike: TypeAlias = "Executor | Client | None"

_CONNECT_SECONDS = 5
_RECOUNT_SECONDS = 5.0
_WATCH_SECONDS = 0.2
# These log tracebacks when the connection to a scheduler breaks.
_DASK_LOGGERS = ("distributed.client", "distributed.batched", "tornado.application")


@contextlib.contextmanager
def open_workers(jobs: int | None, executor: ExecutorLike, scheduler: str | None) -> Iterator[Jobs]:
    """Give the workers that the arguments name. An `executor` is left running afterwards."""
    if executor is not None and scheduler is not None:
        raise UsageError("Give either executor or scheduler.")
    if scheduler is not None:
        with _open_client(scheduler) as client:
            yield _make_dask_cluster(client, jobs)
    elif hasattr(executor, "get_executor"):
        yield _make_dask_cluster(executor, jobs)
    elif isinstance(executor, Executor):
        slots = worker_count(jobs or getattr(executor, "_max_workers", None))
        yield Cluster(executor, lambda: slots)
    elif executor is not None:
        raise UsageError(f"executor must be an Executor or a Dask client, not {executor!r}.")
    else:
        check_jobs(jobs)
        yield jobs


@contextlib.contextmanager
def _open_client(address: str) -> Iterator[Any]:
    """Connect to a Dask scheduler. If it is lost, our one error stands for Dask's log of that."""
    client = _connect(address)

    def is_worth_logging(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        return client.status == "running" and not isinstance(error, OSError)

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, _DASK_LOGGERS):
            logger.addFilter(is_worth_logging)
            stack.callback(logger.removeFilter, is_worth_logging)
        with client:
            yield client


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise UsageError("--scheduler needs Dask: pip install 'dask[distributed]'") from error
    connecting: Future[Any] = Future()

    def make_client() -> None:
        try:
            connecting.set_result(Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
        except Exception as error:
            connecting.set_exception(error)

    # Dask's timeout does not cover a port that accepts the connection and then stays silent.
    threading.Thread(target=make_client, daemon=True).start()
    advice = "Start it, and give the address that `dask scheduler` prints."
    if not wait([connecting], timeout=2 * _CONNECT_SECONDS).done:
        raise UsageError(f"Cannot reach a Dask scheduler at {address}: nothing answers. {advice}")
    if failure := connecting.exception():
        cause = str(failure).rstrip(".") or type(failure).__name__
        message = f"Cannot reach a Dask scheduler at {address}: {cause}. {advice}"
        raise UsageError(message) from failure
    return connecting.result()


def _require_scheduler(client: Any) -> None:
    if client.status != "running":
        raise AsrDataError(
            "The connection to the Dask scheduler is lost. Start the scheduler again, and then "
            "repeat this run."
        )


class _WatchedExecutor(Executor):
    """Runs work on a Dask client, and stops with an error as soon as its scheduler is lost."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._executor = client.get_executor(pure=False)

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        _require_scheduler(self._client)
        return _WatchedFuture(self._executor.submit(work, *arguments, **keywords), self._client)


class _WatchedFuture(Future[Any]):
    """Offers the `result` and `cancel` of a Dask future, and watches the scheduler meanwhile.

    Dask's own future never finishes if the scheduler dies while the result is being fetched.
    """

    def __init__(self, future: Future[Any], client: Any) -> None:
        super().__init__()
        self._future, self._client = future, client

    def result(self, timeout: float | None = None) -> Any:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self._future.done() and time.monotonic() < deadline:
            _require_scheduler(self._client)
            wait([self._future], timeout=_WATCH_SECONDS)
        if self._future.cancelled():
            _require_scheduler(self._client)
        return self._future.result(timeout=0)

    def cancel(self) -> bool:
        return self._client.status == "running" and self._future.cancel()


def _make_dask_cluster(client: Any, jobs: int | None) -> Cluster:
    """Wrap a Dask client. Workers come and go, as under Slurm, so they are counted now and then."""
    import asyncio  # It is slow to import, and only Dask needs it.

    threads, counted_at = 0, -math.inf

    def count_threads() -> int:
        nonlocal threads, counted_at
        if time.monotonic() - counted_at > _RECOUNT_SECONDS:
            _require_scheduler(client)
            # If the scheduler is slow or has just died, the last count serves.
            with contextlib.suppress(OSError, asyncio.TimeoutError):
                threads = sum(client.nthreads(callback_timeout=_CONNECT_SECONDS).values())
            counted_at = time.monotonic()
        return threads

    if not count_threads():
        # Not an error: an adaptive cluster starts its workers only once there is work.
        progress.note("The Dask scheduler has no workers yet. Waiting for one.")
    return Cluster(_WatchedExecutor(client), lambda: worker_count(jobs or max(1, count_threads())))
