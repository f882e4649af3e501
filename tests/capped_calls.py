"""Runs calls one after the other, under a cap on memory and with two seconds of CPU time each.

The argument is a JSON file with a list of calls. Each is a command line, or a Python expression
that starts with `asrdata.`. One line of JSON is printed for each.
"""

import contextlib
import importlib
import io
import json
import resource
import shlex
import signal
import sys
from pathlib import Path

import asrdata
from asrdata.cli.main import main
from asrdata.errors import UsageError

MEMORY_BYTES = 1 << 30  # on top of what the imports have mapped
CALL_SECONDS = 2
TOTAL_SECONDS = 300  # for a call that is stuck in compiled code, where no handler runs


class OutOfTimeError(BaseException):
    """Not an `Exception`, so that the command line does not catch it."""


def stop_call(*_):
    raise OutOfTimeError


def run_call(call):
    """The exit code and the error message."""
    if call.startswith("asrdata."):
        try:
            eval(call)
        except asrdata.AsrDataError as error:
            return 2 if isinstance(error, UsageError) else 1, str(error)
        return 0, ""
    errors = io.StringIO()
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors):
            main(shlex.split(call))
    except SystemExit as stop:
        return stop.code, errors.getvalue()


def run_calls(calls):
    importlib.import_module("asrdata.api.padding")  # Numba maps much memory that it never uses.
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + MEMORY_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (TOTAL_SECONDS,) * 2)
    signal.signal(signal.SIGPROF, stop_call)
    for call in calls:
        signal.setitimer(signal.ITIMER_PROF, CALL_SECONDS)
        try:
            code, message = run_call(call)
        except (OutOfTimeError, Exception) as error:
            code, message = None, repr(error)
        signal.setitimer(signal.ITIMER_PROF, 0)
        outcome = {"code": code, "message": message, "imported_torch": "torch" in sys.modules}
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    run_calls(json.loads(Path(sys.argv[1]).read_text()))
