"""The formats of sources, each with its reader and its writer."""
