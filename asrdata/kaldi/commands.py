"""Commands that a specifier or an scp names. They run only on request, and must succeed."""

import contextlib
import io
import shutil
import signal
import subprocess
from collections.abc import Iterator
from typing import IO, Any, NamedTuple, cast

from asrdata.errors import AsrDataError, UsageError

# A stage that stopped because a later one, such as `head`, had read enough.
_READER_LEFT = 128 + signal.SIGPIPE


class CommandOutput(io.RawIOBase):
    """A stream of what a command prints. If the command fails, reaching the end is an error."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process

    def readinto(self, buffer: Any, /) -> int:
        arrived = cast(io.FileIO, self._process.stdout).readinto(buffer) or 0
        if not arrived and (status := self._process.wait()) not in (0, _READER_LEFT):
            raise OSError(f"the command failed with exit status {status}")
        return arrived


class CapturedOutput(NamedTuple):
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def succeeded(self) -> bool:
        return self.status in (0, _READER_LEFT)


def capture_output(command: str) -> CapturedOutput:
    """Run a command that the user has allowed to its end, and keep all that it prints."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with _start_command(command, allow_pipes=True, **streams) as process:
        try:
            stdout, stderr = process.communicate()
        finally:
            process.kill()  # Nothing happens if it has finished.
    return CapturedOutput(process.returncode, stdout, stderr)


@contextlib.contextmanager
def open_command_output(command: str, allow_pipes: bool) -> Iterator[CommandOutput]:
    """Start a command, and give what it prints as a stream. It is killed after the block."""
    with _start_command(command, allow_pipes, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield CommandOutput(process)
        finally:
            process.kill()  # Nothing happens if it has finished.


@contextlib.contextmanager
def open_command_input(command: str, allow_pipes: bool) -> Iterator[IO[bytes]]:
    """Start a command, and give its standard input. It must take all of it, and succeed."""
    process = _start_command(command, allow_pipes, stdin=subprocess.PIPE)
    stream, took_everything = cast(IO[bytes], process.stdin), True
    try:
        yield stream
    finally:
        try:
            stream.close()
        except BrokenPipeError:
            took_everything = False
        status = process.wait()
    if status or not took_everything:
        raise AsrDataError(
            f"The command {command!r} did not finish its input (exit status {status}). "
            "Its own messages should say why."
        )


def _start_command(command: str, allow_pipes: bool, **streams: Any) -> subprocess.Popen[bytes]:
    if not allow_pipes:
        raise UsageError(
            f"{command!r} is a command, and commands are not run by default. "
            "If you trust it, pass allow_pipes=True (--allow-pipes)."
        )
    # Without pipefail, `cat missing | cat` would pass for an empty archive.
    shell = [bash, "-o", "pipefail"] if (bash := shutil.which("bash")) else ["/bin/sh"]
    try:
        return subprocess.Popen([*shell, "-c", command], **streams)
    except (OSError, ValueError) as error:
        raise AsrDataError(f"Cannot start {command!r}: {error}.") from error
