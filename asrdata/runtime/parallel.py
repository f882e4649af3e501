"""One ordered, bounded map over tasks: on this machine's cores, or on a cluster."""

import contextlib
import errno
import functools
import os
import pickle
import queue
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, TypeVar

from asrdata import __version__
from asrdata.errors import AsrDataError, UsageError
from asrdata.limits import check_limit

Item = TypeVar("Item")
Task = TypeVar("Task")
Result = TypeVar("Result")

_PIPE_BYTES = 1 << 20  # the most that Linux allows by default
_EXIT_SECONDS = 1.0  # A process closes its pipes a moment before it has a status.
_PACKAGE_PARENT = str(Path(__file__).parents[2])
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Cluster:
    """Workers outside this process. They get their work pickled."""

    executor: Executor
    slots: Callable[[], int]  # how many tasks it can work on at once, for now
    is_local: bool = False  # whether we started them ourselves, on this machine


class Threads(int):
    """A number of jobs that must be threads of this process, such as those that share a GPU."""


Jobs: TypeAlias = Cluster | int | None  # a number of local workers; None is one for each core


def check_jobs(jobs: int | None) -> None:
    """Refuse a number of jobs below 1 or beyond its limit."""
    if jobs is None:
        return
    check_limit("jobs", jobs)
    if jobs < 1:
        raise UsageError(f"jobs must be at least 1, not {jobs}.")


def worker_count(jobs: int | None) -> int:
    """Count the workers: `jobs`, or else the cores that this process may use."""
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
        calls = (functools.partial(_run_on_worker, __version__, work, task) for task in tasks)
        yield from _run_in_order(calls, jobs, explain_worker_failures)
    elif (workers := worker_count(jobs)) == 1:
        yield from map(work, tasks)
    else:
        with ThreadPoolExecutor(workers, initializer=_pass_on_current_gpu()) as pool:
            calls = (functools.partial(work, task) for task in tasks)
            yield from _run_in_order(calls, Cluster(pool, lambda: workers), contextlib.nullcontext)


def _pass_on_current_gpu() -> Callable[[], None] | None:
    """Make a function that puts a new thread on this one's GPU. Torch starts each on GPU 0."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return None
    return functools.partial(cuda.set_device, cuda.current_device())


def read_ahead(items: Iterator[Item], count: int = 4) -> Generator[Item, None, None]:
    """Yield the items while a thread makes the next few. None may not be among them."""
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(lambda: next(items, None)) for _ in range(count))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(lambda: next(items, None)))
            yield item


@contextlib.contextmanager
def start_processes(count: int) -> Iterator[Cluster]:
    """Start local processes, for work on which threads would wait for the GIL.

    Unlike those of `multiprocessing`, they neither fork this process nor import its `__main__`, so
    they are safe in any training script. Each ends when its pipe closes, even if we are killed.
    """
    with contextlib.closing(_ProcessPool(count)) as pool:
        yield Cluster(pool, lambda: count, is_local=True)


class _ProcessPool(Executor):
    """Fresh interpreters, each started and served by one of our threads."""

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count)
        self._started: list[subprocess.Popen[bytes]] = []
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return self._threads.submit(self._run, functools.partial(work, *arguments, **keywords))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._started:
            process.kill()
        self._threads.shutdown()
        for process in self._started:
            with contextlib.suppress(BrokenPipeError), process:  # This closes its pipes and waits.
                process.kill()

    def _run(self, call: Callable[[], Any]) -> Any:
        try:
            process = self._idle.get_nowait()
        except queue.Empty:
            process = self._start_process()
        assert process.stdin and process.stdout
        try:
            pickle.dump(call, process.stdin)
            process.stdin.flush()
            has_failed, result = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError) as error:
            raise _explain_lost_process(process) from error
        self._idle.put(process)
        if has_failed:
            raise result
        return result

    def _start_process(self) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(
            [sys.executable, "-c", _WORKER_PROGRAM, _PACKAGE_PARENT, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # The processes fill the cores. Lhotse resamples with torch, whose threads would too.
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for us to handle.
        )
        self._started.append(process)
        assert process.stdin and process.stdout
        _widen_pipe(process.stdin.fileno())
        _widen_pipe(process.stdout.fileno())
        return process


def _explain_lost_process(process: "subprocess.Popen[bytes]") -> AsrDataError:
    """Say how a process has ended, to a user who may not know that there were any."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_EXIT_SECONDS)
    status = process.returncode or 0
    ending = f"was killed by signal {-status}" if status < 0 else "stopped answering"
    return AsrDataError(
        f"The workers failed: a process that asrdata started {ending}. If memory ran out, give "
        "fewer --jobs. With --jobs 1 it starts none."
    )


def _widen_pipe(descriptor: int) -> None:
    """Let a pipe hold a whole task, since our thread needs the GIL again for each part of one."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(PermissionError):  # The user's pipes have reached their limit.
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


# The pipes move to descriptors of their own, so that nothing else can print into them. The package
# is taken from where ours lies: after a `chdir`, our `sys.path` may lead to another copy or none.
_WORKER_PROGRAM = """
import os, sys
requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
for descriptor in 0, 1:
    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
sys.path[:] = sys.argv[1:]
import asrdata
del sys.path[0]
from asrdata.runtime.parallel import serve_calls
serve_calls(requests, replies)
"""


def serve_calls(requests: BinaryIO, replies: BinaryIO) -> None:
    """Run pickled calls in a worker process, until the process that started it is gone."""
    with contextlib.suppress(EOFError, BrokenPipeError), replies:
        while True:
            call = pickle.load(requests)
            try:
                reply = False, call()
            except Exception as error:
                reply = True, error
            pickle.dump(reply, replies)
            replies.flush()


def _run_in_order(
    calls: Iterable[Callable[[], Result]],
    cluster: Cluster,
    guard: Callable[[], contextlib.AbstractContextManager[None]],
) -> Iterator[Result]:
    in_flight: deque[Future[Result]] = deque()

    def wait_for_oldest() -> Result:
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
                yield wait_for_oldest()
        while in_flight:
            yield wait_for_oldest()
    finally:
        for future in in_flight:
            future.cancel()


def _run_on_worker(version: str, work: Callable[[Task], Result], task: Task) -> Result:
    if version != __version__:
        raise UsageError(f"A worker has asrdata {__version__}, not {version}. Install the same.")
    return work(task)


@contextlib.contextmanager
def explain_worker_failures() -> Iterator[None]:
    """Turn an unexpected error of a cluster into one that says what to check."""
    try:
        yield
    except AsrDataError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _DISK_FULL:
            raise  # It is explained as if the caller had been writing.
        raise AsrDataError(
            f"The workers failed: {type(error).__name__}: {str(error).rstrip('.')}. Check that "
            "they are running, have asrdata installed and have enough memory."
        ) from error
