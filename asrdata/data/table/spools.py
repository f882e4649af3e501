"""Copies, as plain JSON lines, of sources in which one cannot seek to a row."""

import filecmp
import hashlib
import os
import secrets
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from asrdata.errors import AsrDataError
from asrdata.runtime.storage import PathLike


class Spool:
    """A file that is private while it is written, and is removed with the last of its users."""

    def __init__(self, cache_dir: PathLike | None) -> None:
        self._is_cached = cache_dir is not None
        folder = Path(os.path.abspath(cache_dir or tempfile.gettempdir()))
        self.path = folder / f"asrdata-{secrets.token_hex(12)}.partial"
        self._digest = hashlib.sha256()
        weakref.finalize(self, _remove, self.path, os.getpid())
        _LIVE_SPOOLS[self.path] = self

    def extend(self, lines: Iterable[bytes]) -> None:
        content = b"".join(lines)
        self._digest.update(content)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(content)
        except OSError as error:
            raise AsrDataError(
                f"Cannot copy the rows into {self.path.parent}: {error.strerror}. "
                "Give a cache_dir with room for them."
            ) from error

    def publish(self) -> None:
        """Share the finished copy with other ranks and later runs, if there is a `cache_dir`.

        It is named after its content, and a file of that name is used only if it is equal.
        """
        if not self._is_cached:
            return
        shared = self.path.with_name(f"spool-{self._digest.hexdigest()[:24]}.jsonl")
        if shared.exists() and filecmp.cmp(self.path, shared, shallow=False):
            self.path.unlink()
        else:
            self.path.replace(shared)
        self.path = shared

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a copy of a sampler share this very object, so that the file outlives either."""
        return _find_spool, (self.path,)


_LIVE_SPOOLS: weakref.WeakValueDictionary[Path, Spool] = weakref.WeakValueDictionary()


def _find_spool(path: Path) -> Spool:
    """Find the owner of a file. In another process there is none, and we only refer to it."""
    spool = _LIVE_SPOOLS.get(path)
    if spool is None:
        spool = object.__new__(Spool)
        spool.path = path
    return spool


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker must leave it to the parent.
        path.unlink(missing_ok=True)
