"""Results as terminal tables, plots and HTML."""
