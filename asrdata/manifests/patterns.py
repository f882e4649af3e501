"""From what a user types as a source to file names."""

import os
import re
from collections.abc import Iterator

from asrdata.errors import UsageError

# NeMo accepts other brackets, as braces mean something to shells, Slurm and Hydra.
_RANGE = re.compile(r"(?:[{(\[<]|_OP_)(\d{1,9})\.\.(\d{1,9})(?:[})\]>]|_CL_)")
_CHOICES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{}]*\})")


def existing_paths(pattern: str, base: str = "") -> list[str]:
    """The files that a name, a comma-joined list or a brace pattern stands for.

    A name that exists is taken as it is, whatever commas or brackets it holds. Relative names
    are tried in the working directory, and then in `base`.
    """
    if found := _find(pattern, base):
        return [found]
    paths = []
    for name in expand(pattern):
        if not (found := _find(name, base)):
            origin = "" if name == pattern else f" (from {pattern})"
            raise UsageError(f"Cannot open {name}{origin}: no such file or folder.")
        paths.append(found)
    return paths


def possible_paths(pattern: str, base: str = "") -> list[str]:
    """Like `existing_paths`, but absolute, and keeping names that do not exist."""
    names = [pattern] if _find(pattern, base) else expand(pattern)
    return [os.path.abspath(_find(name, base) or name) for name in names]


def expand(pattern: str) -> Iterator[str]:
    parts = [part.strip() for part in _COMMA_OUTSIDE_BRACES.split(pattern) if part.strip()]
    if not parts:
        raise UsageError(f"The path {pattern!r} is empty.")
    for part in parts:
        yield from _expand_braces(part)


def _expand_braces(pattern: str) -> Iterator[str]:
    values: Iterator[str]
    if match := _RANGE.search(pattern):
        first, last = int(match[1]), int(match[2])
        if not 0 <= last - first < 1_000_000:
            raise UsageError(f"The range in {pattern} must rise, and span under a million files.")
        width = len(match[1]) if match[1].startswith("0") else 0
        values = (str(number).zfill(width) for number in range(first, last + 1))
    elif match := _CHOICES.search(pattern):
        values = iter(match[1].split(","))
    else:
        yield pattern
        return
    for value in values:
        yield from _expand_braces(pattern[: match.start()] + value + pattern[match.end() :])


def _find(name: str, base: str) -> str | None:
    if not name:
        return None
    return next(filter(os.path.exists, (os.path.expanduser(name), os.path.join(base, name))), None)
