"""The parts of a NeMo row's cut that are the same whether it is built alone or in a block."""

import hashlib

from asrdata.data.cut_fields import escape_value
from asrdata.data.ids import file_stem
from asrdata.data.row_fields import as_text, get_language
from asrdata.data.utterance import Row

_IN_THE_CUT = frozenset(("audio_filepath", "duration", "text"))


def collect_custom_fields(row: Row) -> Row:
    """Collect the fields of a row for which a cut has no place of its own."""
    return {
        key: escape_value(value) if type(value) is dict else value
        for key, value in row.items()
        if key not in _IN_THE_CUT
    }


def describe_voice(row: Row, lang_field: str) -> dict[str, str]:
    """Give the language, speaker and gender that a row states, as a supervision's fields."""
    fields = {}
    if language := get_language(row, lang_field):
        fields["language"] = language
    for key in ("speaker", "gender"):
        if key in row and (value := as_text(row[key])):
            fields[key] = value
    return fields


def name_recording(paths: list[str]) -> str:
    """Make the id that all segments of these files give their recording."""
    digest = hashlib.blake2b("\0".join(paths).encode(errors="replace"), digest_size=4)
    return f"{file_stem(paths[0])}-{digest.hexdigest()}"
