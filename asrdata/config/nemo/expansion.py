"""How large a config becomes once its anchors and references are written out.

Ten lines that each name the one before ten times stand for ten billion values. Such a config is
measured here without being built, and refused if it is beyond the limits.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import yaml

from asrdata.errors import UsageError
from asrdata.limits import LIMITS, check_limit

_VALUES = "the number of values in a config"
_CHARACTERS = "the length of all text in a config"
_DEPTH = "the depth of a config"
_DIGITS = "the length of a number in a config"

_MAX_VALUES = LIMITS[_VALUES].largest
_MAX_CHARACTERS = LIMITS[_CHARACTERS].largest
_MAX_DEPTH = LIMITS[_DEPTH].largest
_MAX_DIGITS = LIMITS[_DIGITS].largest

_LOOKS_LIKE_NUMBER = re.compile(r"[-+]?[\d.][\da-fA-Fx_:.]*")


class Size(NamedTuple):
    values: int = 0  # keys and containers count too
    characters: int = 0
    depth: int = 0  # levels of containers


def check_size(size: Size, place: str) -> None:
    """Refuse a size that is beyond the limits of a config."""
    written_out = "with anchors and references written out,"
    check_limit(_VALUES, size.values, f"{place}: {written_out} the number of values")
    check_limit(_CHARACTERS, size.characters, f"{place}: {written_out} the length of all text")
    check_limit(_DEPTH, size.depth, f"{place}: the depth of nesting")


def check_yaml_events(events: Iterable[Any], name: str) -> None:
    """Refuse a YAML text as soon as its parser's events add up to too much."""
    anchors: dict[str, Size | None] = {}  # None while the anchor's own content is being read
    containers: list[tuple[str | None, int, int]] = []  # open: anchor, and the totals before it
    depths = [0]  # of the deepest content so far, in the document and in each open container
    values = characters = 0

    def place() -> str:
        return f"{name}:{event.start_mark.line + 1}"

    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            length = len(event.value)
            if length > _MAX_DIGITS and _LOOKS_LIKE_NUMBER.fullmatch(event.value):
                check_limit(_DIGITS, length, f"{place()}: the length of a number")
            if event.anchor:
                anchors[event.anchor] = Size(1, length)
            values += 1
            characters += length
        elif isinstance(event, yaml.CollectionStartEvent):
            if event.anchor:
                anchors[event.anchor] = None
            containers.append((event.anchor, values, characters))
            depths.append(0)
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = containers.pop()
            depth = depths.pop() + 1
            depths[-1] = max(depths[-1], depth)
            if anchor:
                anchors[anchor] = Size(
                    values - values_before, characters - characters_before, depth
                )
        elif isinstance(event, yaml.AliasEvent):
            # An anchor that was never defined is the loader's to report.
            size = anchors.get(str(event.anchor), Size())
            if size is None:
                raise UsageError(f"{place()}: the anchor &{event.anchor} contains itself.")
            values += size.values
            characters += size.characters
            depths[-1] = max(depths[-1], size.depth)
        depth = len(containers) + depths[-1]
        # The plain comparisons come first: this loop may run a million times.
        if values > _MAX_VALUES or characters > _MAX_CHARACTERS or depth > _MAX_DEPTH:
            check_size(Size(values, characters, depth), place())


class SizeChecker:
    """Measures loaded values. A container that appears many times is walked only once."""

    def __init__(self, *containers: type) -> None:
        """A value of any other type than `containers` counts as one, and is not looked into."""
        self._containers = containers
        # By id. Holding the container keeps its id from being used again.
        self._known: dict[int, tuple[Any, Size | None]] = {}

    def check(self, value: Any, place: str, level: int = 1) -> Size:
        """Measure a value, and refuse it if it is too large or contains itself."""
        if not isinstance(value, self._containers):
            return Size(1, len(value) if isinstance(value, str) else 0)
        if id(value) not in self._known:
            self._known[id(value)] = value, None
            try:
                self._known[id(value)] = value, self._add_up(value, place, level)
            except UsageError:
                del self._known[id(value)]
                raise
        size = self._known[id(value)][1]
        if size is None:
            raise UsageError(f"{place} contains itself.")
        return size

    def _add_up(self, container: Any, place: str, level: int) -> Size:
        check_limit(_DEPTH, level, f"{place}: the depth of nesting")
        is_mapping = isinstance(container, Mapping)
        values, characters, depth = 1, 0, 0
        for item in [*container, *container.values()] if is_mapping else container:
            size = self.check(item, place, level + 1)
            values += size.values
            characters += size.characters
            depth = max(depth, size.depth)
            if values > _MAX_VALUES:
                break
        total = Size(values, characters, depth + 1)
        check_size(total, place)
        return total
