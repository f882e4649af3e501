"""One row of any source, as all commands see it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec

from asrdata.config.reading import ReadOptions
from asrdata.data.formats import load_default_format
from asrdata.data.ledger import Problem, escape_control_codes
from asrdata.data.problem_kinds import KINDS
from asrdata.errors import AsrDataError, RowError
from asrdata.runtime.remote.access import Access
from asrdata.runtime.storage import locate_path

if TYPE_CHECKING:
    from asrdata.data.cache import Cache
    from asrdata.data.formats.interface import Format
    from asrdata.data.formats.nemo_tarred import Shards
    from asrdata.data.table.row_text import TextCopy

Row = dict[str, Any]

ASSUMED_SAMPLE_RATE = 16_000  # where nothing states one, and no audio is opened


@dataclass(frozen=True, eq=False)
class Source:
    """One file of rows, with all that is needed to understand them."""

    path: str
    options: ReadOptions
    format: "Format" = field(default_factory=load_default_format)
    folder: str = ""  # absolute; relative paths in the rows are tried here first
    shards: "Shards | None" = None  # the tars whose members the rows name
    shard: int | None = None  # the number in the name of a sharded manifest
    companions: tuple[str, ...] = ()  # other files that the rows refer to, such as recordings
    tags: Mapping[str, Any] = field(default_factory=dict)
    working_folder: str = field(default_factory=os.getcwd)  # the caller's; a worker has another
    cache: "Cache | None" = None  # for the lengths of embedded audio, and its unpacked row groups
    copy: "TextCopy | None" = None  # the file that holds a CutSet; `path` is then only a name
    access: Access = field(default_factory=Access, repr=False)  # to the stores of its URLs


def locate_source(source: Source) -> str:
    """Return a path that opens the source even if the working directory has changed since."""
    if source.copy is not None:
        return source.copy.path
    return locate_path(source.path, source.working_folder)


class Utterance(msgspec.Struct, frozen=True, gc=False):
    """What a row states. Nothing in it has been held against the audio."""

    id: str
    audio: tuple[str, ...]  # paths as written: one, one per channel, or none for a Lhotse cut
    offset: float | None  # seconds; None unless the row is a segment
    duration: float  # seconds; 0 only until it has been read from the audio
    text: str | None
    row: Row  # as written
    source: Source
    line: int
    is_cut: bool = False
    skipped: bool = False  # marked with `_skipme`
    untagged_language: Any = None  # what a NeMo row said, where a tag has replaced its language

    @property
    def channel(self) -> int | None:
        """The one channel of its file that the row picks, as a line of wav.scp may."""
        return self.row.get("channel") if self.source.format.picks_channels else None

    def problem(self, kind: str, message: str) -> Problem:
        """Make a problem that is located at this row."""
        if self.source.format.is_keyed_by_id:
            message = f"{self.id}: {message}"
        return Problem(kind, self.source.path, self.line, message, self.duration, self.row)

    def error(self, cause: RowError) -> AsrDataError:
        """Make an error that names this row, for where no ledger collects bad rows."""
        problem = self.problem(cause.kind, cause.message)
        return AsrDataError(f"{escape_control_codes(str(problem))}. {KINDS[cause.kind].advice}")
