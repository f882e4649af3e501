"""The rows and hours of each source, speaker, language, sample rate or number of channels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.data.table import Table
from asrdata.data.table.contents import UNKNOWN
from asrdata.data.table.sums import Sums
from asrdata.reprs import ShortRepr


@dataclass(frozen=True, slots=True)
class Group:
    """The rows that have one name in common."""

    name: str
    rows: int
    hours: float
    tokens: int

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "rows": self.rows, "hours": self.hours, "tokens": self.tokens}


_NO_ROWS = Group("", 0, 0.0, 0)


@dataclass(frozen=True, repr=False)
class Breakdown(ShortRepr):
    """The rows by one attribute, such as the speaker."""

    groups: tuple[Group, ...]  # with the most hours first
    unknown: Group = _NO_ROWS  # the rows that state none
    unlisted: Group = _NO_ROWS  # the rows whose name came after the limit on distinct names

    def to_dict(self) -> dict[str, Any]:
        def describe_rest(group: Group) -> dict[str, Any]:
            return {"rows": group.rows, "hours": group.hours}

        return {
            "count": len(self.groups),
            "groups": [group.to_dict() for group in self.groups],
            "unknown": describe_rest(self.unknown),
            "unlisted": describe_rest(self.unlisted),
        }


def break_down_attribute(sums: Sums) -> Breakdown:
    """Make the breakdown of an attribute from its sums of rows, seconds and tokens."""
    groups = list(map(_make_group, sums.names, sums.values.tolist()))
    unknown = groups.pop(sums.names.index(UNKNOWN))
    return Breakdown(_sort_groups(groups), unknown, _make_group("", sums.unlisted))


def break_down_sources(table: Table, is_kept: NDArray[np.bool_]) -> Breakdown:
    """Sum the kept rows of each source. One that is named twice is listed once, with both sums."""
    sums: defaultdict[str, NDArray[np.float64]] = defaultdict(lambda: np.zeros(3))
    for name, rows in zip(table.corpus.names, table.source_slices, strict=True):
        own = is_kept[rows]
        seconds, tokens = table.seconds[rows].sum(where=own), table.tokens[rows].sum(where=own)
        sums[name] += np.count_nonzero(own), seconds, tokens
    return Breakdown(_sort_groups([_make_group(name, own.tolist()) for name, own in sums.items()]))


def _make_group(name: str, sums: Sequence[float]) -> Group:
    rows, seconds, tokens = sums
    return Group(name, int(rows), seconds / 3600, round(tokens))


def _sort_groups(groups: list[Group]) -> tuple[Group, ...]:
    # Rounding keeps the last bits of a sum, which depend on the blocks, from deciding a tie.
    return tuple(sorted(groups, key=lambda group: (-round(group.hours, 9), group.name)))
