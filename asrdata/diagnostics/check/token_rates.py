"""Transcripts that are far too long or too short for their audio."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from asrdata.data.ledger import Problem
from asrdata.diagnostics.check.row_log import LoggedRows
from asrdata.diagnostics.check.text_traits import SCRIPTS

_MIN_ROWS = 5
_MIN_FACTOR = 3.0
_ROBUST_SIGMAS = 5.0
_SIGMAS_PER_MAD = 1.4826
_EDGE_SILENCE_SECONDS = 2.0  # a single word may come with this much silence and still be right
_SYLLABIC_SCRIPTS = SCRIPTS["Han"] | SCRIPTS["Kana"] | SCRIPTS["Hangul"]
_MOST_BYTES = 4  # of a character in UTF-8


def find_token_rate_outliers(log: LoggedRows) -> Iterator[Problem]:
    """Find the usable rows whose tokens per second are unlike those of the others.

    Rows are compared among like scripts, since a Chinese character says more than a Latin one.
    """
    entries = log.entries
    has_rate = entries["is_usable"] & (entries["tokens"] > 0) & (entries["seconds"] > 0)
    # A letter of Hindi or Thai takes as many bytes as a Chinese character, and says far less.
    is_syllabic = np.array([bool(style.traits & _SYLLABIC_SCRIPTS) for style in log.styles], bool)
    groups = entries["bytes_per_character"] * has_rate
    groups[has_rate & is_syllabic[entries["style"]]] += _MOST_BYTES
    rows_by_group = [np.flatnonzero(groups == group) for group in range(1, 2 * _MOST_BYTES + 1)]
    comparable = [rows for rows in rows_by_group if len(rows) >= _MIN_ROWS]
    for rows in sorted(comparable, key=lambda rows: int(rows[0])):
        yield from _find_outliers_among(rows, log)


def _find_outliers_among(rows: NDArray[np.intp], log: LoggedRows) -> Iterator[Problem]:
    """An outlier is both several times off the median rate and far outside the rows' spread."""
    tokens, seconds = log.entries["tokens"][rows], log.entries["seconds"][rows]
    rates = np.log(tokens / seconds)
    median = np.median(rates)
    spread = _SIGMAS_PER_MAD * np.median(np.abs(rates - median))
    limit = max(np.log(_MIN_FACTOR), _ROBUST_SIGMAS * spread)
    rates_without_silence = np.log(tokens / np.maximum(seconds - _EDGE_SILENCE_SECONDS, 1e-9))
    is_outlier = (rates > median + limit) | (rates_without_silence < median - limit)
    for index in np.flatnonzero(is_outlier).tolist():
        message = (
            f"{tokens[index]:,} tokens in {seconds[index]:g} s is {np.exp(rates[index]):.3g} "
            f"a second; the median is {np.exp(median):.3g}"
        )
        yield log.make_problem(int(rows[index]), "token_rate", message)
