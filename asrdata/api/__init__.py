"""A function for each command, joining the parts below it."""
