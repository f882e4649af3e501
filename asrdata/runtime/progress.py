"""Lets long work announce its progress without printing. The command line installs a display."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

Advance = Callable[[int], None]


class Display(NamedTuple):
    task: Callable[[str, int | None, str], contextlib.AbstractContextManager[Advance]]
    note: Callable[[str], None]


_display: ContextVar[Display | None] = ContextVar("display", default=None)


def task(
    title: str, total: int | None = None, unit: str = "rows"
) -> contextlib.AbstractContextManager[Advance]:
    """Show a task while its block runs, and give a function to call with each amount done."""
    display = _display.get()
    return display.task(title, total, unit) if display else contextlib.nullcontext(lambda _: None)


def note(message: str) -> None:
    """Show what somebody who is watching should know now, and is no part of the result."""
    if display := _display.get():
        display.note(message)


@contextlib.contextmanager
def shown_by(display: Display | None) -> Iterator[None]:
    """Send the tasks and notes of a block to a display. None hides them."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
