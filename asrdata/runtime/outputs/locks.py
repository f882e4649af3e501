"""Keeping other runs and signals out while outputs are written."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

from asrdata.errors import UsageError
from asrdata.runtime.storage import PathLike


@contextlib.contextmanager
def hold_lock(lock_file: Path, output: PathLike) -> Iterator[None]:
    """Hold a lock that the system releases when its process dies, and then remove its file."""
    import filelock  # Commands that write nothing start faster without it.

    lock = filelock.FileLock(lock_file, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except (OSError, NotImplementedError) as error:
        is_another_users = isinstance(error, PermissionError) and os.path.exists(lock_file)
        if isinstance(error, filelock.Timeout) or is_another_users:
            raise UsageError(
                f"Another run is writing {output}. Wait for it, or write elsewhere. If no run is "
                f"left, delete {lock_file}."
            ) from error
        # Some cluster file systems have no locks, and we do without.
    try:
        yield
    finally:
        # The file goes first: filelock rejects a lock that another run takes on a removed file.
        with contextlib.suppress(OSError):
            lock_file.unlink()
        lock.release()


@contextlib.contextmanager
def hold_back_signals() -> Iterator[None]:
    """Delay Ctrl-C and SIGTERM, so that files which belong together are renamed together."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [
        n for n in (signal.SIGINT, signal.SIGTERM) if is_main and callable(signal.getsignal(n))
    ]
    held: list[int] = []
    handlers = {number: signal.signal(number, lambda n, _: held.append(n)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for arrived in held:
            signal.raise_signal(arrived)
