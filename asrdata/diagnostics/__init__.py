"""What we find out about data and runs: problems, padding, worst batches, statistics."""
