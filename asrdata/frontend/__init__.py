"""Waveform in, features out."""
