"""Progress on stderr: a bar on a terminal, and occasional plain lines in a log."""

import contextlib
import datetime
import math
import time
from collections.abc import Iterator

import click

from asrdata.runtime.progress import Advance, Display

SECONDS_BETWEEN_LINES = 30.0


def _describe_progress(done: int, total: int | None, unit: str, seconds: float) -> str:
    """Write a line for a log, such as `1,200 of 28,539 rows, 240 rows/s, 0:01:54 left`."""
    scale, unit = (1e6, "MB") if unit == "bytes" else (1, unit)
    of_total = f" of {total / scale:,.0f}" if total else ""
    parts = [f"{done / scale:,.0f}{of_total} {unit}"]
    if done and seconds:
        rate = done / scale / seconds
        decimals = 0 if rate >= 10 else 2
        parts.append(f"{rate:,.{decimals}f} {unit}/s")
        if total:
            left = round(max(0, total - done) * seconds / done)
            parts.append(f"{datetime.timedelta(seconds=left)} left")
    return ", ".join(parts)


@contextlib.contextmanager
def _show_bar(title: str, total: int | None, unit: str) -> Iterator[Advance]:
    # Importing rich takes time, which `--help` and runs without a terminal should not pay.
    from rich import progress
    from rich.console import Console

    amounts: list[progress.ProgressColumn]
    if unit == "bytes":
        amounts = [progress.DownloadColumn(), progress.TransferSpeedColumn()]
    else:
        rate = "{task.fields[rate]:,.1f} {task.fields[unit]}/s"
        amounts = [progress.MofNCompleteColumn(), progress.TextColumn(rate)]
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(20),
        *amounts,
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task_id = bar.add_task(title, total=total, unit=unit, rate=0.0)
        (task,) = bar.tasks

        def advance(amount: int) -> None:
            bar.advance(task_id, amount)
            bar.update(task_id, rate=task.completed / (task.elapsed or math.inf))

        yield advance


@contextlib.contextmanager
def _show_log_lines(title: str, total: int | None, unit: str) -> Iterator[Advance]:
    done, start = 0, time.monotonic()
    last = start

    def advance(amount: int) -> None:
        nonlocal done, last
        done += amount
        if time.monotonic() - last >= SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            _print_note(f"{title}: {_describe_progress(done, total, unit, last - start)}")

    yield advance


def _print_note(message: str) -> None:
    click.echo(message, err=True)


BARS, LOG_LINES = Display(_show_bar, _print_note), Display(_show_log_lines, _print_note)
