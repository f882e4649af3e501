"""NeMo's `type: parquet` entries: writing one, and where NeMo would not read one as we do."""

from collections.abc import Iterator, Sequence
from typing import Any

from asrdata.config.datasets import Dataset
from asrdata.data.formats.parquet import reader
from asrdata.data.ledger import excerpt
from asrdata.data.utterance import Source
from asrdata.errors import UsageError


def make_entry(sources: Sequence[Source]) -> dict[str, Any]:
    """Make the entry with which NeMo reads the rows of these files. It expands no pattern."""
    first = sources[0]
    maker = reader.read_row_maker(first)
    if loss := next(_list_losses(first), None):
        raise UsageError(loss)
    entry = {
        "type": "parquet",
        "manifest_filepath": [source.path for source in sources],
        "audio_field": maker.audio,
    }
    return entry if maker.text is None else {**entry, "text_field": maker.text}


def list_refusals(source: Source, dataset: Dataset) -> Iterator[str]:
    """Say what must change before NeMo trains on the rows that we read from a source."""
    path = source.path
    if not dataset.is_parquet_entry:
        yield f"NeMo reads {path} only as an input_cfg entry with type: parquet."
        return
    yield from _list_losses(source)
    maker = reader.read_row_maker(source)
    if maker.audio != dataset.columns.get("audio", "audio"):
        yield f"NeMo would not find the audio of {path}. Set audio_field: {excerpt(maker.audio)}."
    if maker.text not in (None, dataset.text_field or source.options.text_field):
        yield f"NeMo would not find the text of {path}. Set text_field: {excerpt(maker.text)}."


def _list_losses(source: Source) -> Iterator[str]:
    """Say what NeMo makes of a source that no key of its entry could mend."""
    file, maker = reader.open_source(source), reader.read_row_maker(source)
    advice = "Use `asrdata convert --to tarred`."
    if reader.lacks_bytes(file, maker.audio):
        yield f"NeMo cannot load the rows of {source.path} whose audio is a path. {advice}"
    if maker.times.keys() & {"start", "end"}:
        yield f"NeMo ignores the times in {source.path}, and loads each row's whole audio. {advice}"
