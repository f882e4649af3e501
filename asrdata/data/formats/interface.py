"""What a format must be able to do: recognize, read blocks, find a row's audio, and write.

A format turns its files into rows of one of two kinds, which all other code understands: a NeMo
row (`audio_filepath`, `duration`, `text`, ...), or the JSON of a Lhotse cut.
"""

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import IO, TYPE_CHECKING, Any, ClassVar, NamedTuple

import msgspec

from asrdata.audio.location import PIPE_PREFIX, AudioFile
from asrdata.data.cut_fields import find_stored_parts, has_stored_features
from asrdata.data.ledger import Ledger
from asrdata.data.paths import locate_audio, resolve_path
from asrdata.data.row_fields import AUDIO_KEYS, get_shard_number
from asrdata.data.utterance import Row, Source, Utterance, locate_source
from asrdata.errors import RowError
from asrdata.runtime.textfiles import BrokenFile, OnTrait, Text

if TYPE_CHECKING:
    from asrdata.config.datasets import Dataset
    from asrdata.data.convert import Conversion

_PATH_KEYS = frozenset((*AUDIO_KEYS, "feature_file"))


class BadRecord(msgspec.Struct, frozen=True):
    """Stands in for a row that could not be read. `text` is what the file has there."""

    error: RowError
    text: str


class KeptRows(NamedTuple):
    """The rows of a source that a copy of it is to have."""

    source: Source
    lines: Sequence[int]


# Consecutive rows as they are written, each after its line. A value is a `Row`, a `BadRecord`, or
# whatever other JSON the line holds.
Records = list[tuple[int, Any]]


class Format:
    """One way of storing rows. A format has no state, and overrides only what it needs.

    One that can be read needs `recognize` and `read_blocks`. One that can be written needs `write`.
    """

    # Whether `recognize` is only a guess, to be made once other kinds of file are ruled out.
    is_recognized_by_guess: ClassVar[bool] = False
    # Whether a source is one file of JSON rows, as NeMo's and Lhotse's own loaders take it.
    is_json_manifest: ClassVar[bool] = False
    # Whether reading opens only `list_files`, unless a row lacks its duration or its text. Only
    # then can the table be cached.
    has_self_contained_rows: ClassVar[bool] = False
    # Whether the audio lies in shards, which a loader reads from front to back.
    keeps_audio_in_shards: ClassVar[bool] = False
    # Whether a row's `feature_file` always points into a Kaldi archive, and so can be checked.
    has_archived_features: ClassVar[bool] = False
    # Whether a row's `channel` picks one channel of its file.
    picks_channels: ClassVar[bool] = False
    # Whether users look a row up by its id, which each of its problems then names.
    is_keyed_by_id: ClassVar[bool] = False
    # Why `check --fix` cannot repair such a source, and what to do instead.
    fix_refusal: ClassVar[str | None] = None
    # The suffix of the file that `copy_rows` writes.
    copy_suffix: ClassVar[str] = ""

    # Whether the output is a folder, for which the audio is always opened, or else one file.
    writes_folder: ClassVar[bool] = False
    # Whether the output is split into as many parts as `--shards` says.
    writes_shards: ClassVar[bool] = False
    # Whether the output can take the audio itself, and need not point at where it lies.
    can_store_audio: ClassVar[bool] = False

    # Recognizing

    def recognize(self, path: str, head: str) -> bool:
        """Tell whether a file has this format. `head` is the start of its text, left-stripped."""
        return False

    def find_sources(self, path: str) -> list[str]:
        """List the files of rows that a path stands for, if it is a folder of this format."""
        return []

    # Reading

    def read_blocks(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        """Yield the rows of a source in blocks. Raise `BrokenFile` where reading cannot go on.

        `ledger` takes what is not a row: how the file was saved, or a line that no row uses.
        """
        raise NotImplementedError

    def open_json_lines(self, source: Source) -> AbstractContextManager[Text | None]:
        """Open the text of a source in which each line is a whole JSON row. Any other gives None.

        Such lines can be decoded in any order, and by byte ranges if the text has a `file_offset`.
        """
        return contextlib.nullcontext()

    def list_files(self, source: Source) -> list[str]:
        """List the files that make up a source, and so all whose change could change its rows.

        Files that the rows themselves name, such as audio or a `text_filepath`, are not included.
        """
        return [locate_source(source)]

    def find_feature_source(self, source: Source) -> str | None:
        """Find the file that lists the source's rows with stored features, which may be itself."""
        return None

    def list_nemo_refusals(self, source: Source, dataset: "Dataset") -> Iterator[str]:
        """Say why NeMo would not read the rows of a source that a config names as this dataset."""
        if dataset.is_parquet_entry:
            yield f"{source.path} is not Parquet, but its entry has type: parquet."
        elif not (self.is_json_manifest or self.keeps_audio_in_shards):
            yield f"NeMo cannot read {source.path}. Use `asrdata convert --to nemo`."

    # Finding audio

    def find_audio(self, utterance: Utterance) -> list[AudioFile]:
        """Find the audio of a NeMo row: one file, or one for each channel."""
        source = utterance.source
        if source.shards is None:
            return [locate_audio(resolve_path(path, source), source) for path in utterance.audio]
        return [source.shards.find(name, get_shard_number(utterance)) for name in utterance.audio]

    def list_audio_paths(self, utterance: Utterance) -> list[str]:
        """List the paths of the same audio, opening as little as possible. URLs are allowed."""
        if utterance.source.shards is None:
            return [resolve_path(path, utterance.source) for path in utterance.audio]
        return [str(file) for file in self.find_audio(utterance)]

    def find_known_length(self, utterance: Utterance) -> float:
        """Give the seconds of a row's whole audio, if the format keeps them, and otherwise 0."""
        return 0.0

    def embeds_audio(self, utterance: Utterance) -> bool:
        """Tell whether a row holds its audio itself. Without an offset, it then means all of it."""
        return False

    def has_audio_in_cells(self, source: Source) -> bool:
        """Tell whether audio lies in the cells of a table, where no other program looks for it."""
        return False

    def list_row_groups(self, source: Source) -> Sequence[int]:
        """List the first line of each group whose audio is unpacked together, and then the end."""
        return ()

    def attach_audio(self, cut: Row, source: Source) -> None:
        """Fill in the paths of a cut whose audio the format keeps in a place of its own."""

    def attach_arrays(self, cut: Row, source: Source) -> None:
        """Do the same for a cut's features and custom arrays. A missing one is left as it is."""

    def list_locations(self, source: Source) -> Iterator[str]:
        """Yield the paths and commands that the rows name, as written. Bad rows name some too."""
        for records in self.read_blocks(source, Ledger(skip_bad=True)):
            for _, row in records:
                if isinstance(row, dict):
                    yield from _list_nemo_locations(row, source)
                    if "audio_filepath" not in row:
                        yield from _list_cut_locations(row)

    # Writing

    def can_copy_rows(self, sources: Sequence[Source]) -> bool:
        """Tell whether one file of this format can take the rows of these sources as they are.

        `check --fix` then writes such a copy, in spite of `fix_refusal`.
        """
        return False

    def copy_rows(self, parts: Sequence[KeptRows], output: IO[bytes]) -> None:
        """Write that file."""
        raise NotImplementedError

    def check_options(self, given: Collection[str]) -> None:
        """Refuse those options, given by name, that the output could not carry."""

    def write(self, conversion: "Conversion") -> None:
        """Claim `conversion.path`, and write the rows that the conversion hands out."""
        raise NotImplementedError


def record_traits(source: Source, ledger: Ledger) -> OnTrait:
    """Make the callback that notes in the ledger how a source was saved."""
    return lambda trait: ledger.traits.setdefault((source.path, trait))


def starts_with_features(source: Source) -> bool:
    """Tell whether the first cut of a source points at stored features."""
    with contextlib.suppress(BrokenFile):  # The command's own reading reports it.
        for records in source.format.read_blocks(source, Ledger(skip_bad=True)):
            for _, row in records:
                if isinstance(row, dict):
                    return has_stored_features(row)
    return False


def _list_nemo_locations(row: Row, source: Source) -> Iterator[str]:
    for key, value in row.items():
        is_member = source.shards is not None and key in AUDIO_KEYS
        if (key in _PATH_KEYS or key.endswith("_filepath")) and not is_member:
            paths = value if isinstance(value, list) else [value]
            yield from (path for path in paths if isinstance(path, str))


def _list_cut_locations(cut: Row) -> Iterator[str]:
    for part in find_stored_parts(cut):
        location, key = part.get("source") or part.get("storage_path"), part.get("storage_key")
        if not isinstance(location, str):
            continue
        yield PIPE_PREFIX + location if part.get("type") == "command" else location
        if isinstance(key, str) and str(part.get("storage_type")).endswith("_files"):
            yield os.path.join(location, key)
