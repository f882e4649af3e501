"""From the columns of an Arrow table, which a Parquet file or a `Dataset` has, to rows."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from asrdata.config.reading import ReadOptions
from asrdata.data.columnar.types import (
    can_embed_audio,
    has_path,
    is_audio_struct,
    is_bulky,
    is_bytes,
)
from asrdata.data.formats.interface import BadRecord
from asrdata.data.formats.tables.preview import Preview, spell_option
from asrdata.data.formats.typed_rows import Record, TypedRowMaker, choose_columns
from asrdata.data.ids import file_stem
from asrdata.data.ledger import excerpt
from asrdata.data.utterance import Row
from asrdata.errors import RowError, UsageError

_AUDIO_NAME = re.compile(r"audio|wav|flac|mp3|opus|ogg|speech|^bytes$", re.IGNORECASE)


def list_audio_columns(schema: Any) -> list[str]:
    """List the columns that are made to hold encoded audio, by their type and name."""
    return [
        field.name
        for field in schema
        if is_audio_struct(field.type) or (is_bytes(field.type) and _AUDIO_NAME.search(field.name))
    ]


def choose_embedding_column(path: str, schema: Any, options: ReadOptions) -> str | None:
    """Choose the column with the audio's bytes. It is None if a column of paths is to be used."""
    names: list[str] = schema.names
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"{path} has two columns named {excerpt(repeated[0])}. Rename one.")
    if given := options.columns.get("audio"):
        column = _find_column(path, given, names)
        _refuse_decoded_audio(path, schema, column)
        return column if can_embed_audio(schema.field(column).type) else None
    candidates = list_audio_columns(schema)
    if "audio" in candidates:
        return "audio"
    if len(candidates) > 1:
        example = spell_option({**options.columns, "audio": candidates[0]})
        raise UsageError(
            f"The audio of {path} could be in {' or '.join(map(excerpt, candidates))}. "
            f"Choose one, as in {example}."
        )
    if not candidates and "audio" in names:
        _refuse_decoded_audio(path, schema, "audio")
    return candidates[0] if candidates else None


def list_light_columns(schema: Any, embedding: str | None) -> list[str]:
    """List what rows are made from: all columns but audio, images and features.

    Of the audio's own column, that is only the `path` beside its bytes.
    """
    names = [field.name for field in schema if not is_bulky(field.type) and field.name != embedding]
    if embedding is not None and has_path(schema.field(embedding).type):
        names.append(f"{embedding}.path")
    return names


def choose_roles(
    path: str, schema: Any, first: Sequence[Record], options: ReadOptions, embedding: str | None
) -> TypedRowMaker:
    """Give the columns their roles. `first` has the light columns of the first rows."""
    shown = [{**record, embedding: None} for record in first] if embedding else first
    maker = choose_columns(
        path, schema.names, shown, options, audio=embedding, is_embedded=embedding is not None
    )
    for column in (maker.audio, maker.text, *maker.times.values()):
        if column not in (None, embedding) and is_bulky(schema.field(column).type):
            kind = schema.field(column).type
            raise UsageError(
                f"The column {excerpt(column)} of {path} has the type {kind}, which is neither "
                "text nor a number. Cast it, or choose another with --columns."
            )
    return maker


def make_row(maker: TypedRowMaker, record: Record, cell: str | None, name: str) -> Row | BadRecord:
    """Make a row whose audio is at the path `cell`, or else at the path that the record has.

    `name` is the id of embedded audio for which the record has neither an id nor a file name.
    """
    written = record.get(maker.audio)
    if isinstance(written, Mapping):
        written = written.get("path")
    if cell is not None:
        stem = file_stem(written) if isinstance(written, str) else None
        return maker.make_row(record, cell, stem or name)
    if written is None:
        error = RowError("missing_field", f"the row has no audio in {excerpt(maker.audio)}")
        return BadRecord(error, repr(record))
    return maker.make_row(record, written)


def _find_column(path: str, given: str, names: list[str]) -> str:
    index = Preview(path, names, []).find_column(given)
    if index is None:
        raise UsageError(f"{path} has no column {excerpt(given)}, but {excerpt(names)}.")
    return names[index]


def _refuse_decoded_audio(path: str, schema: Any, column: str) -> None:
    kind = schema.field(column).type
    if is_bulky(kind) and not can_embed_audio(kind):
        raise UsageError(
            f"The column {excerpt(column)} of {path} has the type {kind}, and so holds neither "
            "audio files nor paths. For decoded samples, write the data again after "
            f"dataset.cast_column({column!r}, datasets.Audio())."
        )
