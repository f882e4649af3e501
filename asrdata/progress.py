"""Lets long work announce its progress without printing. The command line installs a display."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int | None, str], contextlib.AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def task(
    title: str, total: int | None = None, unit: str = "rows"
) -> contextlib.AbstractContextManager[Advance]:
    """A context that gives a function to call with each amount of work done."""
    display = _display.get()
    return display(title, total, unit) if display else contextlib.nullcontext(lambda _: None)


@contextlib.contextmanager
def shown_by(display: Display | None) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
