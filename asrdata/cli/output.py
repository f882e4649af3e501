"""Results to stdout; progress, warnings and errors to stderr."""

import contextlib
import json
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import click

from asrdata.cli.displays import BARS, LOG_LINES
from asrdata.errors import AsrDataWarning
from asrdata.runtime import progress

if TYPE_CHECKING:
    from rich.console import RenderableType

    from asrdata.results import AnyResult

_STDERR = 2
_DECODER_MESSAGE = re.compile(rb"Note: |Warning: |\[[^\]]*mpg123")


def run_and_print(
    work: Callable[[], "AnyResult"],
    view: Callable[["AnyResult"], Iterable["RenderableType"]],
    running: dict[str, Any],
    *,
    view_has_warnings: bool = False,
) -> "AnyResult":
    """Do a command's work, and show and return its result. Exits with 1 for a failed check."""
    is_quiet = running["quiet"]
    display = BARS if sys.stderr.isatty() else LOG_LINES
    with (
        warnings.catch_warnings(),
        progress.shown_by(None if is_quiet else display),
        _drop_decoder_messages() if is_quiet else contextlib.nullcontext(),
    ):
        warnings.simplefilter("ignore", AsrDataWarning)  # The result carries them.
        result = work()
    are_warnings_shown = view_has_warnings and not running["json"]
    if not (is_quiet or are_warnings_shown):
        for warning in result.warnings:
            print_message("warning", warning)
    if running["json"]:
        print_json(result.to_dict())
    else:
        _print_view(view(result))
    if not getattr(result, "passed", True):
        raise click.exceptions.Exit(1)
    return result


@contextlib.contextmanager
def _drop_decoder_messages() -> Iterator[None]:
    """Hold back what is written to stderr, and then pass on all but libmpg123's remarks.

    That library writes to the descriptor itself, and libsndfile has no way to quieten it.
    """
    with tempfile.TemporaryFile() as held, open(os.dup(_STDERR), "wb") as original:
        os.dup2(held.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(original.fileno(), _STDERR)
            held.seek(0)
            original.writelines(line for line in held if not _DECODER_MESSAGE.match(line))


def print_message(level: Literal["error", "warning"], message: str) -> None:
    """Print a warning or an error to stderr, without any control codes that its text holds."""
    from asrdata.data.ledger import escape_control_codes

    label = click.style(f"{level}:", fg="red" if level == "error" else "yellow", bold=True)
    click.echo(f"{label} " + "\n".join(map(escape_control_codes, message.split("\n"))), err=True)


def print_json(content: dict[str, Any]) -> None:
    click.echo(json.dumps(content))


def _print_view(parts: Iterable["RenderableType"]) -> None:
    from rich.console import Console
    from rich.text import Text

    # In a log or a pipe, nothing is folded: a path stays in one piece for grep.
    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    for part in parts:
        with console.capture() as captured:
            console.print(part, soft_wrap=isinstance(part, Text))
        lines = "\n".join(line.rstrip() for line in captured.get().splitlines())
        encoding = sys.stdout.encoding or "utf-8"
        click.echo(lines.encode(encoding, "backslashreplace").decode(encoding))
