"""Epochs that are consecutive stretches of one endless stream of steps.

Where NeMo samples inside the loader's workers, Lhotse's `IterableDatasetWrapper` keeps its place
when the trainer ends an epoch. The next epoch goes on from there, and does not start afresh.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from asrdata.sampling.epoch import Epoch, join_small_pieces


class EndlessStream:
    """Epochs that are asked for in order cost one walk. Any other is walked to from the start."""

    def __init__(self, draw_stream: Callable[[], Iterator[Epoch]], steps_per_epoch: int) -> None:
        self._draw_stream = draw_stream
        self._steps_per_epoch = steps_per_epoch
        # By the next epoch's number: the piece in which the last one ended, and those after it.
        self._paused: dict[int, tuple[Epoch, Iterator[Epoch]]] = {}

    def pieces(self, number: int) -> Iterator[Epoch]:
        return join_small_pieces(self._cut_out_epoch(number))

    def _cut_out_epoch(self, number: int) -> Iterator[Epoch]:
        start, stop = number * self._steps_per_epoch, (number + 1) * self._steps_per_epoch
        piece, later = self._paused.pop(number, None) or (None, self._draw_stream())
        while piece is not None or (piece := next(later, None)) is not None:
            own = piece.before_step(stop).slice(len(piece.before_step(start)))
            is_last = len(piece) and piece.steps[-1] + 1 >= stop
            if is_last:
                self._paused = {number + 1: (piece, later)}
            yield replace(own, steps=own.steps - start)
            if is_last:
                return
            piece = None
