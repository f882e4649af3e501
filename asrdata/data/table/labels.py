"""A column of strings that has few distinct values, such as the languages of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asrdata.limits import check_limit


@dataclass(frozen=True)
class Labels:
    """Row `i` has the label `names[codes[i]]`. The first name is None, for rows that state none."""

    names: tuple[str | None, ...]
    codes: NDArray[np.int32]

    @classmethod
    def collect(cls, values: Sequence[str | None]) -> "Labels":
        names = tuple(dict.fromkeys([None, *values]))
        code_of = {name: code for code, name in enumerate(names)}
        return cls(names, np.fromiter(map(code_of.__getitem__, values), np.int32, len(values)))

    def differ_from(self, wanted: str) -> NDArray[np.bool_]:
        """Say for each row whether it states a label, and another than this."""
        is_other = np.array([name not in (None, wanted) for name in self.names])
        return is_other[self.codes] if is_other.any() else np.zeros(len(self.codes), bool)


class LabelCodes:
    """Gives the labels of many blocks one numbering."""

    def __init__(self, field: str | None) -> None:
        self._field = field
        self._code_of: dict[str | None, int] = {None: 0}

    @property
    def names(self) -> list[str | None]:
        return list(self._code_of)

    def renumber(self, labels: Labels | None) -> NDArray[np.int32] | None:
        """Give the codes of a block's labels, or None if it states no label."""
        if labels is None or len(labels.names) == 1:
            return None
        codes = [self._code_of.setdefault(name, len(self._code_of)) for name in labels.names]
        subject = f"The number of different values of {self._field}"
        check_limit("the number of values of a field", len(self._code_of) - 1, subject)
        return np.array(codes, np.int32)[labels.codes]
