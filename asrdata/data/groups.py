"""The group of a row, when rows are grouped by their language or by any tag or field."""

import functools
from collections.abc import Mapping
from typing import Any

import msgspec

from asrdata.data.formats.nemo import to_nemo_fields
from asrdata.data.transcripts import Transcript
from asrdata.data.utterance import Source, Utterance

LANGUAGE = "language"  # It stands for any of the keys under which rows state one.
SPEAKER_KEYS = ("speaker", "speaker_id", "client_id")  # The last is Common Voice's.


def list_group_keys(by: str, source: Source) -> tuple[str, ...]:
    """List the keys that may hold a row's group. The first that has a value does."""
    if by == LANGUAGE:
        return _list_language_keys(source.options.lang_field)
    return SPEAKER_KEYS if by == "speaker" else (by,)


def get_group(fields: Mapping[str, Any], keys: tuple[str, ...]) -> str | None:
    """Get the group that some fields state."""
    for key in keys:
        if name := name_group(fields.get(key)):
            return name
    return None


def name_group(value: Any) -> str | None:
    """Give the group that a field's value stands for. One that is no string is written as JSON."""
    if value is None or type(value) is str:
        return value or None
    return msgspec.json.encode(value).decode()


def get_tagged_group(by: str, source: Source) -> str | None:
    """Get the group that a tag gives to all rows of a source, whatever they state."""
    return get_group(source.tags, list_group_keys(by, source))


def find_group(utterance: Utterance, by: str) -> str | None:
    """Find a row's group. A cut's may be a custom field, or what its supervisions agree on."""
    if tagged := get_tagged_group(by, utterance.source):
        return tagged
    keys = list_group_keys(by, utterance.source)
    return get_group(to_nemo_fields(utterance) if utterance.is_cut else utterance.row, keys)


def find_alt_text_group(alt_text: Transcript, utterance: Utterance, by: str) -> str | None:
    """Find the group of a row's further text: its own if it states one, or else its row's."""
    keys = list_group_keys(by, utterance.source)
    return get_group(alt_text.fields, keys) or find_group(utterance, by)


@functools.cache
def _list_language_keys(lang_field: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys((LANGUAGE, lang_field, "lang", "target_lang")))
