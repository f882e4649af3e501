"""What the batches of a run look like: padding, the worst batches, and tuning."""
