"""DALI's `file_list`: a path and an integer label on each line."""

import re
from collections.abc import Iterator

from asrdata.data.formats.interface import BadRecord, Format, Records, record_traits
from asrdata.data.formats.json_lines import starts_like_json
from asrdata.data.ledger import Ledger
from asrdata.data.utterance import Row, Source, locate_source
from asrdata.errors import RowError
from asrdata.runtime.textfiles import describe_bad_byte, read_chunks, split_line_blocks

LISTED_FILE = re.compile(
    r"(?P<path>[^{].*\.(?:wav|flac|ogg|opus|mp3|sph))(?:\s+(?P<label>-?\d{1,18}))?", re.IGNORECASE
)


class FileList(Format):
    """A list of audio files. Each line is read as the NeMo row that it amounts to."""

    is_recognized_by_guess = True

    def recognize(self, path: str, head: str) -> bool:
        first_line = head.partition("\n")[0].strip()
        return not starts_like_json(head) and LISTED_FILE.fullmatch(first_line) is not None

    def read_blocks(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        chunks = read_chunks(locate_source(source), record_traits(source, ledger))
        for first_line, block in split_line_blocks(chunks):
            lines = enumerate(block.split(b"\n"), first_line)
            yield [(number, _parse_line(line.strip())) for number, line in lines if line.strip()]


def _parse_line(line: bytes) -> Row | BadRecord:
    try:
        match = LISTED_FILE.fullmatch(line.decode())
    except UnicodeDecodeError as error:
        failure = RowError("bad_encoding", describe_bad_byte(error))
    else:
        if match:
            label = {} if match["label"] is None else {"label": int(match["label"])}
            return {"audio_filepath": match["path"], **label}
        failure = RowError("bad_value", "expected the path of an audio file and an integer label")
    return BadRecord(failure, line.decode(errors="backslashreplace"))
