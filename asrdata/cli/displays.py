"""Progress on stderr: a bar on a terminal, and occasional plain lines in a log."""

import contextlib
import datetime
import time
from collections.abc import Iterator

import click

from asrdata.runtime.progress import Advance, Display

SECONDS_BETWEEN_LINES = 30.0


def _status(done: int, total: int | None, unit: str, seconds: float) -> str:
    """Such as `1,200 of 28,539 rows, 240 rows/s, 0:01:54 left`."""
    scale, unit = (1e6, "MB") if unit == "bytes" else (1, unit)
    parts = [f"{done / scale:,.0f}{f' of {total / scale:,.0f}' if total else ''} {unit}"]
    if done and seconds:
        rate = done / scale / seconds
        parts.append(f"{rate:,.{0 if rate >= 10 else 2}f} {unit}/s")
        if total:
            left = round(max(0, total - done) * seconds / done)
            parts.append(f"{datetime.timedelta(seconds=left)} left")
    return ", ".join(parts)


@contextlib.contextmanager
def _bar(title: str, total: int | None, unit: str) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    name, status = (
        TextColumn("{task.description}", markup=False),
        TextColumn("{task.fields[status]}"),
    )
    done, start = 0, time.monotonic()
    with Progress(name, BarColumn(20), status, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=total, status="")

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            bar.update(
                task, completed=done, status=_status(done, total, unit, time.monotonic() - start)
            )

        yield advance


@contextlib.contextmanager
def _log_lines(title: str, total: int | None, unit: str) -> Iterator[Advance]:
    done, start = 0, time.monotonic()
    last = start

    def advance(amount: int) -> None:
        nonlocal done, last
        done += amount
        if time.monotonic() - last >= SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            _note(f"{title}: {_status(done, total, unit, last - start)}")

    yield advance


def _note(message: str) -> None:
    click.echo(message, err=True)


BARS, LOG_LINES = Display(_bar, _note), Display(_log_lines, _note)
