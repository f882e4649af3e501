"""Choosing between threads, one core and processes, from how a pass over rows is going.

Threads start at once and share everything, but the Python for each row runs in one at a time. They
suit rows that spend their time in a decoder, or waiting for storage. On quick rows they only queue
up for Python's lock, and two are slower than one. Those rows stay with the caller, until enough of
them are in sight to pay for starting processes.
"""

import contextlib
import functools
import itertools
import operator
import pickle
import time
from collections.abc import Callable, Generator, Iterable, Sized
from concurrent.futures import Future
from typing import Any, Generic, NamedTuple, TypeVar

from asrdata.runtime.parallel import (
    Cluster,
    Jobs,
    Threads,
    map_tasks,
    start_processes,
    worker_count,
)

Task = TypeVar("Task", bound=Sized)
Result = TypeVar("Result")

MAX_PROCESSES = 32

_QUICK_ROW_SECONDS = 0.0006  # Threads pay off for a row that takes longer.
_SECONDS_TO_JUDGE = 0.2  # of the pass, before its rate says anything
_SECONDS_WORTH_PROCESSES = 2.0  # of the pass that is left; starting them takes about half a second
_MAX_PICKLING_SHARE = 0.4  # of a task's own time


class _Timing(NamedTuple):
    rows: int
    seconds: float
    cpu_seconds: float


def map_paced(
    work: Callable[[Task], Result],
    tasks: Iterable[Task],
    jobs: Jobs,
    *,
    total: int | None = None,
    agree: Callable[[Result, Result], bool] = operator.eq,
) -> Generator[Result, None, None]:
    """Do what `map_tasks` does, on the kind of local workers that suits the tasks.

    The length of a task is its number of rows, and `total` is their sum, if that is known. A new
    process first repeats one task, and gets others only if its result and ours `agree`.
    """
    if isinstance(jobs, Cluster | Threads) or worker_count(jobs) == 1:
        yield from map_tasks(work, tasks, jobs)
        return
    with contextlib.ExitStack() as stack:
        pacer = _Pacer(work, agree, worker_count(jobs), total, stack)
        timed_work = functools.partial(_time_work, work)
        for workers, stretch in itertools.groupby(tasks, pacer.choose_workers):
            for result, timing in map_tasks(timed_work, stretch, workers):
                pacer.record(result, timing, was_alone=workers == 1)
                yield result


class _Pacer(Generic[Task, Result]):
    """Watches the finished tasks, and says who should do the next."""

    def __init__(
        self,
        work: Callable[[Task], Result],
        agree: Callable[[Result, Result], bool],
        threads: int,
        total: int | None,
        stack: contextlib.ExitStack,
    ) -> None:
        self._work, self._agree = work, agree
        self._threads, self._total, self._stack = threads, total, stack
        self._process_count = min(threads, worker_count(None), MAX_PROCESSES)
        self._works_alone = False
        self._quick_streak = 0  # tasks in a row that took threads little of the processor's time
        self._streak_needed = 1
        self._last: tuple[Result, _Timing] | None = None
        self._began = 0.0  # when the first task ended, with its imports and compiling behind it
        self._rows = 0  # since then
        self._may_start_processes = self._process_count > 1
        self._processes: Cluster | None = None
        self._tasks_begun = self._tasks_finished = 0
        self._rehearsal: _Rehearsal[Result] | None = None

    def choose_workers(self, task: Task) -> Jobs:
        """Choose the workers for a task. Processes get none until all of them are ready."""
        if self._may_start_processes and self._would_gain_from_processes():
            self._may_start_processes = False
            self._start_processes(task)
        self._tasks_begun += 1
        if self._rehearsal and self._rehearsal.is_over():
            if self._rehearsal.has_succeeded(self._agree):
                self._processes = self._rehearsal.processes
            self._rehearsal = None
        return self._processes or (1 if self._works_alone else self._threads)

    def record(self, result: Result, timing: _Timing, *, was_alone: bool) -> None:
        """Take note of a finished task."""
        if self._rehearsal and self._rehearsal.task_number == self._tasks_finished:
            self._rehearsal.expected.set_result(result)
        self._tasks_finished += 1
        if self._last is None:
            self._began = time.monotonic()
        else:
            self._rows += timing.rows
        self._last = result, timing
        quick_seconds = timing.rows * _QUICK_ROW_SECONDS
        if not was_alone:
            self._quick_streak = self._quick_streak + 1 if timing.cpu_seconds < quick_seconds else 0
            self._works_alone = self._quick_streak >= self._streak_needed
        elif timing.seconds > quick_seconds:
            # Among threads, waiting for storage looks like waiting for the lock. Only working
            # alone tells them apart, so that is tried ever more rarely.
            self._works_alone, self._quick_streak = False, 0
            self._streak_needed *= 8

    def _would_gain_from_processes(self) -> bool:
        """Tell whether Python's lock sets the pace, and will for long enough."""
        seconds = time.monotonic() - self._began
        if not self._rows or seconds < _SECONDS_TO_JUDGE:
            return False
        row_seconds = seconds / self._rows
        # Without a total, or past one that was only a guess, the pass is taken to be halfway.
        seconds_left = seconds
        if self._total and self._rows < self._total:
            seconds_left = (self._total - self._rows) * row_seconds
        # Enough threads are held up by the lock on slow rows too.
        is_bound_by_lock = self._works_alone or row_seconds < _QUICK_ROW_SECONDS
        return is_bound_by_lock and seconds_left > _SECONDS_WORTH_PROCESSES

    def _start_processes(self, task: Task) -> None:
        """Start processes in the background, unless handing them work would eat up the gain."""
        assert self._last is not None
        result, timing = self._last
        start = time.thread_time()
        try:
            call = pickle.dumps(functools.partial(self._work, task))
            pickle.loads(call)
            pickle.loads(pickle.dumps(result))
        except (pickle.PicklingError, AttributeError, TypeError):  # a closure, a lock or the like
            return
        if time.thread_time() - start > _MAX_PICKLING_SHARE * timing.cpu_seconds:
            return
        processes = self._stack.enter_context(start_processes(self._process_count))
        self._rehearsal = _Rehearsal(processes, call, self._tasks_begun)


class _Rehearsal(Generic[Result]):
    """One task that every new process repeats, which makes it import and compile all it needs.

    It also shows whether the work relies on something that only our process has, such as a class
    of the user's script, or a file system that lies in memory.
    """

    def __init__(self, processes: Cluster, call: bytes, task_number: int) -> None:
        self.processes, self.task_number = processes, task_number
        self.expected: Future[Result] = Future()
        self._results: list[Future[Result]] = [
            processes.executor.submit(_run_pickled, call) for _ in range(processes.slots())
        ]

    def is_over(self) -> bool:
        return all(future.done() for future in (self.expected, *self._results))

    def has_succeeded(self, agree: Callable[[Result, Result], bool]) -> bool:
        expected = self.expected.result()
        return all(not one.exception() and agree(one.result(), expected) for one in self._results)


def _time_work(work: Callable[[Task], Result], task: Task) -> tuple[Result, _Timing]:
    start, cpu_start = time.monotonic(), time.thread_time()
    result = work(task)
    return result, _Timing(len(task), time.monotonic() - start, time.thread_time() - cpu_start)


def _run_pickled(call: bytes) -> Any:
    return pickle.loads(call)()
