"""`asrdata oom`: the worst batches, through a real training step."""
