"""Results as terminal tables, plots and HTML."""

import random

# Importing rich's styles draws a random number, and the caller may be a script with a seed.
_random_state = random.getstate()
import rich.style  # noqa: E402, F401

random.setstate(_random_state)
