"""Telling the manifests that we wrote from those of other programs."""

from pathlib import Path

import msgspec
from isal import igzip

from asrdata.data.textfiles import MAX_LINE_BYTES
from asrdata.data.utterance import Row
from asrdata.runtime.outputs import read_start

# Unlike gzip and Lhotse, we put neither a name nor a time in the header.
_OUR_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00"


def read_own_row(path: Path) -> Row:
    """Read the first row of a manifest. It is empty unless we would have written the same bytes.

    NeMo, Lhotse and Python's `json` all put spaces between fields, and we do not.
    """
    start = read_start(path)
    is_packed = path.suffix == ".gz"
    if not start.startswith(_OUR_GZIP_HEADER if is_packed else b'{"'):
        return {}
    with igzip.open(path, "rb") if is_packed else path.open("rb") as file:  # type: ignore[no-untyped-call]
        line = file.readline(MAX_LINE_BYTES)
    try:
        row: Row = msgspec.json.decode(line, type=dict)
    except msgspec.DecodeError:
        return {}
    return row if msgspec.json.encode(row) + b"\n" == line else {}
