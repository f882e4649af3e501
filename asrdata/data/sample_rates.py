"""The sample rate of a list that states lengths in samples, without opening all its audio."""

import contextlib

from asrdata.audio.headers import read_info
from asrdata.data.paths import is_url, locate_audio, resolve_path
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE, Source
from asrdata.errors import RowError

# Lists that are made by hand are short, and the likeliest to mix rates.
_FIRST_PROBES = 2048
_FIRST_REMOTE_PROBES = 32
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
        with contextlib.suppress(RowError):  # A command that needs the audio reports it.
            if self._is_due(written):
                self._rate = read_sample_rate(written, self._source)
                self._rates_seen.add(self._rate)
        self._rows += 1
        return self._rate

    def _is_due(self, written: str) -> bool:
        if len(self._rates_seen) > 1 or self._rows % _ROWS_PER_PROBE == 0:
            return True
        if self._rows < _FIRST_REMOTE_PROBES:
            return True
        return self._rows < _FIRST_PROBES and not is_url(resolve_path(written, self._source))
