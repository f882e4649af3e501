"""NeMo's YAML configs and `.nemo` archives."""
