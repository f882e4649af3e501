"""Results as text, with a file for each command. The terminal and the page share the wording."""
