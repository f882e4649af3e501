"""Numba, set up once for every loop that cannot be vectorized."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Cached on disk, and free of the GIL.

    We use threads and never `parallel=True`, whose OpenMP kills forked data-loader workers.
    The cache notices changes only in a function's own file: after editing a function that others
    call, delete `__pycache__`.
    """
    try:
        return cast(Function, numba.njit(function, nogil=True, cache=True))
    except RuntimeError:  # There is no folder that the cache could be written to.
        return cast(Function, numba.njit(function, nogil=True))
