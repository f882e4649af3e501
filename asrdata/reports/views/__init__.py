"""Results as text, with a file for each command. Terminal, page and notebook share the wording."""
