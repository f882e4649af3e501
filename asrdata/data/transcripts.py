"""The texts of a row as NeMo's Lhotse loader has them: each with its language and its fields."""

from collections.abc import Mapping
from typing import Any

import msgspec

from asrdata.data.cut_fields import get_custom_fields, list_supervisions, unescape_value
from asrdata.data.ledger import excerpt
from asrdata.data.utterance import Utterance
from asrdata.errors import RowError

UNTOKENIZABLE = "untokenizable"  # the kind of problem of a row from which NeMo makes no tokens


class Transcript(msgspec.Struct, frozen=True, gc=False):
    """A text, with all that may decide its tokens."""

    text: str
    language: Any  # as the row itself states it, or None. NeMo never takes it from a tag.
    fields: Mapping[str, Any]  # what NeMo finds in `cut.custom`, tags included


def read_transcript(utterance: Utterance) -> Transcript:
    """Collect a row's own text, language and fields."""
    source = utterance.source
    if utterance.is_cut:
        supervisions = list_supervisions(utterance.row, source.options.channel)
        language = supervisions[0].get("language") if supervisions else None
    elif source.options.lang_field in source.tags:
        language = utterance.untagged_language
    else:
        language = utterance.row.get(source.options.lang_field)
    return Transcript(utterance.text or "", language, get_fields(utterance))


def get_fields(utterance: Utterance) -> Mapping[str, Any]:
    """Get the fields of a NeMo row, or the custom ones of a cut. A null tag removes its field."""
    fields: Any = get_custom_fields(utterance.row) if utterance.is_cut else utterance.row
    if not isinstance(fields, dict):  # The tracks of a mix may hold anything.
        return {}
    tags = utterance.source.tags
    if tags and None in tags.values():
        return {key: value for key, value in fields.items() if tags.get(key, key) is not None}
    return fields


def list_alt_texts(fields: Mapping[str, Any]) -> list[Transcript]:
    """List the further texts for the same audio. Raise a `RowError` where NeMo would fail.

    NeMo makes an example of each. It has the fields of its own entry, and none of the row's.
    """
    entries = unescape_value(fields.get("alt_text"))
    if entries is None:
        return []
    if not isinstance(entries, dict) or not all(map(_is_alt_text, entries.values())):
        message = f"alt_text must map names to entries with text and lang, not {excerpt(entries)}"
        raise RowError(UNTOKENIZABLE, message)
    return [Transcript(entry["text"] or "", entry["lang"], entry) for entry in entries.values()]


def _is_alt_text(entry: Any) -> bool:
    has_keys = isinstance(entry, dict) and "text" in entry and "lang" in entry
    return has_keys and isinstance(entry["text"], str | None)
