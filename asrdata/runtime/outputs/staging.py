"""The hidden files that hold outputs until they are complete."""

import contextlib
import os
import re
import secrets
import socket
import stat
import zlib
from collections import defaultdict
from pathlib import Path

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
KEPT_CHARACTERS = 50  # of an output's name, in the names of its hidden files
_STAGED_NAME = re.compile(
    r"\.(?P<name>.+)\.(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{8}\.partial", re.DOTALL
)


def make_staged_name(final: Path) -> Path:
    """Name a hidden file beside `final`. The name tells which machine and process writes it."""
    owner = f"{_HOST}-{os.getpid()}-{secrets.token_hex(4)}"
    return final.with_name(f".{final.name[:KEPT_CHARACTERS]}.{owner}.partial")


def sweep_staged_files(folder: Path) -> dict[str, list[Path]]:
    """Remove the staged files of dead local processes. Return other machines', by output name."""
    of_other_machines = defaultdict(list)
    for name in os.listdir(folder):
        if not (found := _STAGED_NAME.fullmatch(name)):
            continue
        if found["host"] != _HOST:
            of_other_machines[found["name"]].append(folder / name)
            continue
        with contextlib.suppress(OSError):
            try:
                os.kill(int(found["pid"]), 0)
            except ProcessLookupError:
                (folder / name).unlink()
    return of_other_machines


def copy_permissions(old: Path, new: Path) -> None:
    """Give a new file the group and the mode of the file that it replaces, if there is one."""
    if not old.exists():
        return
    status = old.stat()
    # We may not be in that group, and some file systems have no permissions.
    with contextlib.suppress(OSError):
        os.chown(new, -1, status.st_gid)
    with contextlib.suppress(OSError):
        new.chmod(stat.S_IMODE(status.st_mode))
