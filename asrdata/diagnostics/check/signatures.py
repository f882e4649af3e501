"""What can show that two rows are the same speech."""

import math
from itertools import repeat

import msgspec
import numpy as np
from numpy.typing import NDArray

from asrdata.data.utterance import Utterance

Span = tuple[float, float]  # the start and the end in a file, in seconds


class Signature(msgspec.Struct, frozen=True, gc=False):
    """A row, with what is known of its audio."""

    utterance: Utterance
    audio: tuple[str, ...]  # resolved paths; empty if they are not known
    channels: tuple[int, ...] = ()  # empty if the row uses all
    digest: bytes | None = None  # of the samples, if they were decoded
    derived_from: tuple[str, ...] = ()  # the files behind a mixed or transformed cut

    @property
    def place(self) -> str:
        return f"{self.utterance.source.path}:{self.utterance.line}"

    @property
    def span(self) -> Span:
        start = self.utterance.offset or 0.0
        return start, start + (self.utterance.duration or math.inf)

    def hash_start(self) -> int:
        """Hash where the row's audio starts. The hash holds only within this process."""
        return hash((self.audio, self.channels, self.utterance.offset or 0.0))


def hash_starts(paths: list[str], offsets: list[float]) -> NDArray[np.int64]:
    """Give the `hash_start` of rows that each use all the channels of one file."""
    starts = zip(zip(paths), repeat(()), offsets)
    return np.fromiter(map(hash, starts), np.int64, len(paths))
