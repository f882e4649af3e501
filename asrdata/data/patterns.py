"""From what a user types as a source to file names."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

from asrdata.errors import UsageError
from asrdata.limits import LIMITS, check_limit
from asrdata.runtime import storage
from asrdata.runtime.remote.requests import NotOpened
from asrdata.runtime.remote.urls import hide_credentials, is_url, join_url

# NeMo accepts other brackets, as braces mean something to shells, Slurm and Hydra.
_RANGE = re.compile(r"(?:[{(\[<]|_OP_)(\d{1,18})\.\.(\d{1,18})(?:[})\]>]|_CL_)")
_CHOICES = re.compile(r"\{([^{},]*,[^{}]*)\}")
_AFTER_BRACES = re.compile(r"(?<=[{}])")
_COMMA_BEFORE_URL = re.compile(r",\s*(?=[a-zA-Z][a-zA-Z0-9+.-]+://)")

_FILES = "the number of files in a pattern"
_MAX_FILES = LIMITS[_FILES].largest
_SHOWN_LENGTH = 200


def list_existing_paths(pattern: str, base: str = "") -> list[str]:
    """List the files that a name, a comma-joined list, or a pattern with braces or `*` stands for.

    A name that exists is taken as it is, whatever commas or brackets it holds. Relative names
    are tried in the working directory, and then in `base`.
    """
    pattern = _hide_all_credentials(pattern)
    if found := _find_local_path(pattern, base):
        return [found]
    paths = []
    for name in expand(pattern):
        try:
            paths += _find_paths(name, base)
        except OSError as error:
            origin = "" if name == pattern else f" (from {pattern})"
            # Say which it is, if a URL is refused unseen.
            cause = error.strerror if isinstance(error, NotOpened) else "no such file or folder"
            raise UsageError(f"Cannot open {name}{origin}: {cause}.") from None
    return paths


def list_possible_paths(pattern: str, base: str = "") -> list[str]:
    """List the absolute paths that a pattern stands for, also those that do not exist.

    No server is asked, unless it must list the names for a `*`.
    """
    pattern = _hide_all_credentials(pattern)
    names = [pattern] if _find_local_path(pattern, base) else expand(pattern)
    paths: list[str] = []
    for name in names:
        found = [_find_local_path(name, base) or _make_url(name, base) or name]
        if "*" in name:
            with contextlib.suppress(OSError):
                found = _find_paths(name, base)
        paths += map(storage.make_absolute, found)
    return paths


def list_urls(pattern: str) -> list[str]:
    """List the URLs in a comma-joined list, without their credentials. Each may be a pattern."""
    if "://" not in pattern:
        return []
    return list(filter(is_url, _split_at_commas(_hide_all_credentials(pattern))))


def check_patterns(patterns: Iterable[tuple[str, str]]) -> None:
    """Refuse patterns that together stand for too many files. Each comes with its `base`."""
    total = 0
    for pattern, base in patterns:
        is_one_file = _find_local_path(pattern, base)
        total += 1 if is_one_file else _count_names(_hide_all_credentials(pattern))
        check_limit("the number of files in all patterns", total)


def expand(pattern: str) -> Iterator[str]:
    """Yield the names that a pattern stands for. One that stands for too many gives none."""
    parts = _split_at_commas(pattern)
    if not parts:
        raise UsageError(f"The path {pattern!r} is empty.")
    _count_names(pattern)
    names = (name for part in parts for name in _expand_braces(part))
    for count, name in enumerate(names, 1):
        # Ranges inside ranges can give more names than were foreseen.
        if count > _MAX_FILES:
            check_limit(_FILES, count, f"The number of files in {_shorten(pattern)}")
        yield name


def _count_names(pattern: str) -> int:
    """Count the names that a pattern stands for, without listing them. Too many are refused."""
    shown, parts = _shorten(pattern), _split_at_commas(pattern)
    check_limit(_FILES, len(parts), f"The number of files in {shown}")
    names = characters = 0
    for part in parts:
        count, longest = _measure_braces(part)
        names += count
        characters += count * longest
        if names > _MAX_FILES:
            break
    check_limit(_FILES, names, f"The number of files in {shown}")
    subject = f"The length of all names in {shown}"
    check_limit("the length of all names in a pattern", characters, subject)
    return names


def _split_at_commas(pattern: str) -> list[str]:
    """Split a comma-joined list. A comma in braces belongs to its part."""
    parts: list[list[str]] = [[]]
    for stretch in _AFTER_BRACES.split(pattern):
        first, *others = [stretch] if stretch.endswith("}") else stretch.split(",")
        parts[-1].append(first)
        parts += [[other] for other in others]
    joined = ("".join(pieces).strip() for pieces in parts)
    return [part for part in joined if part]


def _measure_braces(pattern: str) -> tuple[int, int]:
    """Return the number of names, and the length of the longest."""
    count, groups, name = 1, 0, pattern
    while group := _find_first_group(name):
        match, values = group
        groups += 1
        subject = f"The number of ranges and choices in {_shorten(pattern)}"
        check_limit("the number of ranges and choices in a name", groups, subject)
        count *= len(values)
        longest = values[-1] if isinstance(values, range) else max(values, key=len)
        name = _fill_in(match, longest)
    return count, len(name)


def _expand_braces(pattern: str) -> Iterator[str]:
    if not (group := _find_first_group(pattern)):
        yield pattern
        return
    match, values = group
    for value in values:
        yield from _expand_braces(_fill_in(match, value))


def _find_first_group(pattern: str) -> tuple[re.Match[str], range | list[str]] | None:
    """Find the first range, or else the first list of choices, with its values."""
    if match := _RANGE.search(pattern):
        first, last = int(match[1]), int(match[2])
        if last < first:
            raise UsageError(f"The range in {_shorten(pattern)} must rise.")
        return match, range(first, last + 1)
    if match := _CHOICES.search(pattern):
        return match, match[1].split(",")
    return None


def _fill_in(match: re.Match[str], value: int | str) -> str:
    """Put `value` in the place of a group in its pattern. A range from 000 keeps its zeros."""
    if isinstance(value, int):
        value = str(value).zfill(len(match[1]) if match[1].startswith("0") else 0)
    return match.string[: match.start()] + value + match.string[match.end() :]


def _shorten(pattern: str) -> str:
    return pattern if len(pattern) <= _SHOWN_LENGTH else f"{pattern[:_SHOWN_LENGTH]}..."


def _hide_all_credentials(pattern: str) -> str:
    """Hide those of each URL in a list, before a comma or a brace in them can split the list."""
    if "://" not in pattern:
        return pattern
    return ",".join(map(hide_credentials, _COMMA_BEFORE_URL.split(pattern)))


def _find_paths(name: str, base: str) -> list[str]:
    """Find the file with this name, or else those that its `*` matches. None is an `OSError`."""
    if found := _find_local_path(name, base):
        return [found]
    url = _make_url(name, base)
    if "*" in name:
        for place in [url] if url else [os.path.expanduser(name), os.path.join(base, name)]:
            if matches := storage.glob(place):
                check_limit(_FILES, len(matches), f"The number of files in {_shorten(name)}")
                return matches
    elif url:
        storage.take_fingerprint(url, any_kind=True)
        return [url]
    raise FileNotFoundError(name)


def _make_url(name: str, base: str) -> str | None:
    """Give the URL that a name is, or that it means inside a remote file."""
    if is_url(name):
        return name
    is_relative = name and not name.startswith(("/", "~"))
    return join_url(hide_credentials(base), name) if is_url(base) and is_relative else None


def _find_local_path(name: str, base: str) -> str | None:
    if not name or is_url(name):
        return None
    places = os.path.expanduser(name), os.path.join(base, name)
    return next((path for path in places if not is_url(path) and storage.exists(path)), None)
