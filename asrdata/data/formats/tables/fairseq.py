"""fairseq's wav2vec lists: a TSV of paths and sample counts, and a word file beside it."""

import itertools
import os
import re
from collections.abc import Iterator

from asrdata.data.formats.interface import BadRecord
from asrdata.data.formats.tables.cells import Lines, read_literal_cells, reject_bad_bytes
from asrdata.data.formats.tables.headings import AUDIO_SUFFIXES, names_audio
from asrdata.data.formats.tables.rows import AudioLookup
from asrdata.data.formats.tables.table_format import NumberedRows, TableFormat, name_split
from asrdata.data.ledger import excerpt
from asrdata.data.sample_rates import CommonRate
from asrdata.data.utterance import Row, Source, locate_source
from asrdata.errors import RowError, UsageError, counted
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile, read_head

_SUFFIXES = "|".join(map(re.escape, AUDIO_SUFFIXES))
# A smaller number than four digits make is a label, as in DALI's lists.
_ROW = re.compile(rf"[^\t\n]({_SUFFIXES})\t\d{{4,}}[ \t\r]*$", re.IGNORECASE | re.MULTILINE)
# In order of preference. The second spells each word in letters, with a bar after it.
_WORDS, _LETTERS = ".wrd", ".ltr"


class FairseqList(TableFormat):
    """The first line is the folder of the audio. Line n of the word file is the text of row n."""

    comes_in_splits = True

    def recognize(self, path: str, head: str) -> bool:
        if not _ROW.search(head[:4096]):
            return False
        # `head` has lost the first line if that is empty, which means no folder.
        folder, _, rows = read_head(path).partition("\n")
        is_folder = not ("\t" in folder.strip() or folder.startswith("{") or _lists_audio(folder))
        return is_folder and 2 * len(_ROW.findall(rows)) >= len(rows.strip().splitlines())

    def list_files(self, source: Source) -> list[str]:
        return [locate_source(source), *_find_label_files(source)]

    def read_rows(self, source: Source, audio: AudioLookup) -> NumberedRows:
        path = locate_source(source)
        folder = read_head(path).partition("\n")[0].strip()
        rates = CommonRate(source)
        rows = zip(read_literal_cells(path, "\t", 2), _read_labels(source), strict=False)
        for (line, cells), label in rows:
            if isinstance(cells, BadRecord):
                yield line, cells
            elif isinstance(label, BadRecord):
                yield line, label
            elif len(cells) < 2 or any(cells[2:]) or not cells[1].isdecimal() or "\0" in cells[0]:
                written = "\t".join(cells)
                message = f"expected a path, a tab and a count of samples, not {excerpt(written)}"
                yield line, BadRecord(RowError("bad_value", message), written)
            else:
                name = audio.find_path(os.path.join(folder, cells[0]))
                row: Row = {"audio_filepath": name, **label}
                if audio.needs_lengths:
                    row["duration"] = float(cells[1]) / rates.find_rate(name)
                yield line, row


def _lists_audio(line: str) -> bool:
    return any(map(names_audio, line.split()))


def _find_label_files(source: Source) -> list[str]:
    path = locate_source(source)
    stem = os.path.join(os.path.dirname(path), name_split(path))
    return [stem + suffix for suffix in (_WORDS, _LETTERS) if storage.is_file(stem + suffix)]


def _read_labels(source: Source) -> Iterator[Row | BadRecord]:
    """Yield the text of each row as its fields. A list for pretraining has none."""
    paths = _find_label_files(source)
    if not paths:
        yield from itertools.repeat({})
        return
    path, lines = paths[0], Lines(paths[0])
    _check_line_count(source, path)
    for number, line in enumerate(lines, 1):
        if lines.has_bad_bytes and (bad := reject_bad_bytes(line)):
            error = RowError(bad.error.kind, f"in {path}:{number}, {bad.error.message}")
            yield BadRecord(error, bad.text)
        else:
            words = "".join(line.split()).split("|") if path.endswith(_LETTERS) else line.split()
            yield {"text": " ".join(filter(None, words))}


def _check_line_count(source: Source, labels: str) -> None:
    """Refuse a word file that has too few or too many lines: any text might be another row's."""
    rows = sum(1 for _ in read_literal_cells(locate_source(source), "\t", 2))
    lines = last_with_text = 0
    try:
        for lines, line in enumerate(Lines(labels), 1):
            if line.strip():
                last_with_text = lines
    except BrokenFile as error:
        raise BrokenFile(error.kind, f"in {labels}:{error.line}, {error}") from error
    if not last_with_text <= rows <= lines:
        raise UsageError(
            f"{source.path} lists {counted(rows, 'recording')}, and {labels} has "
            f"{counted(lines, 'line')}. Write one line for each recording, in the same order."
        )
