"""Running the step in a process of its own, so that being killed is only a result."""

import contextlib
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from asrdata.diagnostics.oom.probes import (
    BatchError,
    Device,
    Item,
    Outcome,
    ProbeSettings,
    StepError,
)
from asrdata.errors import AsrDataError

_STDERR = 2
_PREPARE = "prepare"  # the request to build and warm up the step
# Not multiprocessing's spawn, which would run the caller's script a second time.
_START = "import sys; sys.path[:] = sys.argv[2:]; from {} import serve; serve(int(sys.argv[1]))"


class SubprocessProber:
    """Sends batches to a child process that runs the step, and restarts it when need be."""

    def __init__(self, settings: ProbeSettings, warm_up: list[Item]) -> None:
        self._settings, self._warm_up = settings, warm_up
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._has_warmed_up = False
        self._hopeless: Outcome | None = None  # how the first warm-up ended, if it did not fit
        self.device: Device = self._start()

    def probe(self, items: list[Item]) -> Outcome:
        if self._hopeless:
            return self._hopeless
        if self._child is None:
            self._start()
        failure: Outcome | None = self._ask(_PREPARE, StepError)
        if failure and not self._has_warmed_up:
            self._hopeless = failure
        self._has_warmed_up = True
        outcome: Outcome = failure or self._ask(items, BatchError)
        if self._needs_restart(outcome):
            self.stop()
        return outcome

    def _needs_restart(self, outcome: Outcome) -> bool:
        if outcome.ending == "out_of_memory":
            # The child can rebuild a step of ours. A user's may leave parts of itself in modules.
            return self._settings.model is None
        # A bad loss has spoilt the weights for later batches.
        return outcome.ending == "killed" or not math.isfinite(outcome.loss or 0)

    def stop(self) -> None:
        if self._child is not None:
            process, connection = self._child
            self._child = None
            connection.close()
            process.kill()
            process.wait()

    def _start(self) -> Device:
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            paths = [*sys.path, str(Path(__file__).parents[3])]
            command = [
                sys.executable,
                "-u",
                "-c",
                _START.format(__name__),
                str(theirs.fileno()),
                *paths,
            ]
            # Whatever the step prints must not get into our result on stdout.
            process = subprocess.Popen(command, pass_fds=[theirs.fileno()], stdout=_STDERR)
            self._child = process, ours
        device = self._ask((self._settings, self._warm_up), StepError)
        if not isinstance(device, Device):
            raise AsrDataError("The system killed the step's process while it was importing torch.")
        return device

    def _ask(self, request: object, crash_error: type[StepError]) -> Any:
        """Send a request to the child, and wait for its answer or its death."""
        assert self._child is not None
        process, connection = self._child
        try:
            connection.send(request)
            answer = connection.recv()
        except (EOFError, OSError):
            if (code := process.wait()) == -signal.SIGKILL:
                return Outcome("killed")
            ending = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
            raise crash_error(f"The step's process {ending}. Its own output is above.") from None
        except BaseException:
            self.stop()
            raise
        if isinstance(answer, AsrDataError):
            self.stop()
            raise answer
        return answer


@contextlib.contextmanager
def open_subprocess_prober(
    settings: ProbeSettings, warm_up: list[Item]
) -> Iterator[SubprocessProber]:
    prober = SubprocessProber(settings, warm_up)
    try:
        yield prober
    finally:
        prober.stop()


def serve(descriptor: int) -> None:
    """Run in the child: take the settings, and then answer each request."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when we stop.
    os.set_inheritable(descriptor, False)
    sys.argv[1:] = []
    with contextlib.suppress(OSError):  # If Linux has to kill a process, let it be this one.
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    from asrdata.diagnostics.oom.step_runner import StepRunner

    with Connection(descriptor) as connection, contextlib.suppress(EOFError, BrokenPipeError):
        try:
            runner = StepRunner(*connection.recv())
            connection.send(runner.device)
            with runner.gauge.limit_memory():
                while True:
                    request = connection.recv()
                    answer = runner.prepare() if request == _PREPARE else runner.probe(request)
                    connection.send(answer)
        except AsrDataError as error:
            connection.send(error)


def _exit_with_parent(parent: int) -> None:
    """End this process if its parent dies. A step may otherwise hold a GPU for a long time."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
