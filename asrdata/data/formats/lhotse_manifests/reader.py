"""Joining supervisions with their recordings into cuts."""

import contextlib
import dataclasses
from typing import Any

import msgspec

from asrdata.data.cut_fields import MALFORMED_ERRORS, check_cut, list_channels
from asrdata.data.cut_trimming import make_bad_record, trim_to_supervision
from asrdata.data.formats import load_format
from asrdata.data.formats.interface import BadRecord
from asrdata.data.formats.json_lines import read_json_file
from asrdata.data.ledger import Ledger, Problem, excerpt
from asrdata.data.utterance import Row, Source
from asrdata.errors import RowError
from asrdata.runtime.textfiles import BrokenFile


class RecordingIndex:
    """The recordings of a source by id. They are kept as JSON, which takes a fifth of the room."""

    def __init__(self, source: Source, ledger: Ledger) -> None:
        self._source, self._ledger = source, ledger
        self._cuts: dict[str, bytes] = {}
        self._unused: dict[str, Problem] = {}
        for file in list_companions(source):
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


def list_companions(source: Source) -> list[Source]:
    format = load_format("lhotse-recordings")
    return [
        dataclasses.replace(source, path=path, format=format, companions=())
        for path in source.companions
    ]


def read_first_row(path: str) -> Row:
    """Read the first JSON object of a file. It is empty if there is none."""
    with contextlib.suppress(BrokenFile):  # The command's own reading reports it.
        for _, row in read_json_file(path):
            if isinstance(row, dict):
                return row
    return {}


def make_whole_cut(recording: Any) -> Row | BadRecord:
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
