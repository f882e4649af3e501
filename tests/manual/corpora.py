"""Corpora for the guides: large ones that cost little, and tiny ones in published layouts."""

import struct
from pathlib import Path

import numpy as np

from tests.helpers import RATE, row, write_audio, write_rows
from tests.manual.inputs import WORDS


def draw_utterances(count):
    """Draw (seconds, text) pairs. NumPy never changes the numbers that `RandomState` gives."""
    random = np.random.RandomState(0)
    words = np.array(WORDS.split())
    for _ in range(count):
        seconds = round(min(1 + random.gamma(3, 2), 19.5), 2)
        length = max(1, round(seconds * random.uniform(2, 3)))
        yield seconds, " ".join(random.choice(words, length))


def write_silent_corpus(manifest, count):
    """Write a manifest whose audio has real headers, and takes no room on the disk."""
    Path("silence").mkdir()
    rows = []
    for number, (seconds, text) in enumerate(draw_utterances(count)):
        path = f"silence/{number}.wav"
        _write_sparse_wav(path, seconds)
        rows.append(row(path, seconds, text))
    return write_rows(manifest, rows)


def _write_sparse_wav(path, seconds):
    size = 2 * round(seconds * RATE)
    header = struct.pack("<4sI4s", b"RIFF", 36 + size, b"WAVE")
    header += struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, RATE, 2 * RATE, 2, 16)
    header += struct.pack("<4sI", b"data", size)
    with open(path, "wb") as file:
        file.write(header)
        file.truncate(len(header) + size)


def write_musan(folder):
    for part in "music", "speech", "noise":
        write_audio(f"{folder}/{part}/made-up/{part}-0000.wav", 6)
