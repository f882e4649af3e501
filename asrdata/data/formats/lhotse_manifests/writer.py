"""Taking cuts apart into recordings and supervisions."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from asrdata.data.clips import Clip
from asrdata.data.cut_fields import AS_WRITTEN, get_custom_fields
from asrdata.data.formats.cuts import make_converted_cut
from asrdata.data.formats.json_lines import encode_line, read_our_first_row, warn_of_tars
from asrdata.data.ids import IdRegistry
from asrdata.data.utterance import Row
from asrdata.errors import Notice, RowError
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.parallel import split_into_blocks

if TYPE_CHECKING:
    from asrdata.data.convert import Conversion

RECORDINGS, SUPERVISIONS = "recordings.jsonl.gz", "supervisions.jsonl.gz"

_BLOCK_CUTS = 1024
# A cut's custom fields that a supervision states in fields of its own, or has no use for.
_NOT_CARRIED = (AS_WRITTEN, "id", "offset", "speaker", "gender", "lang")

_FEATURES_ARE_DROPPED = Notice(
    "features_dropped", "Recordings and supervisions have no place for the cuts' stored features."
)


def write_folder(conversion: "Conversion") -> None:
    """Write the two manifests of a conversion."""
    folder, outputs = conversion.path, conversion.outputs
    outputs.claim_folder(folder, _is_our_manifest)
    # Earlier supervisions must not stay beside recordings that have none.
    outputs.check(folder / SUPERVISIONS)
    outputs.supersede([folder / SUPERVISIONS])

    def make_cuts() -> Iterator[Row]:
        for cut in conversion.map_values(_make_plain_cut, decoding=False):
            if "features" in cut and _FEATURES_ARE_DROPPED not in conversion.warnings:
                conversion.warnings.append(_FEATURES_ARE_DROPPED)
            yield cut

    write_manifests(make_cuts(), folder / RECORDINGS, folder / SUPERVISIONS, outputs)
    warn_of_tars(conversion)


def _is_our_manifest(path: Path) -> bool:
    """Tell whether we wrote this manifest of recordings or supervisions, and not Lhotse."""
    return not read_our_first_row(path).keys().isdisjoint(("sources", "recording_id"))


def write_manifests(
    cuts: Iterable[Row], recordings: Path, supervisions: Path, outputs: Outputs
) -> int:
    """Take plain cuts apart, and count the recordings. No empty file of supervisions is written."""
    supervision_ids = IdRegistry()
    with contextlib.ExitStack() as files:
        writer = _RecordingWriter(files.enter_context(outputs.open(recordings)))
        stream = None
        for block in split_into_blocks(cuts, _BLOCK_CUTS):
            rows: list[Row] = []
            for cut in block:
                rows += _place_supervisions(cut, writer.add(cut["recording"]))
            if rows:
                stream = stream or files.enter_context(outputs.open(supervisions))
                ids = supervision_ids.claim([row["id"] for row in rows])
                renamed = ({**row, "id": name} for row, name in zip(rows, ids, strict=True))
                stream.write(b"".join(map(encode_line, renamed)))
    return len(writer)


class _RecordingWriter:
    """Writes each recording once, however many cuts have it."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._digests: dict[str, bytes] = {}  # by id

    def __len__(self) -> int:
        return len(self._digests)

    def add(self, recording: Row) -> str:
        """Write a recording if it is new, and return the id that it has in the manifest."""
        name = recording["id"]
        content = json.dumps(recording, sort_keys=True, default=repr).encode()
        digest = hashlib.blake2b(content, digest_size=8).digest()
        if self._digests.get(name, digest) != digest:  # Two sources use one id for other audio.
            name = f"{name}-{digest.hex()}"
        if name not in self._digests:
            self._digests[name] = digest
            self._stream.write(encode_line({**recording, "id": name}))
        return str(name)


def _make_plain_cut(clip: Clip) -> Row:
    cut = make_converted_cut(clip)
    if not cut.get("recording"):
        message = (
            "a supervision can only point at a span of one recording, and this cut is mixed, "
            "padded or has no audio; --to shar stores its audio"
        )
        raise RowError("not_convertible", message)
    return cut


def _place_supervisions(cut: Row, recording_id: str) -> Iterator[Row]:
    """Yield a cut's supervisions with its custom fields, timed from the start of the recording."""
    custom = get_custom_fields(cut)
    carried = {key: value for key, value in custom.items() if key not in _NOT_CARRIED}
    for supervision in cut.get("supervisions") or []:
        start = round(cut.get("start", 0) + supervision["start"], 8)
        placed = {**supervision, "recording_id": recording_id, "start": start}
        if carried:
            placed["custom"] = {**carried, **(supervision.get("custom") or {})}
        yield placed
