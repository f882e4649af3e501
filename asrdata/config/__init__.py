"""The frozen settings, and reading them from NeMo's YAML and archives. No torch."""
