"""Download and scan corpora."""
