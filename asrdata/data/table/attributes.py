"""What rows state about their speech and audio: the speaker, language, sample rate and channels.

The quick path and the careful one both end in `read_attributes`, and so cannot disagree.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import msgspec

from asrdata.data.cut_fields import (
    MALFORMED_ERRORS,
    get_custom_fields,
    list_channels,
    list_plain_cuts,
    list_supervisions,
)
from asrdata.data.groups import LANGUAGE, SPEAKER_KEYS, get_group, list_group_keys
from asrdata.data.row_fields import RATE_KEYS, get_stated_rate
from asrdata.data.utterance import Row, Source, Utterance

# A cut with several speakers, or languages, is shared among them: each name has its fraction.
Shares = tuple[tuple[str, float], ...]
Label = str | Shares | None
# For each of ATTRIBUTES a label for each row. One that no row states may be missing.
Attributes = dict[str, list[Label]]

ATTRIBUTES = ("speakers", "languages", "sample_rates", "channels")
_CHANNEL_KEYS = ("num_channels", "channels")


def find_attributes(utterances: Sequence[Utterance], source: Source) -> Attributes:
    """Collect the attributes of some rows of a source."""
    rows = [
        _flatten_cut(utterance.row, source) if utterance.is_cut else _count_files(utterance)
        for utterance in utterances
    ]
    return read_attributes(rows, source)


def decode_attributes(text: bytes, source: Source, *, are_cuts: bool) -> Attributes | None:
    """Collect the attributes of ordinary JSON lines. It gives None if they are not so ordinary."""
    keys = tuple(key for keys in _list_keys(source).values() for key in keys)
    try:
        rows = _make_decoder(keys, are_cuts)(text)
    except msgspec.DecodeError:
        return None
    if are_cuts:
        rows = [_flatten_cut(cut, source) for cut in rows]
    return read_attributes(rows, source)


def read_attributes(rows: Sequence[Row], source: Source) -> Attributes:
    """Read the attributes of NeMo rows, by columns. A tag replaces the field of its name."""
    stated = set[str]().union(*rows, source.tags)
    attributes: Attributes = {}
    for attribute, keys in _list_keys(source).items():
        read_label = _LABEL_READERS[attribute]
        # The first key with a value wins, and a tag wins over any field.
        if tagged := next(filter(None, (read_label(source.tags.get(key)) for key in keys)), None):
            attributes[attribute] = [tagged] * len(rows)
            continue
        for key in keys:
            if key not in stated or key in source.tags:
                continue
            labels = _read_labels([row.get(key) for row in rows], read_label)
            if earlier := attributes.get(attribute):
                labels = [first or second for first, second in zip(earlier, labels, strict=True)]
            attributes[attribute] = labels
            if None not in labels:
                break
    return attributes


def _list_keys(source: Source) -> dict[str, tuple[str, ...]]:
    """List the keys under which a row may state each attribute."""
    keys = SPEAKER_KEYS, list_group_keys(LANGUAGE, source), RATE_KEYS, _CHANNEL_KEYS
    return dict(zip(ATTRIBUTES, keys, strict=True))


def _read_labels(values: list[Any], read_label: Callable[[Any], Label]) -> list[Label]:
    """Turn values into labels, each distinct one only once where that is safe."""
    if not set(map(type, values)) <= {str, int, type(None)}:  # Lists have no hash, and 1.0 == 1.
        return list(map(read_label, values))
    label_of = {value: read_label(value) for value in set(values)}
    return list(map(label_of.__getitem__, values))


def _read_name(value: Any) -> Label:
    if type(value) is tuple:  # Only `_flatten_cut` makes one.
        return value
    return (value or None) if type(value) is str else get_group({"": value}, ("",))


def _read_rate(value: Any) -> Label:
    rate = get_stated_rate({"sample_rate": value})
    return None if rate is None else str(rate)


def _read_channel_count(value: Any) -> Label:
    is_count = type(value) in (int, str) and str(value).isdecimal() and str(value).strip("0")
    return str(value) if is_count else None


_LABEL_READERS = dict(
    zip(ATTRIBUTES, (_read_name, _read_name, _read_rate, _read_channel_count), strict=True)
)


def _count_files(utterance: Utterance) -> Row:
    """Give a NeMo row's fields. One that lists a file for each channel thereby states how many."""
    if len(utterance.audio) > 1:
        return {**utterance.row, "num_channels": len(utterance.audio)}
    return utterance.row


def _flatten_cut(cut: Row, source: Source) -> Row:
    """Give a cut's attributes as the fields of a NeMo row. Its own win over its custom ones."""
    try:
        supervisions = list_supervisions(cut, source.options.channel)
        fields = dict(supervisions[0].get("custom") or {}) if len(supervisions) == 1 else {}
        fields.update(get_custom_fields(cut))
        for key in "speaker", "language":
            if label := _share_among_supervisions(supervisions, key):
                fields[key] = label
        # The rate of stored features is left alone, as Kaldi's tables have only an assumed one.
        audible = next(list_plain_cuts(cut), {})
        if recording := audible.get("recording"):
            fields["sampling_rate"] = recording.get("sampling_rate")
            fields["num_channels"] = len(list_channels(audible))
    except MALFORMED_ERRORS:
        return {}  # Its length and its text are sound, and `check` names what else is not.
    return fields


def _share_among_supervisions(supervisions: Sequence[Mapping[str, Any]], key: str) -> Label:
    """Give the one name that supervisions state, or each name's share of their time."""
    if len(supervisions) == 1:
        return _read_name(supervisions[0].get(key))
    seconds: defaultdict[str, float] = defaultdict(float)
    for supervision in supervisions:
        if name := get_group(supervision, (key,)):
            seconds[name] += supervision["duration"]
    if len(seconds) < 2:
        return next(iter(seconds), None)
    total = sum(seconds.values())
    return tuple(
        (name, own / total if total else 1 / len(seconds)) for name, own in seconds.items()
    )


@functools.cache
def _make_decoder(keys: tuple[str, ...], are_cuts: bool) -> Callable[[bytes], list[Row]]:
    """Make a decoder that skips all of a row, or of a cut, that says nothing of its attributes."""
    row_type = fields = _make_dict_type(dict.fromkeys(keys, Any))
    if are_cuts:
        stated = dict.fromkeys(("start", "duration", "speaker", "language"), Any)
        supervision = _make_dict_type({**stated, "custom": fields | None})
        row_type = _make_dict_type(
            {
                "channel": Any,
                "feat_value": Any,
                "recording": _make_dict_type({"sampling_rate": Any}) | None,
                "supervisions": list[supervision],  # type: ignore[valid-type]
                "custom": fields | None,
            }
        )
    decode: Callable[[bytes], list[Row]] = msgspec.json.Decoder(row_type).decode_lines
    return decode


def _make_dict_type(fields: dict[str, Any]) -> Any:
    return TypedDict("Fields", fields, total=False)  # type: ignore[operator]
