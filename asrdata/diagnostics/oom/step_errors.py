"""Telling a step that ran out of memory from one that failed for another reason."""

import os
import re
import traceback
from collections.abc import Iterator

import torch

_OUT_OF_MEMORY = re.compile(
    "|".join(
        (
            "out[ _]of[ _]memory",  # CUDA's runtime and driver, NCCL, Triton, Numba, CuPy and JAX
            "ALLOC(ATION)?_FAILED",  # cuBLAS, cuDNN, cuFFT, cuSOLVER and cuSPARSE
            "cudaErrorMemoryAllocation",
            "DefaultCPUAllocator",
            "std::bad_alloc",
            "(cannot|can't|failed to|unable to) (allocate|CUDA calloc)",
        )
    ),
    re.IGNORECASE,
)
# What libraries say when they get no workspace. They say the same of a setting that they lack.
_PERHAPS_OUT_OF_MEMORY = re.compile(
    "|".join(
        (
            "CUFFT_INTERNAL_ERROR",
            "CU(BLAS|DNN|SOLVER)_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR)",
            "CUDNN_STATUS_NOT_SUPPORTED",
            "unable to find (an engine|a valid cuDNN algorithm)",
        )
    ),
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException, *, has_worked: bool) -> bool:
    """Tell whether an error, or one that led to it, is some library's way to say "out of memory".

    The ambiguous ones count only if the step `has_worked` on a smaller batch.
    """
    for link in _follow_causes(error):
        if isinstance(link, MemoryError | torch.cuda.OutOfMemoryError):
            return True
        if _OUT_OF_MEMORY.search(str(link)):
            return True
        if has_worked and _PERHAPS_OUT_OF_MEMORY.search(str(link)):
            return True
    return False


def format_user_traceback(error: Exception) -> str:
    """Format a traceback without the frames of the OOM check itself."""
    summary = traceback.TracebackException.from_exception(error)
    ours = os.path.dirname(__file__)
    summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith(ours)]
    return "".join(summary.format()).rstrip()


def _follow_causes(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or link.__context__
