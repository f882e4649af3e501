"""What runs inside a training job, or drives Lhotse's own samplers."""
