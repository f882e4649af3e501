"""`asrdata check`: every problem in manifests and audio, in one pass."""
