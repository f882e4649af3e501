"""Numba, set up once for every loop that cannot be vectorized.

Compiled code is cached on disk. A cache that is full, read-only or damaged costs only the time to
compile again.
"""

import contextlib
import functools
import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

Function = TypeVar("Function", bound=Callable[..., Any])

_TURN_SECONDS = 120.0  # A process that has been stopped must not hold up the others for longer.
# Without Python's wrappers, and without the reference counts and the tests for division by zero
# that would otherwise sit in the innermost loops.
_INNER_OPTIONS = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "error_model": "numpy",
}

if hasattr(os, "register_at_fork"):
    # A worker that was forked while another thread compiled would wait for that thread for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def compiled(function: Function) -> Function:
    """Compile a function at its first call, to run free of the GIL.

    We use threads and never `parallel=True`, whose OpenMP kills forked data-loader workers.
    The cache notices changes in the files of a function's own folder: after editing a function that
    is called from another folder, delete that folder's `__pycache__`.
    """
    dispatcher = numba.njit(function, nogil=True)
    with contextlib.suppress(RuntimeError):  # There is no folder that a cache could be written to.
        # `cache=True` sets this attribute to Numba's own cache, which raises every error it meets.
        dispatcher._cache = _OptionalCache(function)
    return cast(Function, dispatcher)


def subroutine(function: Function) -> Function:
    """Compile a function that only compiled code calls, and that allocates and raises nothing."""
    return cast(Function, numba.njit(function, **_INNER_OPTIONS))


def inlined(function: Function) -> Function:
    """Compile a subroutine into each of its callers, so that its values stay in registers."""
    return cast(Function, numba.njit(function, forceinline=True, **_INNER_OPTIONS))


@contextlib.contextmanager
def compiling_in_turn(function: Callable[..., Any]) -> Iterator[None]:
    """Let one process at a time make its first calls, so that the others find the code cached.

    `function` is a compiled one, whose cache holds the lock. Without a lock, each process compiles.
    Once the code is cached nobody waits, or all the ranks of a cluster would load it one by one.
    """
    dispatcher = cast(Any, function)
    cache = dispatcher._cache
    with contextlib.ExitStack() as held:
        if isinstance(cache, _OptionalCache) and not cache.holds_code(dispatcher.targetctx):
            from filelock import FileLock

            # Numba's lock must not be held around this one. A fork stops every file lock from
            # being released, and then waits for Numba's.
            lock = FileLock(os.path.join(cache.cache_path, "compiling.lock"), _TURN_SECONDS)
            with contextlib.suppress(OSError, NotImplementedError):  # A timeout is an OSError.
                held.enter_context(lock)
        yield


@functools.cache
def _hash_sources(folder: Path) -> bytes:
    """Hash a folder's Python files. Cached code holds copies of the functions that it calls."""
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.py")):
        with contextlib.suppress(OSError):  # such as an editor's dangling link
            digest.update(path.read_bytes())
    return digest.digest()


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """One function's cache, for which any failure is a miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        folder = Path(function.__code__.co_filename).parent
        self._cache_file = _CheckedFiles(
            cache_path=self.cache_path,
            # Numba's own cache could not read these entries, so it must not find them.
            filename_base=f"{self._impl.filename_base}.checked",
            source_stamp=(self._impl.locator.get_source_stamp(), _hash_sources(folder)),
        )

    def holds_code(self, target_context: Any) -> bool:
        """Tell whether the index lists code for this processor."""
        processor = target_context.codegen().magic_tuple()
        return any(processor in key for key in self._cache_file._load_index())

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            # Numba would first import all that it can compile, and SciPy with it. That takes longer
            # than the rest of a small command, and finished code needs only the runtime.
            rtsys.initialize(target_context)
            return self._load_overload(signature, target_context)
        except Exception:  # A damaged pickle can raise anything.
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """An index and its entries, each stored with a checksum and with what it was compiled from.

    Damaged machine code would crash the process. And Numba writes the index before the entry, so
    a disk that fills between the two leaves an index that points at older code.
    """

    def save(self, key: Any, code: Any) -> None:
        content = dumps((self._describe_origin(key), code))
        super().save(key, (hashlib.sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        if entry is None:
            return None
        checksum, content = entry
        if hashlib.sha256(content).digest() != checksum:
            return None
        origin, code = pickle.loads(content)
        return code if origin == self._describe_origin(key) else None

    def _describe_origin(self, key: Any) -> tuple[Any, ...]:
        return numba.__version__, self._source_stamp, key

    def _load_index(self) -> Any:
        """Read the index. A damaged one counts as empty, so that the next save replaces it."""
        try:
            return dict(super()._load_index())
        except Exception:
            return {}
