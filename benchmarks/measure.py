"""Timing whole processes, and printing one table."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # peak resident memory

    def __str__(self) -> str:
        return f"{float(f'{self.seconds:.3g}'):,g} s, {self.megabytes:,.0f} MB"


def ours(*arguments: object, repeats: int = 3) -> Cost:
    """The median run of an `asrdata` command, start-up included."""
    runs = [
        _process([sys.executable, "-m", "asrdata", *arguments, "-q"])[0] for _ in range(repeats)
    ]
    return Cost(statistics.median(run.seconds for run in runs), max(run.megabytes for run in runs))


def timed_job(
    name: str, *arguments: object, python: str = sys.executable, repeats: int = 1
) -> Cost:
    """A job from jobs.py, in a process of its own. It times itself, without its imports."""
    command = [python, Path(__file__).with_name("jobs.py"), name, *arguments]
    runs = [_process(command) for _ in range(repeats)]
    seconds = statistics.median(float(output.split()[-1]) for _, output in runs)
    return Cost(seconds, max(cost.megabytes for cost, _ in runs))


def report(work: str, peer: Cost | None, own: Cost, target: str = "") -> None:
    ratio = f"{float(f'{peer.seconds / own.seconds:.2g}'):,g}×" if peer else ""
    print(f"| {work} | {peer or ''} | {own} | {ratio} | {target} |", flush=True)


def _process(command: list[object]) -> tuple[Cost, str]:
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed:\n{output}")
    per_megabyte = 1e6 if sys.platform == "darwin" else 1e3
    return Cost(time.perf_counter() - start, usage.ru_maxrss / per_megabyte), output
