"""Real processes, forked from one that has imported torch once for all of them.

A fresh process takes about four seconds to get as far. Tests that use these belong to the xdist
group "warm", so that only one worker starts the parent.
"""

import gc
import multiprocessing
import os
import runpy
import sys
from multiprocessing.connection import Connection
from unittest import mock

from asrdata.diagnostics.oom import step_process
from tests.helpers import ROOT

_CONTEXT = multiprocessing.get_context("forkserver")
# An optimizer imports `_dynamo`, and each process imports the script that started pytest.
_CONTEXT.set_forkserver_preload(
    ["asrdata.diagnostics.oom.step_runner", "torch._dynamo", "pytest", __name__]
)


class WarmProcess:
    """Calls a function in this folder and environment. It is handled as a `Popen` is."""

    def __init__(self, function, *arguments, env=None):
        # As a connection, the stream that this test captures gets to the other process.
        with Connection(os.dup(2)) as output, mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)):
            call = function, arguments, output, {**os.environ, **(env or {})}
            self._process = _CONTEXT.Process(target=_call_as_if_fresh, args=call)
            self._process.start()

    def kill(self):
        self._process.kill()

    def wait(self, timeout=None):
        """Give the exit code, or None if the process still runs after `timeout` seconds."""
        self._process.join(timeout)
        return self._process.exitcode


def start_script(path, *arguments, env=None):
    """Run a script in a session of its own."""
    return WarmProcess(_run_script, str(path), *arguments, env=env)


def start_step(command, pass_fds, stdout):
    """Stand in for the `Popen` with which `oom` starts the process of a step."""
    with Connection(os.dup(*pass_fds)) as pipe:
        return WarmProcess(_serve_step, pipe)


def _call_as_if_fresh(function, arguments, output, environment):
    gc.freeze()  # No collection need walk the imported modules.
    multiprocessing.set_start_method(None, force=True)  # A loader's workers start as usual.
    os.environ.clear()
    os.environ.update(environment)
    for standard in 1, 2:
        os.dup2(output.fileno(), standard)
    function(*arguments)


def _run_script(path, *arguments):
    os.setsid()
    sys.argv = [path, *arguments]
    runpy.run_path(path, run_name="__main__")


def _serve_step(pipe):
    with pipe:
        descriptor = os.dup(pipe.fileno())
    step_process.serve(descriptor)
