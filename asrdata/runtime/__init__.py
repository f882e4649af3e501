"""Plumbing that every layer uses: storage, outputs, workers, progress and compilation."""
