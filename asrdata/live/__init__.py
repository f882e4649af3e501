"""Lhotse's live objects as sources: CutSets, samplers, and the loaders around them."""
