"""Kaldi's archives and scp files, in NumPy. See docs/kaldi.md."""

from asrdata.kaldi.chain import ChainExample
from asrdata.kaldi.matrices import read_matrix
from asrdata.kaldi.readers import RandomAccessReader, SequentialReader
from asrdata.kaldi.waves import Wave
from asrdata.kaldi.writer import Writer

__all__ = [
    "ChainExample",
    "RandomAccessReader",
    "SequentialReader",
    "Wave",
    "Writer",
    "read_matrix",
]
