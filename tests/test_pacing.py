"""Which workers a pass gets, on a clock that the tasks themselves advance."""

import itertools
import operator
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import asrdata
from asrdata.data import passes
from asrdata.runtime import pacing
from asrdata.runtime.parallel import Threads, map_tasks, start_processes, worker_count
from tests.helpers import row, write_audio, write_rows

ROWS = 1000
QUICK, SLOW = 0.0001, 0.01  # seconds for a row
clock = threading.local()


class Clock:
    """Each thread has a time of its own, and the caller's also runs while it waits."""

    @staticmethod
    def monotonic():
        return getattr(clock, "seconds", 0.0)

    @staticmethod
    def thread_time():
        return getattr(clock, "cpu_seconds", 0.0)


class Rows(SimpleNamespace):
    def __len__(self):
        return ROWS


def work(task):
    clock.seconds = Clock.monotonic() + ROWS * (task.computing + task.waiting)
    clock.cpu_seconds = Clock.thread_time() + ROWS * task.computing
    is_caller = threading.current_thread() is threading.main_thread()
    place = "process" if os.getpid() != task.pid else "caller" if is_caller else "thread"
    return task.number, place


@pytest.fixture(autouse=True)
def use_clock(monkeypatch):
    monkeypatch.setattr(pacing, "time", Clock)


def list_places(
    count, computing, waiting=0.0, jobs=2, work=work, until=None, agree=None, total=None
):
    """Run up to `count` tasks, check their order, and list where each ran."""
    fields = {"computing": computing, "waiting": waiting, "pid": os.getpid()}
    tasks = (Rows(number=number, **fields) for number in range(count))
    places = []
    total = total or count * ROWS
    for number, place in pacing.map_paced(work, tasks, jobs, total=total, agree=agree):
        assert number == len(places)
        places.append(place)
        if until and places[-10:] == [until] * 10:
            break
        if until:
            time.sleep(0.01)  # Processes take real time to start.
    return places


def test_slow_rows_stay_on_threads():
    assert list_places(50, SLOW) == ["thread"] * 50


def test_a_few_quick_rows_stay_with_the_caller():
    assert list_places(15, QUICK)[-8:] == ["caller"] * 8


def test_rows_that_wait_for_storage_go_back_to_threads():
    places = list_places(100, QUICK, waiting=SLOW)
    assert places.count("thread") >= 95


@pytest.mark.skipif(worker_count(None) < 2, reason="One core has no use for processes.")
@pytest.mark.parametrize("total", [None, 2 * ROWS], ids=["counted", "guessed too low"])
def test_many_quick_rows_move_to_processes(total):
    places = list_places(6000, QUICK, until="process", agree=lambda a, b: a[0] == b[0], total=total)
    assert list(dict.fromkeys(places)) == ["thread", "caller", "process"]


@pytest.mark.skipif(worker_count(None) < 2, reason="One core has no use for processes.")
def test_processes_whose_result_differs_get_no_work():
    compared = []

    def disagree(theirs, ours):
        compared.append((theirs[1], ours[1]))
        return False

    def make_tasks():
        for number in itertools.count():
            yield Rows(number=number, computing=QUICK, waiting=0, pid=os.getpid())
            time.sleep(0.01)

    results = pacing.map_paced(work, make_tasks(), 2, agree=disagree)
    for _ in itertools.takewhile(lambda _: not compared, itertools.islice(results, 6000)):
        pass
    assert compared == [("process", "caller")]
    assert [place for _, place in itertools.islice(results, 10)] == ["caller"] * 10
    results.close()


def test_work_that_cannot_be_pickled_stays_here():
    assert list_places(200, QUICK, work=lambda task: work(task))[10:] == ["caller"] * 190


def test_threads_that_share_a_gpu_stay_threads():
    assert list_places(50, QUICK, jobs=Threads(2)) == ["thread"] * 50


def test_a_check_is_not_left_to_a_process_that_cannot_reach_the_audio(monkeypatch):
    """The first task is done once with its file, and once as a process without it would."""
    write_audio("a.wav", 0.5)
    write_rows("m.json", [row("a.wav", 0.5)])
    verdicts = []

    def rehearse(work, tasks, jobs, *, total, agree):
        (task,) = tasks
        copy = pickle.dumps(task)
        ours = work(task)
        verdicts.append(agree(work(pickle.loads(copy)), ours))
        Path("a.wav").unlink()
        verdicts.append(agree(work(pickle.loads(copy)), ours))
        yield ours

    monkeypatch.setattr(passes, "map_paced", rehearse)
    assert asrdata.check("m.json").usable == 1
    assert verdicts == [True, False]


def test_processes_run_our_package_whatever_the_import_path_leads_to_now(monkeypatch):
    Path("asrdata").mkdir()
    Path("asrdata/__init__.py").touch()
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    with start_processes(1) as workers:
        found = list(map_tasks(eval, ["__import__('asrdata').__file__"], workers))
    assert found == [asrdata.__file__]


def test_a_killed_process_is_named_as_ours():
    with (
        start_processes(1) as workers,
        pytest.raises(asrdata.AsrDataError, match="asrdata started was killed by signal 9"),
    ):
        list(map_tasks(signal.raise_signal, [signal.SIGKILL], workers))


def test_torch_has_one_thread_in_a_worker_process(monkeypatch):
    import torch

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with start_processes(1) as workers:
        (threads,) = map_tasks(operator.methodcaller("__call__"), [torch.get_num_threads], workers)
    assert threads == 1
