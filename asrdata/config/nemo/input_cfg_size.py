"""How many datasets an `input_cfg` names, counted without listing them.

Its groups and included files may each name the next many times, so the count can be far beyond
what any one file suggests.
"""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from asrdata.config.nemo.documents import load_document
from asrdata.config.nemo.expansion import SizeChecker
from asrdata.config.nemo.references import Section
from asrdata.errors import UsageError
from asrdata.limits import check_limit
from asrdata.runtime import storage

_PATH_KEYS = ("shar_path", "cuts_path", "manifest_filepath")
_SHARD_KEYS = ("tarred_audio_filepaths", "tarred_audio_index_filepaths")


class _Totals(NamedTuple):
    datasets: int  # groups count too
    values: int  # in lists of paths and in tags, of which each dataset gets a copy
    depth: int


def open_input_cfg(name: str, base: str) -> tuple[Any, str]:
    """Read the entries in a file, and give its path. A relative name is also tried in `base`."""
    path = _find_file(name, base)
    document = load_document(path)
    root = document if isinstance(document, dict) else {"input_cfg": document}
    return Section(root, origin=path).get("input_cfg"), path


def check_input_cfg(entries: Any, base: str) -> None:
    """Refuse entries that are too many or too deep, with all that they include."""
    _Counter().count_entries(entries, base, level=0)


def _find_file(name: str, base: str) -> str:
    return name if storage.exists(name) else os.path.join(base, name)


class _Counter:
    """Reads each file and walks each list once, however often it is named."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[Any, str]] = {}
        self._totals: dict[int, _Totals | None] = {}  # by a list's id; None while it is walked
        self._sizes = SizeChecker(list, Mapping)

    def count_entries(self, entries: Any, base: str, level: int) -> _Totals:
        name = "input_cfg"
        if isinstance(entries, str):
            entries, name = self._open(entries, base)
            base = os.path.dirname(name)
        if not isinstance(entries, list):  # Whoever reads the entries says what is wrong.
            return _Totals(0, 0, 0)
        if id(entries) not in self._totals:
            check_limit("the depth of an input_cfg", level)
            self._totals[id(entries)] = None
            self._totals[id(entries)] = self._add_up(entries, base, level)
        totals = self._totals[id(entries)]
        if totals is None:
            raise UsageError(f"{name} includes itself.")
        check_limit("the depth of an input_cfg", level + totals.depth)
        return totals

    def _open(self, name: str, base: str) -> tuple[Any, str]:
        folder, file = os.path.split(_find_file(name, base))
        # A link to a file stays apart from it, since its relative names start at the link's folder.
        key = os.path.join(storage.follow_links(folder), file)
        if key not in self._files:
            self._files[key] = open_input_cfg(name, base)
        return self._files[key]

    def _add_up(self, entries: list[Any], base: str, level: int) -> _Totals:
        datasets = values = depth = 0
        for entry in entries:
            if isinstance(entry, Mapping):
                totals = self._count_entry(entry, base, level)
                datasets += totals.datasets
                values += totals.values
                depth = max(depth, totals.depth)
        check_limit("the number of datasets in an input_cfg", datasets)
        check_limit("the number of paths and tags in an input_cfg", values)
        return _Totals(datasets, values, depth)

    def _count_entry(self, entry: Mapping[str, Any], base: str, level: int) -> _Totals:
        if (group := entry.get("input_cfg")) is not None:
            inner = self.count_entries(group, base, level + 1)
            datasets, values, depth = inner.datasets + 1, inner.values, inner.depth + 1
        else:
            paths = next((entry[key] for key in _PATH_KEYS if entry.get(key) is not None), None)
            datasets = len(paths) if isinstance(paths, list) else 1
            values = sum(map(self._count_values, [paths, *map(entry.get, _SHARD_KEYS)]))
            depth = 0
        return _Totals(datasets, values + datasets * self._count_values(entry.get("tags")), depth)

    def _count_values(self, value: Any) -> int:
        if value is None:
            return 0
        place = value.place if isinstance(value, Section) else "input_cfg"
        return self._sizes.check(value, place).values
