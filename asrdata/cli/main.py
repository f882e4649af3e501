"""The `asrdata` program: its exit codes, and errors without tracebacks."""

import atexit
import contextlib
import gc
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import NoReturn, TextIO

import click

from asrdata.cli.commands import commands
from asrdata.cli.output import print_json, print_message
from asrdata.errors import AsrDataError, UsageError, redact_urls
from asrdata.runtime.storage import SourceUnavailable

_LARGEST_REUSED_BYTES = 16 << 20
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command line, and exit with its code.

    0 is fine, 1 is bad rows or a failed check, and 2 a wrong call or a source that will not open.
    """
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if threading.current_thread() is threading.main_thread():
        # A scheduler's SIGTERM then unwinds like Ctrl-C, which removes half-written files.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Rows come in blocks of short-lived containers without cycles. At its usual pace, the garbage
    # collector spends a third of the time of reading cuts on walking them.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # A last collection would walk every imported module for nothing.
    # Once a block this large has been freed, glibc reuses smaller ones. Otherwise it gives each
    # back to the system, and the page faults of the next take a tenth of a conversion's time.
    bytes(_LARGEST_REUSED_BYTES)
    if os.environ.get("_ASRDATA_COMPLETE"):
        commands.main(arguments, "asrdata")  # Click writes completions itself, as bytes, and exits.
    # Output is held back and written at one place, where a failure can only be stdout's.
    output = _HeldOutput(sys.stdout)
    try:
        with contextlib.redirect_stdout(output):
            code = _run_command(arguments)
        was_written = _write_stdout(output.getvalue())
    except (click.Abort, KeyboardInterrupt) as interrupt:
        advice = str(interrupt.__cause__ or interrupt) or "No file is left half written."
        print_message("error", f"Interrupted. {advice}")
        sys.exit(_INTERRUPTED)
    sys.exit(code if was_written else code or 1)


class _HeldOutput(io.StringIO):
    """Collects text that is meant for `stream`, in the colors and characters that it can show."""

    def __init__(self, stream: TextIO | None) -> None:
        super().__init__()
        self._stream = stream

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return getattr(self._stream, "encoding", None) or "utf-8"

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()


def _run_command(arguments: list[str]) -> int:
    """Run the command that the arguments name, and return its exit code."""
    try:
        return commands.main(arguments, "asrdata", standalone_mode=False) or 0
    except click.Abort:
        raise
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except Exception as error:
        if "--debug" in arguments:
            traceback.print_exc()
        _print_error(error, as_json="--json" in arguments)
        return 2 if isinstance(error, click.ClickException | UsageError | SourceUnavailable) else 1


def _print_error(error: Exception, as_json: bool) -> None:
    from asrdata.results import SCHEMA_VERSION

    if isinstance(error, click.ClickException):
        message = f"{error.format_message()} See --help."
    elif isinstance(error, AsrDataError | OSError):
        message = str(error)
    else:
        message = f"{type(error).__name__}: {error}. This is a bug in asrdata; --debug shows where."
    message = redact_urls(message)
    print_message("error", message)
    if as_json:
        problems = [problem.to_dict() for problem in getattr(error, "problems", ())]
        print_json({"schema_version": SCHEMA_VERSION, "error": message, "problems": problems})


def _write_stdout(text: str) -> bool:
    """Write a command's output, and return whether all of it was written. If not, say why."""
    if not text:
        return True
    if sys.stdout is None:
        print_message("error", "Cannot write the result to stdout: it is closed.")
        return False
    try:
        # Unbuffered, Python ignores a write that is cut short. Only a further one shows the error.
        for part in text[:-1], text[-1]:
            click.echo(part, nl=False, color=True)
    except OSError as error:
        # Python would otherwise try the rest again as it exits, and print that error too.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # A reader such as `head` has seen enough.
            print_message(
                "error", f"Cannot write the result to stdout: {error.strerror}. Send it elsewhere."
            )
        return False
    return True
