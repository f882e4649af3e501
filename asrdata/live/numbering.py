"""Telling which of the cuts that a sampler yields are the same, from epoch to epoch."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from asrdata.data.table import Table
from asrdata.data.tokenizers import Tokenizer
from asrdata.live.cut_sets import join_text
from asrdata.live.tokens import count_tokens
from asrdata.sampling.epoch import Integers
from asrdata.sampling.pool import Pool

# What Lhotse adds to the id of a cut that it gives again, and the ids that it makes up.
_SUFFIX_OF_A_REPEAT = re.compile(r"_(dup|repeat|it)\d+(?=_|$)")
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class CutNumbers:
    """Numbers each distinct cut from 0, and each further form of a cut from -1 downwards.

    A cut is known by its id and its text. Padding or mixing gives it a new random id each time, so
    then it is known by its first supervision.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._by_name: dict[int, int] = {}
        self._by_supervision: dict[int, int] = {}
        self._nameless: set[int] = set()  # the cuts that have so far only had random ids
        self._seconds: list[float] = []
        self._forms: list[tuple[float, int, float, int]] = []  # the columns of a `Pool`

    def __len__(self) -> int:
        return len(self._seconds)

    def pick_new_cuts(self, cuts: Iterable[Any]) -> Iterator[Any]:
        """Number the cuts that are not yet known, and yield those."""
        for cut in cuts:
            if self.find_number(cut) is not None:
                continue
            name, supervision = _make_keys(cut)
            if name is None:
                self._nameless.add(len(self))
            else:
                self._by_name[name] = len(self)
            self._by_supervision.setdefault(supervision, len(self))
            self._seconds.append(cut.duration)
            yield cut

    def find_number(self, cut: Any) -> int | None:
        name, supervision = _make_keys(cut)
        number = self._by_supervision.get(supervision)
        if name is None:
            return number
        if number in self._nameless and name not in self._by_name:
            self._nameless.remove(number)
            self._by_name[name] = number
        return self._by_name.get(name)

    def number_form(self, cut: Any) -> int:
        """Give the number of a cut, or a new one if a map has changed its length or its text."""
        number = self.find_number(cut)
        if number is not None and self._seconds[number] == cut.duration:
            return number
        (tokens,) = count_tokens([cut], [join_text(cut)], self._tokenizer)
        spans = [span.duration for span in cut.supervisions]
        self._forms.append((cut.duration, tokens, sum(spans), len(spans)))
        return -len(self._forms)

    def find_rows(self, table: Table) -> Integers:
        """Give each number's row of `make_pool`, or -1 for a cut that reading has left out.

        `table` was read from the new cuts, in their order.
        """
        rows = np.arange(len(table))
        if len(table) < len(self):
            lines = np.array([origin.line for origin in table.find_origins(rows)])
            rows = np.full(len(self), -1)
            rows[lines - 1] = np.arange(len(table))
        # The numbers of the forms are negative, and so count from the end.
        return np.concatenate([rows, len(table) + np.arange(len(self._forms))[::-1]])

    def make_pool(self, table: Table) -> Pool:
        """Make a pool of the table's rows, followed by the further forms."""
        seconds, tokens, supervised, supervisions = np.array(self._forms).reshape(-1, 4).T
        return Pool(
            seconds=np.append(table.seconds, seconds),
            tokens=np.append(table.tokens, tokens).astype(np.int32),
            supervised_seconds=np.append(table.supervised_seconds, supervised),
            supervisions=np.append(table.supervisions, supervisions).astype(np.int32),
        )


def _make_keys(cut: Any) -> tuple[int | None, int]:
    """Hash a cut's id, unless it is random, and its first supervision. Both include the text."""
    name, text = _SUFFIX_OF_A_REPEAT.sub("", cut.id), join_text(cut)
    by_name = hash((name, text))
    if not (spans := cut.supervisions):
        return by_name, by_name
    return None if _RANDOM_ID.search(name) else by_name, hash((spans[0].id, spans[0].start, text))
