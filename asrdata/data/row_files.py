"""The files that a corpus's rows name, which no output may replace."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from itertools import groupby

from asrdata.audio.location import PIPE_PREFIX
from asrdata.data.formats.cuts import stored_parts
from asrdata.data.formats.kaldi_tables import entry_blocks, tables_in
from asrdata.data.formats.nemo import AUDIO_KEYS
from asrdata.data.ledger import Ledger
from asrdata.data.paths import holding_file, resolve
from asrdata.data.reading import read_records
from asrdata.data.sources import Corpus, locate_source
from asrdata.data.textfiles import BrokenFile
from asrdata.data.utterance import Row, Source
from asrdata.errors import RowError

_PATH_KEYS = frozenset((*AUDIO_KEYS, "feature_file"))


def list_row_files(corpus: Corpus) -> Iterator[str]:
    """Yield the paths of audio, features and texts, which need not exist. None is opened.

    Bad rows, and rows that a filter leaves out, name files too.
    """
    for source in corpus:
        locations = _list_kaldi_locations if source.format == "kaldi" else _list_row_locations
        # The segments of a recording come together.
        for location, _ in groupby(locations(source)):
            for path in _split_command(location):
                with contextlib.suppress(RowError, ValueError):
                    yield holding_file(resolve(path, source))


def _list_kaldi_locations(source: Source) -> Iterator[str]:
    folder = os.path.dirname(locate_source(source))
    for table in tables_in(folder, ("wav.scp", "feats.scp")):
        with contextlib.suppress(BrokenFile):  # The command's own reading reports it.
            for block in entry_blocks(table):
                yield from (os.fsdecode(entry.value) for entry in block)


def _list_row_locations(source: Source) -> Iterator[str]:
    for records in read_records(source, Ledger(skip_bad=True)):
        for _, row in records:
            if isinstance(row, dict):
                yield from _list_nemo_locations(row, source)
                if "audio_filepath" not in row:
                    yield from _list_cut_locations(row)


def _list_nemo_locations(row: Row, source: Source) -> Iterator[str]:
    for key, value in row.items():
        is_member = source.shards is not None and key in AUDIO_KEYS
        if (key in _PATH_KEYS or key.endswith("_filepath")) and not is_member:
            paths = value if isinstance(value, list) else [value]
            yield from (path for path in paths if isinstance(path, str))


def _list_cut_locations(cut: Row) -> Iterator[str]:
    for part in stored_parts(cut):
        location, key = part.get("source") or part.get("storage_path"), part.get("storage_key")
        if not isinstance(location, str):
            continue
        yield PIPE_PREFIX + location if part.get("type") == "command" else location
        if isinstance(key, str) and str(part.get("storage_type")).endswith("_files"):
            yield os.path.join(location, key)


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
