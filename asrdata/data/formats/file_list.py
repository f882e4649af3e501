"""DALI's `file_list`: a path and an integer label on each line."""

import re
from collections.abc import Iterator
from typing import Any

from asrdata.data.formats.json_rows import BadRecord, Records, not_utf8
from asrdata.data.textfiles import line_blocks
from asrdata.errors import RowError

LISTED_FILE = re.compile(
    r"(?P<path>[^{].*\.(?:wav|flac|ogg|opus|mp3|sph))(?:\s+(?P<label>-?\d{1,18}))?", re.IGNORECASE
)


def file_list_records(chunks: Iterator[bytes]) -> Iterator[Records]:
    """Each line as the NeMo row that it amounts to."""
    for first_line, block in line_blocks(chunks):
        lines = enumerate(block.split(b"\n"), first_line)
        yield [(number, _row(line.strip())) for number, line in lines if line.strip()]


def _row(line: bytes) -> Any:
    try:
        match = LISTED_FILE.fullmatch(line.decode())
    except UnicodeDecodeError as error:
        failure = RowError("bad_encoding", not_utf8(error))
    else:
        if match:
            label = {} if match["label"] is None else {"label": int(match["label"])}
            return {"audio_filepath": match["path"], **label}
        failure = RowError("bad_value", "expected the path of an audio file and an integer label")
    return BadRecord(failure, line.decode(errors="backslashreplace"))
