"""The `asrdata` program: its exit codes, and errors without tracebacks."""

import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import NoReturn

import click

from asrdata.cli.commands import commands
from asrdata.cli.output import print_json, say
from asrdata.errors import AsrDataError, UsageError

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Exit 0: fine. 1: bad rows or a failed check. 2: a wrong call or a source that won't open."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if threading.current_thread() is threading.main_thread():
        # A scheduler's SIGTERM then unwinds like Ctrl-C, which removes half-written files.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Rows come in blocks of short-lived containers without cycles. At its usual pace, the garbage
    # collector spends a third of the time of reading cuts on walking them.
    gc.set_threshold(100_000)
    try:
        sys.exit(commands.main(arguments, "asrdata", standalone_mode=False) or 0)
    except (click.Abort, KeyboardInterrupt) as interrupt:
        advice = str(interrupt.__cause__ or interrupt) or "No file is left half written."
        say("error", f"Interrupted. {advice}")
        sys.exit(_INTERRUPTED)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        if "--debug" in arguments:
            traceback.print_exc()
        _fail(error, as_json="--json" in arguments)


def _fail(error: Exception, as_json: bool) -> NoReturn:
    from asrdata.diagnostics.results import SCHEMA_VERSION

    if isinstance(error, click.ClickException):
        message = f"{error.format_message()} See --help."
    elif isinstance(error, AsrDataError | OSError):
        message = str(error)
    else:
        message = f"{type(error).__name__}: {error}. This is a bug in asrdata; --debug shows where."
    say("error", message)
    if as_json:
        problems = [problem.to_dict() for problem in getattr(error, "problems", ())]
        print_json({"schema_version": SCHEMA_VERSION, "error": message, "problems": problems})
    sys.exit(2 if isinstance(error, click.ClickException | UsageError) else 1)
