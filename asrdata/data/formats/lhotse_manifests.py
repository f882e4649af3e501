"""Lhotse's two manifests: recordings, and the supervisions that say who speaks what and when.

They are read as cuts: one for each supervision, or for each recording if there are none at all.
"""

import contextlib
import dataclasses
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import msgspec

from asrdata.data.clips import Clip
from asrdata.data.cut_fields import (
    AS_WRITTEN,
    MALFORMED_ERRORS,
    check_cut,
    get_custom_fields,
    list_channels,
)
from asrdata.data.cut_trimming import make_bad_record, trim_to_supervision
from asrdata.data.formats import load_format
from asrdata.data.formats.cuts import CUT_TYPE, make_converted_cut
from asrdata.data.formats.interface import BadRecord, Format, Records, record_traits
from asrdata.data.formats.json_lines import (
    encode_line,
    read_json_records,
    read_our_first_row,
    starts_like_json,
    warn_of_tars,
)
from asrdata.data.ids import IdRegistry
from asrdata.data.ledger import Ledger, Problem, excerpt
from asrdata.data.row_fields import find_audio_key
from asrdata.data.utterance import Row, Source, locate_source
from asrdata.errors import Notice, RowError, UsageError
from asrdata.runtime import storage
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.parallel import split_into_blocks
from asrdata.runtime.textfiles import BrokenFile, read_chunks

if TYPE_CHECKING:
    from asrdata.data.convert import Conversion

RECORDINGS, SUPERVISIONS = "recordings.jsonl.gz", "supervisions.jsonl.gz"

_IN_FOLDER = re.compile(r"(recordings|supervisions)\.jsonl?(\.gz)?")
_BLOCK_CUTS = 1024
# A cut's custom fields that a supervision states in fields of its own, or has no use for.
_NOT_CARRIED = (AS_WRITTEN, "id", "offset", "speaker", "gender", "lang")

_FEATURES_ARE_DROPPED = Notice(
    "features_dropped", "Recordings and supervisions have no place for the cuts' stored features."
)


class _Manifest(Format):
    """What the two manifests share."""

    has_self_contained_rows = True
    fix_refusal = "--fix rewrites rows. For recordings and supervisions, use `convert --skip-bad`."
    keys: tuple[str, ...]  # that its rows have

    def recognize(self, path: str, head: str) -> bool:
        if not starts_like_json(head) or f'"{self.keys[0]}"' not in head or CUT_TYPE.search(head):
            return False
        row = _read_first_row(path)
        is_other_row = "type" in row or find_audio_key(row) is not None
        return row.keys() >= set(self.keys) and not is_other_row


class RecordingManifest(_Manifest):
    """Recordings without supervisions, such as noise. Each is a cut without text."""

    keys = ("sources", "sampling_rate")

    def read_blocks(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        for records in _read_records(source, ledger):
            yield [(line, _read_recording(row)) for line, row in records]


class SupervisionManifest(_Manifest):
    """Supervisions, whose recordings are in the source's `companions`."""

    keys = ("recording_id", "start", "duration")
    writes_folder = True

    def find_sources(self, path: str) -> list[str]:
        names = storage.list_folder(path) if storage.is_folder(path) else []
        return [os.path.join(path, name) for name in names if _IN_FOLDER.fullmatch(name)]

    def read_blocks(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        recordings = _RecordingIndex(source, ledger)
        for records in _read_records(source, ledger):
            yield [(line, recordings.make_cut(row)) for line, row in records]
        recordings.report_unused()

    def list_files(self, source: Source) -> list[str]:
        return [locate_source(file) for file in (source, *_list_companions(source))]

    def list_locations(self, source: Source) -> Iterator[str]:
        for recordings in _list_companions(source):
            yield from recordings.format.list_locations(recordings)

    def write(self, conversion: "Conversion") -> None:
        folder, outputs = conversion.path, conversion.outputs
        outputs.claim_folder(folder, is_our_manifest)

        def make_cuts() -> Iterator[Row]:
            for _, cut in conversion.map_clips(_make_plain_cut, decoding=False):
                if "features" in cut and _FEATURES_ARE_DROPPED not in conversion.warnings:
                    conversion.warnings.append(_FEATURES_ARE_DROPPED)
                yield cut

        write_manifests(make_cuts(), folder / RECORDINGS, folder / SUPERVISIONS, outputs)
        warn_of_tars(conversion)


# Pairing


class FileOfRows(NamedTuple):
    """A source's file and format, with the files that it cannot be read without."""

    path: str
    format: Format
    companions: tuple[str, ...] = ()


def pair_manifests(files: Sequence[FileOfRows]) -> list[FileOfRows]:
    """Join supervisions with their recordings, which are then no source of their own.

    Two files belong together if their names differ only in those words. Supervisions without such
    a partner take all recordings without one. Last, a partner that was not named is looked for.
    """
    recordings = [file.path for file in files if isinstance(file.format, RecordingManifest)]
    supervisions = [file.path for file in files if isinstance(file.format, SupervisionManifest)]
    named = {os.path.abspath(path): path for path in recordings}
    partners = {
        path: (named[partner],)
        for path in supervisions
        if (partner := os.path.abspath(_rename(path, "supervisions", "recordings"))) in named
    }
    spare = tuple(path for path in recordings if (path,) not in partners.values())
    for path in supervisions:
        if path not in partners:
            partners[path] = spare or (_find_recordings(path),)
    used = set(itertools.chain.from_iterable(partners.values()))

    paired = []
    for file in files:
        if file.path in partners:
            paired.append(file._replace(companions=partners[file.path]))
        elif file.path not in recordings:
            paired.append(file)
        elif file.path not in used:
            paired.append(_find_supervisions(file))
    return paired


def _find_recordings(supervisions: str) -> str:
    partner = _rename(supervisions, "supervisions", "recordings")
    if partner == supervisions or not storage.is_file(partner):
        raise UsageError(
            f"{supervisions} holds Lhotse's supervisions, which say nothing of their audio. Name "
            "their manifest of recordings too."
        )
    return partner


def _find_supervisions(recordings: FileOfRows) -> FileOfRows:
    """Give the supervisions beside a manifest of recordings, or else that manifest itself."""
    partner = _rename(recordings.path, "recordings", "supervisions")
    if partner != recordings.path and storage.is_file(partner) and _read_first_row(partner):
        return FileOfRows(partner, load_format("lhotse-manifests"), (recordings.path,))
    return recordings


def _rename(path: str, old: str, new: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, name.replace(old, new, 1))


# Reading


class _RecordingIndex:
    """The recordings of a source by id. They are kept as JSON, which takes a fifth of the room."""

    def __init__(self, source: Source, ledger: Ledger) -> None:
        self._source, self._ledger = source, ledger
        self._cuts: dict[str, bytes] = {}
        self._unused: dict[str, Problem] = {}
        for file in _list_companions(source):
            ledger.sources.setdefault(file.path)
            try:
                for records in file.format.read_blocks(file, ledger):
                    for line, cut in records:
                        self._add(cut, file.path, line)
            except BrokenFile as error:
                message = f"its recordings cannot be read: {file.path}:{error.line}: {error}"
                raise BrokenFile(error.kind, message) from error

    def make_cut(self, supervision: Any) -> Any:
        """Make the cut of a supervision, or else a `BadRecord` that says why there is none."""
        if not isinstance(supervision, dict):
            return supervision
        try:
            name = supervision["recording_id"]
            if name not in self._cuts:
                files = ", ".join(self._source.companions)
                raise RowError("bad_supervision", f"{files} has no recording {excerpt(name)}")
            self._unused.pop(name, None)
            whole = msgspec.json.decode(self._cuts[name])
            if not set(list_channels(supervision)) <= set(list_channels(whole)):
                channel = supervision.get("channel", 0)
                message = f"the recording {excerpt(name)} has no channel {channel}"
                raise RowError("bad_supervision", message)
            return trim_to_supervision(whole, supervision)
        except (RowError, *MALFORMED_ERRORS) as error:
            return make_bad_record(error, supervision)

    def report_unused(self) -> None:
        for problem in self._unused.values():
            self._report(problem)

    def _add(self, cut: Any, path: str, line: int) -> None:
        if isinstance(cut, BadRecord):
            self._report(Problem(cut.error.kind, path, line, cut.error.message))
        elif (name := cut["id"]) in self._cuts:
            message = f"an earlier recording also has the id {excerpt(name)}"
            self._report(Problem("duplicate_key", path, line, message))
        else:
            self._cuts[name] = msgspec.json.encode(cut)
            message = f"the recording {excerpt(name)} has no supervision"
            self._unused[name] = Problem("no_supervision", path, line, message, cut["duration"])

    def _report(self, problem: Problem) -> None:
        """Account for a line of the recordings that no supervision will use."""
        self._ledger.rows += 1
        self._ledger.add(problem)


def _list_companions(source: Source) -> list[Source]:
    format = load_format("lhotse-recordings")
    return [
        dataclasses.replace(source, path=path, format=format, companions=())
        for path in source.companions
    ]


def _read_records(source: Source, ledger: Ledger) -> Iterator[Records]:
    on_trait = record_traits(source, ledger)
    return read_json_records(read_chunks(locate_source(source), on_trait), on_trait)


def _read_first_row(path: str) -> Row:
    with contextlib.suppress(BrokenFile):  # The command's own reading reports it.
        for records in read_json_records(read_chunks(path), lambda _: None):
            for _, row in records:
                if isinstance(row, dict):
                    return row
    return {}


def _read_recording(recording: Any) -> Row | BadRecord:
    """Make the cut of a whole recording, or else a `BadRecord` that says why there is none."""
    if isinstance(recording, BadRecord):
        return recording
    try:
        check_cut({"recording": recording or {}})
    except RowError as error:
        return make_bad_record(error, recording)
    channels = sorted(channel for entry in recording["sources"] for channel in entry["channels"])
    return {
        "id": recording["id"],
        "start": 0.0,
        "duration": recording["duration"],
        "channel": channels[0] if len(channels) == 1 else channels,
        "supervisions": [],
        "recording": recording,
        "type": "MonoCut" if len(channels) == 1 else "MultiCut",
    }


# Writing


def is_our_manifest(path: Path) -> bool:
    """Tell whether we wrote this manifest of recordings or supervisions, and not Lhotse."""
    return not read_our_first_row(path).keys().isdisjoint(("sources", "recording_id"))


def write_manifests(
    cuts: Iterable[Row], recordings: Path, supervisions: Path, outputs: Outputs
) -> None:
    """Take plain cuts apart. If none has a supervision, only the recordings are written."""
    outputs.check(supervisions)
    outputs.supersede([supervisions])
    supervision_ids = IdRegistry()
    with contextlib.ExitStack() as files:
        writer = _RecordingWriter(files.enter_context(outputs.open(recordings)))
        stream = None
        for block in split_into_blocks(cuts, _BLOCK_CUTS):
            rows = [
                row
                for cut in block
                for row in _place_supervisions(cut, writer.add(cut["recording"]))
            ]
            if rows:
                stream = stream or files.enter_context(outputs.open(supervisions))
                ids = supervision_ids.claim([row["id"] for row in rows])
                renamed = ({**row, "id": name} for row, name in zip(rows, ids, strict=True))
                stream.write(b"".join(map(encode_line, renamed)))


class _RecordingWriter:
    """Writes each recording once, however many cuts have it."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._digests: dict[str, bytes] = {}  # by id

    def add(self, recording: Row) -> str:
        """Write a recording if it is new, and return the id that it has in the manifest."""
        name = recording["id"]
        content = msgspec.json.encode(recording, order="sorted")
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
    carried = {
        key: value for key, value in get_custom_fields(cut).items() if key not in _NOT_CARRIED
    }
    for supervision in cut.get("supervisions") or []:
        start = round(cut.get("start", 0) + supervision["start"], 8)
        placed = {**supervision, "recording_id": recording_id, "start": start}
        if carried:
            placed["custom"] = {**carried, **(supervision.get("custom") or {})}
        yield placed
