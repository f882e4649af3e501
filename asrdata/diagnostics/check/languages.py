"""The language that a row states, which decides the rows that its text is compared with."""

from itertools import repeat
from operator import contains

from asrdata.data.groups import LANGUAGE, find_group, get_group, get_tagged_group, list_group_keys
from asrdata.data.row_structs import REQUIRED_KEYS
from asrdata.data.transcripts import read_transcript
from asrdata.data.utterance import Row, Source, Utterance


def find_language(utterance: Utterance) -> str | None:
    """Find the language of any row, even of a malformed cut."""
    source = utterance.source
    if not utterance.is_cut:
        return find_group(utterance, LANGUAGE)
    if tagged := get_tagged_group(LANGUAGE, source):
        return tagged
    transcript = read_transcript(utterance)
    if transcript.language and isinstance(transcript.language, str):
        return transcript.language
    return get_group(transcript.fields, list_group_keys(LANGUAGE, source))


def list_languages(rows: list[Row], source: Source) -> list[str | None]:
    """Do as `find_language` does, for a block of plain NeMo rows as they are written."""
    if tagged := get_tagged_group(LANGUAGE, source):
        return [tagged] * len(rows)
    if max(map(len, rows)) == len(REQUIRED_KEYS):
        return [None] * len(rows)
    keys = tuple(
        key
        for key in list_group_keys(LANGUAGE, source)
        # An empty tag hides what the row states.
        if key not in source.tags and any(map(contains, rows, repeat(key)))
    )
    return [get_group(row, keys) for row in rows] if keys else [None] * len(rows)
