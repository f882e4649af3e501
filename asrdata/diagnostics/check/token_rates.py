"""Transcripts that are far too long or too short for their audio."""

from array import array
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from asrdata.data.ledger import Problem
from asrdata.data.utterance import Utterance

_MIN_ROWS = 5
_MIN_FACTOR = 3.0
_ROBUST_SIGMAS = 5.0
_SIGMAS_PER_MAD = 1.4826
_EDGE_SILENCE_SECONDS = 2.0  # a single word may come with this much silence and still be right


class TokenRates:
    """Collects the rows' tokens per second, and finds the outliers.

    Rows are compared within their script, since a Chinese character says more than a Latin one.
    """

    def __init__(self) -> None:
        self._by_bytes_per_character: dict[int, _RatesOfScript] = defaultdict(_RatesOfScript)

    def add(self, utterance: Utterance, seconds: float, tokens: int) -> None:
        if tokens and seconds and (text := utterance.text):
            script = round(len(text.encode()) / len(text))
            self._by_bytes_per_character[script].add(utterance, seconds, tokens)

    def find_outliers(self) -> Iterator[Problem]:
        for rates in self._by_bytes_per_character.values():
            yield from rates.find_outliers()


class _RatesOfScript:
    """The rows of one script.

    An outlier is both several times off their median rate and far outside their spread.
    """

    def __init__(self) -> None:
        self._sources: list[str] = []
        self._lines, self._tokens, self._seconds = array("q"), array("q"), array("d")

    def add(self, utterance: Utterance, seconds: float, tokens: int) -> None:
        self._sources.append(utterance.source.path)
        self._lines.append(utterance.line)
        self._tokens.append(tokens)
        self._seconds.append(seconds)

    def find_outliers(self) -> Iterator[Problem]:
        if len(self._lines) < _MIN_ROWS:
            return
        tokens, seconds = np.array(self._tokens), np.array(self._seconds)
        rates = np.log(tokens / seconds)
        median = np.median(rates)
        spread = _SIGMAS_PER_MAD * np.median(np.abs(rates - median))
        limit = max(np.log(_MIN_FACTOR), _ROBUST_SIGMAS * spread)
        rates_without_silence = np.log(tokens / np.maximum(seconds - _EDGE_SILENCE_SECONDS, 1e-9))
        is_outlier = (rates > median + limit) | (rates_without_silence < median - limit)
        for row in np.flatnonzero(is_outlier).tolist():
            message = (
                f"{tokens[row]:,} tokens in {seconds[row]:g} s is {np.exp(rates[row]):.3g} "
                f"a second; the median is {np.exp(median):.3g}"
            )
            yield Problem(
                "token_rate", self._sources[row], self._lines[row], message, float(seconds[row])
            )
