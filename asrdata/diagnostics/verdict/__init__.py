"""From all that a report has measured to a short list of causes, each with a measured fix."""
