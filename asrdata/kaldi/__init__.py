"""Kaldi's archives and scp files, in NumPy. See docs/kaldi.md."""

from asrdata.kaldi.matrices import read_matrix
from asrdata.kaldi.waves import Wave

__all__ = ["Wave", "read_matrix"]
