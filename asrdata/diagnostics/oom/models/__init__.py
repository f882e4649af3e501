"""Small reference recognizers to try the OOM check on."""
