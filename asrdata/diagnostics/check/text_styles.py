"""The styles in which the rows of a check are written, so that each row needs only a number."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrdata.diagnostics.check.text_traits import Traits

# Only the end of the corpus tells which styles are rare, and to keep every text would cost too
# much. So a message can quote only the first rows of each style.
QUOTED_ROWS = 200


class Style(NamedTuple):
    language: str | None
    traits: int


class StyleNumbers:
    """Gives each style a number, which is its place in `list_styles()`."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str | None, int], int] = {}

    def number_rows(self, languages: list[str | None], traits: Traits) -> NDArray[np.int32]:
        """Give the number of each row's style."""
        if len(set(languages)) == 1:  # This is usual, and needs no step for each row.
            distinct, places = np.unique(traits, return_inverse=True)
            return self._look_up([(languages[0], each) for each in distinct.tolist()])[places]
        return self._look_up(list(zip(languages, traits.tolist(), strict=True)))

    def list_styles(self) -> list[Style]:
        return [Style(*style) for style in self._numbers]

    def _look_up(self, styles: list[tuple[str | None, int]]) -> NDArray[np.int32]:
        numbers = self._numbers
        return np.array([numbers.setdefault(style, len(numbers)) for style in styles], np.int32)


class FirstTexts:
    """Keeps the texts of the first rows of each style."""

    def __init__(self) -> None:
        self.by_row: dict[int, str] = {}  # Rows count from 0, in the order of their coming.
        self._rows = 0
        self._kept_by_style: Counter[int] = Counter()
        self._full_styles: list[int] = []

    def add(self, styles: NDArray[np.int32], texts: list[str]) -> None:
        """Take the next rows."""
        for position in np.flatnonzero(~np.isin(styles, self._full_styles)).tolist():
            style = int(styles[position])
            if self._kept_by_style[style] < QUOTED_ROWS:
                self.by_row[self._rows + position] = texts[position]
                self._kept_by_style[style] += 1
                if self._kept_by_style[style] == QUOTED_ROWS:
                    self._full_styles.append(style)
        self._rows += len(texts)


def keep_first_texts(text_by_row: dict[int, str], styles: NDArray[np.int32]) -> dict[int, str]:
    """Keep, of some texts, those that one `FirstTexts` would keep. `styles` is of all rows."""
    rows, first = sorted(text_by_row), FirstTexts()
    first.add(styles[rows], [text_by_row[row] for row in rows])
    return {rows[position]: text for position, text in first.by_row.items()}
