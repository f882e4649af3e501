"""Where a dry run has to stop."""

import collections
import os
import traceback
from collections.abc import Hashable
from typing import NoReturn

import torch

from asrdata.errors import UsageError

_OOM_FOLDER = os.path.dirname(os.path.dirname(__file__))
_FOLDERS_BELOW_THE_STEP = (
    os.path.join(os.path.dirname(torch.__file__), ""),
    os.path.join(_OOM_FOLDER, "dry_run", ""),
    os.path.join(_OOM_FOLDER, "estimate", ""),
)

# One line may run for each of a model's layers or weights and, in NeMo's joint, for each row.
_MOST_OPERATIONS_OF_A_LINE = 5_000
_MORE_FOR_EACH_ROW = 10
_SAMPLING_INTERVAL = 53  # A prime, so as not to keep pace with a loop.


class DryRunError(UsageError):
    """The step does something that cannot be followed with shapes alone."""


class LoopDetector:
    """Stops a step in which one line of Python runs operation after operation."""

    def __init__(self, rows: int) -> None:
        self._limit = _MOST_OPERATIONS_OF_A_LINE + _MORE_FOR_EACH_ROW * rows
        self._operations = 0
        self._by_stack: collections.Counter[Hashable] = collections.Counter()

    def note_operation(self) -> None:
        self._operations += 1
        # All operations of the backward pass come from one line.
        if self._operations % _SAMPLING_INTERVAL or torch._C._current_graph_task_id() >= 0:
            return
        stack = tuple((frame.f_code, line) for frame, line in traceback.walk_stack(None))
        self._by_stack[stack] += _SAMPLING_INTERVAL
        if self._by_stack[stack] > self._limit:
            stop_dry_run(f"a Python loop that runs over {self._limit:,} operations on one line")


def stop_dry_run(obstacle: str) -> NoReturn:
    """Raise an error that names an obstacle, and the step's line that has met it."""
    frames = reversed(traceback.extract_stack())
    frame = next(each for each in frames if not each.filename.startswith(_FOLDERS_BELOW_THE_STEP))
    raise DryRunError(
        f"A dry run cannot follow {obstacle}, at {frame.filename}:{frame.lineno} in {frame.name}. "
        "Run the real step: leave out --dry-run."
    )
