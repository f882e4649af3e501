"""Lengths in, epoch out. NumPy and Numba only."""
