"""A dry run: a training step on tensors that have shapes but no memory."""
