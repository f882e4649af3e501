"""A Kaldi data directory as rows: NeMo's if it has audio, and else Lhotse's cuts of features."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator

from asrdata.audio.location import PIPE_PREFIX, is_shortened_sphere
from asrdata.data.archived_features import KALDI_STORAGE, read_stored_shape
from asrdata.data.formats.interface import BadRecord, Records
from asrdata.data.formats.kaldi_dir.espnet import EspnetDump
from asrdata.data.formats.kaldi_dir.tables import (
    TABLES,
    Entry,
    TableReader,
    find_tables,
    read_entry_blocks,
)
from asrdata.data.ids import IdRegistry
from asrdata.data.ledger import Ledger, Problem, excerpt
from asrdata.data.paths import resolve_path
from asrdata.data.row_fields import check_row_limit
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE, Row, Source
from asrdata.errors import AsrDataError, RowError, UsageError
from asrdata.kaldi.rxfilenames import parse_decode_command, parse_location
from asrdata.limits import check_limit
from asrdata.runtime import storage
from asrdata.runtime.textfiles import read_head

_BY_UTTERANCE = ("text", "utt2spk", "utt2lang", "utt2dur", "utt2num_frames", "feats.scp")
_FIELDS = {"text": "text", "utt2spk": "speaker", "utt2lang": "lang"}
_FRAME_SHIFT = 0.01  # seconds: Kaldi's default
_AGREEMENT_SECONDS = 0.1  # utt2dur may have been worked out from frames


def read_directory(source: Source, ledger: Ledger) -> Iterator[Records]:
    """Yield a row for each line of the source. Unused lines of other tables go to the ledger."""
    directory, keys = _Directory(source), IdRegistry()
    for block in read_entry_blocks(source.path):
        unique = keys.claim([entry.key for entry in block])
        yield [
            (entry.line, directory.read_record(entry, may_repeat=name != entry.key))
            for entry, name in zip(block, unique, strict=True)
        ]
    for problem in directory.find_unused_lines():
        ledger.sources.setdefault(problem.source)
        ledger.rows += 1
        ledger.add(problem)


class _Directory:
    """Joins each line of the main table to the lines of the other tables that have its key."""

    def __init__(self, source: Source) -> None:
        folder = os.path.dirname(source.path)
        _refuse_special_tables(folder)
        self._source, self._main = source, TableReader(source.path)
        self._side_tables = {
            table.name: table
            for table in map(TableReader, find_tables(folder, _BY_UTTERANCE))
            if table.name != self._main.name
        }
        self._recordings = TableReader(os.path.join(folder, "wav.scp"))
        self._genders = {
            entry.key: entry.value.decode(errors="replace")
            for path in find_tables(folder, ("spk2gender",))
            for block in read_entry_blocks(path)
            for entry in block
        }
        self._dump = EspnetDump(source)
        self._frame_shift = _read_frame_shift(folder)
        self._bins = 0  # of the features, once any have been looked at
        self._recording = functools.cache(self._find_recording)
        self._archive = functools.lru_cache(4096)(functools.partial(resolve_path, source=source))

    def read_record(self, entry: Entry, may_repeat: bool) -> Row | BadRecord:
        try:
            if may_repeat and (first := self._main.first_lines[entry.key]) != entry.line:
                raise RowError("duplicate_key", f"{entry.key} is also on line {first}")
            return self._join_tables(entry)
        except RowError as error:
            key = entry.key.encode(errors="surrogateescape")
            return BadRecord(error, (key + b" " + entry.value).decode(errors="backslashreplace"))

    def find_unused_lines(self) -> Iterator[Problem]:
        tables = list(self._side_tables.values())
        if self._main.name == "segments":
            tables.append(self._recordings)
        for table in tables:
            for entry in table.list_untaken():
                if (first := table.first_lines[entry.key]) != entry.line:
                    kind, cause = "duplicate_key", f"is also on line {first}"
                elif table is self._recordings:
                    kind, cause = "unused_recording", "has no line in segments"
                else:
                    kind, cause = "tables_disagree", f"has no line in {self._main.name}"
                yield Problem(kind, table.path, entry.line, f"{entry.key} {cause}")

    def _join_tables(self, entry: Entry) -> Row:
        # All are taken before anything can fail, or they would be reported again as unused.
        tables = self._side_tables
        taken = {name: table.take(entry.key) for name, table in tables.items()}
        row: Row = {"id": entry.key}
        if self._main.name == "segments":
            row |= self._parse_segment(entry)
        elif self._main.name == "wav.scp":
            row |= self._parse_audio(self._main, entry)
        if not entry.key.isascii() and entry.key.encode(errors="replace").decode() != entry.key:
            raise RowError("bad_encoding", "the key is not UTF-8")
        found = {name: line for name, line in taken.items() if line}
        if missing := [name for name in taken if name not in found]:
            raise RowError("tables_disagree", f"{entry.key} has no line in {', '.join(missing)}")
        for name, field in _FIELDS.items():
            if name in found:
                row[field] = tables[name].decode_value(found[name])
        if gender := self._genders.get(row.get("speaker", "")):
            row["gender"] = gender
        if "utt2num_frames" in found:
            table, frames = tables["utt2num_frames"], found["utt2num_frames"]
            row["num_frames"] = int(_parse_number(table, frames, "a count of frames in a row"))
        if self._main.name == "feats.scp":
            return self._make_cut(row, self._locate_features(self._main, entry))
        if "feats.scp" in found:
            row["feature_file"] = self._locate_features(tables["feats.scp"], found["feats.scp"])
        if "utt2dur" in found:
            seconds = _parse_number(tables["utt2dur"], found["utt2dur"], "a duration in a row")
            if abs(row.setdefault("duration", seconds) - seconds) > _AGREEMENT_SECONDS:
                place = tables["utt2dur"].describe_place(found["utt2dur"])
                other = f"{place} says {seconds:g} s"
                raise RowError("tables_disagree", f"it lasts {row['duration']:g} s, but {other}")
        elif self._main.name == "wav.scp" and (stated := self._dump.take_duration(row)):
            row["duration"] = stated
        return row

    def _parse_segment(self, entry: Entry) -> Row:
        recording, *words = entry.value.split() or [b""]
        audio = self._recording(recording.decode(errors="surrogateescape"))
        try:
            start, end = map(float, words[:2])
            channels = [int(word) for word in words[2:]]
        except ValueError:
            start, end, channels = 0, 0, []
        is_span = start >= 0 and (end > start or end == -1)
        if not is_span or len(channels) > 1 or min(channels, default=0) < 0:
            expected = "a recording, a start and a later end in seconds"
            raise RowError(
                "bad_value", f"expected {expected}, not {excerpt(self._main.decode_value(entry))}"
            )
        if isinstance(audio, RowError):
            raise RowError(audio.kind, audio.message)
        row = {**audio, "offset": start}
        if end != -1:  # which Kaldi writes for the end of the recording
            row["duration"] = round(end - start, 8)
        if channels:
            check_row_limit("channel", channels[0], "the channel")
            row.setdefault("channel", channels[0])
        return row

    def _find_recording(self, name: str) -> Row | RowError:
        if not (entry := self._recordings.take(name)):
            return RowError("tables_disagree", f"the recording {name} has no line in wav.scp")
        try:
            return self._parse_audio(self._recordings, entry)
        except RowError as error:
            return error

    def _parse_audio(self, table: TableReader, entry: Entry) -> Row:
        """Turn a line of wav.scp into a row's audio. A command that we know is not run."""
        if not (written := table.decode_value(entry)):
            raise RowError("missing_field", f"{table.describe_place(entry)} names no audio")
        if not written.endswith("|"):
            paths = written.split() if self._dump.lists_channels else [written]
            return {"audio_filepath": paths if len(paths) > 1 else written}
        if found := parse_decode_command(written):
            path, channel = found
            # Only sph2pipe itself can unpack shorten.
            may_run = self._source.options.allow_pipes and "sph2pipe" in written
            if not (may_run and is_shortened_sphere(resolve_path(path, self._source))):
                return {"audio_filepath": path} | ({} if channel is None else {"channel": channel})
        return {"audio_filepath": PIPE_PREFIX + written[:-1].rstrip()}

    def _locate_features(self, table: TableReader, entry: Entry) -> str:
        """Return the location of a row's features, as it holds from any working directory."""
        written = table.decode_value(entry)
        try:
            place = parse_location(written)
        except AsrDataError as error:
            raise RowError(
                "bad_features", f"{table.describe_place(entry)}: {error}".rstrip(".")
            ) from None
        return written if place.is_pipe else self._archive(place.path) + written[len(place.path) :]

    def _make_cut(self, row: Row, location: str) -> Row:
        options, frames = self._source.options, row.get("num_frames")
        if frames is None:
            frames, self._bins = read_stored_shape(location, self._source)
        elif not self._bins:
            with contextlib.suppress(RowError):  # Lengths alone need no archive.
                self._bins = read_stored_shape(location, self._source)[1]
        if not frames:
            raise RowError("too_short", "the features have no frames")
        shape = frames, self._bins
        return _make_feature_cut(row, location, shape, self._frame_shift, options.sample_rate)


def _parse_number(table: TableReader, entry: Entry, limit: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(entry.value)) < math.inf:
            check_row_limit(limit, number, f"the number in {table.describe_place(entry)}")
            return number
    written = excerpt(table.decode_value(entry))
    message = f"{table.describe_place(entry)} must give a number from 0, not {written}"
    raise RowError("bad_value", message)


def _refuse_special_tables(folder: str) -> None:
    """Refuse a FIFO or a device in the place of a table, which would else count as missing."""
    for path in (os.path.join(folder, name) for name in TABLES):
        if storage.is_special_file(path):
            raise UsageError(f"{path} is not a regular file. Save the table to a file first.")


def _read_frame_shift(folder: str) -> float:
    for path in find_tables(folder, ("frame_shift",)):
        with contextlib.suppress(ValueError):
            if 0 < (seconds := float(read_head(path))) < math.inf:
                check_limit("frame_shift", seconds, f"The number in {path}")
                return seconds
        raise UsageError(f"{path} must hold one number: the seconds between frames.")
    return _FRAME_SHIFT


def _make_feature_cut(
    row: Row, location: str, shape: tuple[int, int], frame_shift: float, sample_rate: int | None
) -> Row:
    """Make a Lhotse cut without audio. It lasts as long as its frames, as Lhotse requires."""
    span = {"start": 0.0, "duration": round(shape[0] * frame_shift, 8)}
    spoken: Row = {key: row[key] for key in ("text", "speaker", "gender") if key in row}
    spoken |= {"language": row["lang"]} if "lang" in row else {}
    supervision = {"id": row["id"], "recording_id": row["id"], **span, "channel": 0, **spoken}
    features = {
        "type": "kaldi_native_io",
        "num_frames": shape[0],
        "num_features": shape[1],
        "frame_shift": frame_shift,
        "sampling_rate": sample_rate or ASSUMED_SAMPLE_RATE,
        **span,
        "storage_type": KALDI_STORAGE,
        "storage_path": location,
        "storage_key": row["id"],
        "recording_id": row["id"],
        "channels": 0,
    }
    parts = {"supervisions": [supervision], "features": features}
    return {"id": row["id"], **span, "channel": 0, **parts, "type": "MonoCut"}
