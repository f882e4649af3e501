"""A row in the form in which a loader samples it: with another of its texts, or in part."""

from msgspec.structs import replace

from asrdata.data import lhotse_objects
from asrdata.data.transcripts import get_fields, list_alt_texts
from asrdata.data.utterance import Utterance

_ROUNDING_SECONDS = 1e-3


def add_id_suffix(utterance: Utterance, suffix: str) -> Utterance:
    if not suffix:
        return utterance
    name = utterance.id + suffix
    return replace(utterance, id=name, row={**utterance.row, "id": name})


def replace_text(utterance: Utterance, number: int) -> Utterance:
    """Give the row with its n-th `alt_text` in place of its text. 0 is its own text."""
    if not number:
        return utterance
    other = list_alt_texts(get_fields(utterance))[number - 1]
    row = {key: value for key, value in utterance.row.items() if key != "alt_text"}
    if not utterance.is_cut:
        options = utterance.source.options
        row |= {**other.fields, options.text_field: other.text, options.lang_field: other.language}
    elif "tracks" not in row:
        changes = {"text": other.text, "language": other.language}
        row["supervisions"] = [{**old, **changes} for old in row.get("supervisions") or ()]
        row["custom"] = dict(other.fields)
    return replace(utterance, text=other.text, row=row)


def crop_utterance(utterance: Utterance, start: float, seconds: float) -> Utterance:
    """Give the part of a row that begins `start` seconds into it. It keeps all of its text."""
    seconds = round(min(seconds, utterance.duration - start), 8)
    if seconds > utterance.duration - _ROUNDING_SECONDS:
        return utterance
    offset = round((utterance.offset or 0.0) + start, 8)
    if utterance.is_cut:
        cut = lhotse_objects.to_object(utterance.row)
        row = cut.truncate(offset=start, duration=seconds, preserve_id=True).to_dict()
        return replace(utterance, offset=row.get("start") or None, duration=seconds, row=row)
    row = {**utterance.row, "offset": offset, "duration": seconds}
    return replace(utterance, offset=offset, duration=seconds, row=row)
