"""The files that a corpus's rows name, which no output may replace."""

import contextlib
import shlex
from collections.abc import Iterator
from itertools import groupby

from asrdata.audio.location import PIPE_PREFIX
from asrdata.data.paths import find_holding_file, resolve_path
from asrdata.data.sources import Corpus
from asrdata.data.utterance import Source
from asrdata.errors import RowError
from asrdata.runtime.textfiles import BrokenFile


def list_row_files(corpus: Corpus) -> Iterator[str]:
    """Yield the paths of audio, features and texts, which need not exist. None is opened.

    Bad rows, and rows that a filter leaves out, name files too.
    """
    for source in corpus:
        # The segments of a recording come together.
        for location, _ in groupby(_list_locations(source)):
            for path in _split_command(location):
                with contextlib.suppress(RowError, ValueError):
                    yield find_holding_file(resolve_path(path, source))


def _list_locations(source: Source) -> Iterator[str]:
    with contextlib.suppress(BrokenFile):  # The command's own reading reports it.
        yield from source.format.list_locations(source)


def _split_command(location: str) -> list[str]:
    """Return the words of a command, any of which may be a file, or else the path itself."""
    if not (location.startswith(PIPE_PREFIX) or location.endswith("|")):
        return [location]
    words = shlex.shlex(location.removeprefix(PIPE_PREFIX), posix=True, punctuation_chars=True)
    words.whitespace_split, words.commenters = True, ""
    try:
        return list(words)
    except ValueError:  # an open quote
        return location.split()
