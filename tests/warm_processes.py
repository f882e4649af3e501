"""The processes of `oom`'s steps, forked from one that has imported torch once for all of them."""

import gc
import multiprocessing
import os
import sys
from multiprocessing.connection import Connection

from asrdata.diagnostics.oom import step_process

_CONTEXT = multiprocessing.get_context("forkserver")
# An optimizer imports `_dynamo`, and a forked process imports the script that started pytest.
_CONTEXT.set_forkserver_preload(
    ["asrdata.diagnostics.oom.step_runner", "torch._dynamo", "pytest", __name__]
)


class WarmProcess:
    """Stands in for the `Popen` of a step. It is a real process, which can be killed or crash."""

    def __init__(self, command, pass_fds, stdout):
        # As connections, the descriptors get to the other process.
        pipe, output = (Connection(os.dup(number)) for number in (*pass_fds, stdout))
        with pipe, output:
            self._process = _CONTEXT.Process(target=_serve, args=(pipe, output, dict(os.environ)))
            self._process.start()

    def kill(self):
        self._process.kill()

    def wait(self):
        self._process.join()
        return self._process.exitcode


def _serve(pipe, output, environment):
    gc.freeze()  # The check looks through all objects, and need not see the imported ones.
    os.environ.update(environment)
    for stream in sys.stdout, sys.stderr:
        os.dup2(output.fileno(), stream.fileno())
    descriptor = os.dup(pipe.fileno())
    pipe.close()
    step_process.serve(descriptor)
