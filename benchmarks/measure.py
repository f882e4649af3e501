"""Timing whole processes, and printing one table."""

import contextlib
import os
import resource
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from benchmarks.data import bench_folder

_SAMPLE_SECONDS = 0.1


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # peak resident memory, with that of child processes

    def __str__(self) -> str:
        return f"{_round(self.seconds, 3)} s, {self.megabytes:,.0f} MB"


Run = Callable[[], Cost | None]  # It gives None for a peer that is not there.


def time_command(
    *arguments: object, cache: Literal["empty", "full"] = "empty", repeats: int = 3
) -> Cost:
    """Time an `asrdata` command, start-up included, and take the median run."""
    command = [sys.executable, "-m", "asrdata", *arguments, "-q"]
    if cache == "full":
        _run_process(command)

    def run_once() -> Cost:
        if cache == "empty":
            _empty_cache()
        return _run_process(command)[0]

    return _take_median(run_once, repeats)


def time_release(*arguments: object, repeats: int = 1) -> Cost | None:
    """Time the same command in the checkout that ASRDATA_BENCH_RELEASE names, if it is set."""
    checkout = os.environ.get("ASRDATA_BENCH_RELEASE")
    if not checkout:
        return None
    command = [sys.executable, "-m", "asrdata", *arguments, "-q"]
    return _take_median(lambda: _run_process(command, folder=checkout)[0], repeats)


def time_limit(manifest: Path, repeats: int = 3) -> Cost:
    """Time a whole process that only decodes the manifest into typed structs."""
    command = [sys.executable, Path(__file__).with_name("limit.py"), manifest]
    return _take_median(lambda: _run_process(command)[0], repeats)


def time_job(name: str, *arguments: object, python: str = sys.executable, repeats: int = 1) -> Cost:
    """Run a job from jobs.py, with an empty cache. It times itself, without its imports."""
    command = [python, Path(__file__).with_name("jobs.py"), name, *arguments]

    def run_once() -> Cost:
        _empty_cache()
        cost, output = _run_process(command)
        return Cost(float(output.split()[-1]), cost.megabytes)

    return _take_median(run_once, repeats)


def print_heading() -> None:
    print("| Work; peer | Peer | asrdata | Faster by | Limit | Times the limit | Target |")
    print("|---|---|---|---|---|---|---|")


def report(
    work: str, peer: Cost | None, own: Cost, target: str = "", limit: Cost | None = None
) -> None:
    speedup = f"{_round(peer.seconds / own.seconds, 2)}×" if peer else ""
    slowdown = f"{_round(own.seconds / limit.seconds, 2)}×" if limit else ""
    cells = work, peer or "", own, speedup, limit or "", slowdown, target
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def compare_in_turn(work: str, target: str, first: Run, second: Run, *, repeats: int) -> None:
    """Run two things in turn, and print a row with how many times as long the first takes."""
    firsts, seconds = zip(*[(first(), second()) for _ in range(repeats)], strict=True)
    ratio = f"{_find_median(firsts) / _find_median(seconds):.1f}×" if all(firsts) else ""
    cells = work, _describe_runs(firsts), _describe_runs(seconds), ratio, target
    print(f"| {' | '.join(cells)} |", flush=True)


def _find_median(runs: Sequence[Cost]) -> float:
    return statistics.median(run.seconds for run in runs)


def _describe_runs(runs: Sequence[Cost]) -> str:
    if not all(runs):
        return ""
    times, megabytes = [run.seconds for run in runs], max(run.megabytes for run in runs)
    spread = f"{min(times):.2f} to {max(times):.2f}"
    return f"{_find_median(runs):.2f} s ({spread}), {megabytes:,.0f} MB"


def _round(number: float, digits: int) -> str:
    return f"{float(f'{number:.{digits}g}'):,g}"


def _take_median(run_once: Callable[[], Cost], repeats: int) -> Cost:
    runs = [run_once() for _ in range(repeats)]
    return Cost(statistics.median(run.seconds for run in runs), max(run.megabytes for run in runs))


def _empty_cache() -> None:
    shutil.rmtree(bench_folder() / "table-cache", ignore_errors=True)


def _run_process(command: list[object], folder: str | None = None) -> tuple[Cost, str]:
    environment = {**os.environ, "ASRDATA_CACHE_DIR": str(bench_folder() / "table-cache")}
    if folder:
        environment["PYTHONPATH"] = os.path.abspath(folder)
    words, has_ended, samples = list(map(str, command)), threading.Event(), [0]
    start = time.perf_counter()
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, text=True, cwd=folder, env=environment
    ) as child:
        sampler = threading.Thread(target=_sample_memory, args=(child.pid, has_ended, samples))
        sampler.start()
        try:
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
        finally:
            has_ended.set()
            sampler.join()
    if status:
        raise SystemExit(f"{command} failed:\n{output}")
    # The samples know the sum of all processes. The system knows the exact peak of the largest,
    # but never reports less than that of the process that started it.
    if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
        samples.append(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    return Cost(seconds, max(samples) / 1e6), output


def _sample_memory(pid: int, has_ended: threading.Event, samples: list[int]) -> None:
    while not has_ended.wait(_SAMPLE_SECONDS):
        with contextlib.suppress(psutil.Error):  # One of them has just ended.
            process = psutil.Process(pid)
            family = [process, *process.children(recursive=True)]
            samples.append(sum(member.memory_info().rss for member in family))
