"""The sample rate of a list that states lengths in samples, without opening all its audio."""

import contextlib

from asrdata.audio.headers import read_info
from asrdata.data.paths import locate_audio, resolve_path
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE, Source
from asrdata.errors import RowError

_FIRST_PROBES = 32
_ROWS_PER_PROBE = 128


def read_sample_rate(written: str, source: Source) -> int:
    """Read the rate from the header of the audio that a row names, or raise a `RowError`."""
    return read_info(locate_audio(resolve_path(written, source), source)).sample_rate


class CommonRate:
    """The one rate that fairseq and ESPnet require of all files of a list.

    It is read from the first files, and then from one now and again. Once two have differed, it is
    read from every file. While no file could be read, it is the 16 kHz of both toolkits' recipes.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._rate = ASSUMED_SAMPLE_RATE
        self._rates_seen: set[int] = set()
        self._rows = 0

    def find_rate(self, written: str) -> int:
        """Give the rate of the next row, which names this audio."""
        is_due = self._rows < _FIRST_PROBES or self._rows % _ROWS_PER_PROBE == 0
        self._rows += 1
        if is_due or len(self._rates_seen) > 1:
            with contextlib.suppress(RowError):  # A command that needs the audio reports it.
                self._rate = read_sample_rate(written, self._source)
                self._rates_seen.add(self._rate)
        return self._rate
