"""Results to stdout; progress, warnings and errors to stderr."""

import json
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import click

from asrdata import progress
from asrdata.cli.displays import BARS, LOG_LINES
from asrdata.errors import AsrDataWarning


def run(
    work: Callable[[], Any], view: Callable[[Any], Iterable[Any]], running: dict[str, Any]
) -> None:
    """Do a command's work and show its result. Exits with 1 if that is a failed check."""
    display = None if running["quiet"] else BARS if sys.stderr.isatty() else LOG_LINES
    with warnings.catch_warnings(), progress.shown_by(display):
        warnings.simplefilter("ignore", AsrDataWarning)  # The result carries them.
        result = work()
    for warning in () if running["quiet"] else result.warnings:
        say("warning", warning)
    if running["json"]:
        print_json(result.to_dict())
    else:
        _print_view(view(result))
    if not getattr(result, "passed", True):
        raise click.exceptions.Exit(1)


def say(level: str, message: str) -> None:
    from asrdata.manifests.problems import one_line

    label = click.style(f"{level}:", fg="red" if level == "error" else "yellow", bold=True)
    click.echo(f"{label} " + "\n".join(map(one_line, message.split("\n"))), err=True)


def print_json(content: dict[str, Any]) -> None:
    click.echo(json.dumps(content))


def _print_view(parts: Iterable[Any]) -> None:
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
