"""What rows state about their speech and audio: the speaker, language, sample rate and channels.

The quick path and the careful one each offer columns of values to `choose_labels`, which alone
says what a value means and which of several wins.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from asrdata.data.cut_fields import (
    MALFORMED_ERRORS,
    get_custom_fields,
    list_channels,
    list_plain_cuts,
    list_supervisions,
)
from asrdata.data.groups import LANGUAGE, SPEAKER_KEYS, list_group_keys, name_group
from asrdata.data.row_fields import RATE_KEYS, get_stated_rate
from asrdata.data.utterance import Source, Utterance

# A cut with several speakers, or languages, is shared among them: each name has its fraction.
Shares = tuple[tuple[str, float], ...]
Label = str | Shares | None
Attributes = dict[str, list[Label]]  # for each of ATTRIBUTES, the label of each row
Column = list[Any]  # a value for each row, as it is written

ATTRIBUTES = ("speakers", "languages", "sample_rates", "channels")
_CHANNEL_KEYS = ("num_channels", "channels")


def list_attribute_keys(source: Source) -> dict[str, tuple[str, ...]]:
    """List the fields in which a row may state each attribute. The first with a value wins."""
    keys = SPEAKER_KEYS, list_group_keys(LANGUAGE, source), RATE_KEYS, _CHANNEL_KEYS
    return dict(zip(ATTRIBUTES, keys, strict=True))


def choose_labels(
    source: Source,
    row_count: int,
    read_field: Callable[[str], Column | None],
    own_columns: Sequence[Column] = (),
) -> Attributes:
    """Give each row its labels: from a tag, or else from what a cut itself says, or from a field.

    `read_field` gives the values of a field, or None if no row has it. `own_columns` has a column
    for each of ATTRIBUTES, with what the supervisions and the recording of a cut say.
    """

    def list_columns(number: int, keys: tuple[str, ...]) -> Iterator[Column | None]:
        yield from ([source.tags[key]] * row_count for key in keys if key in source.tags)
        yield from own_columns[number : number + 1]
        yield from (read_field(key) for key in keys if key not in source.tags)

    readers = _read_name, _read_name, _read_rate, _read_channel_count
    return {
        attribute: _take_first_labels(list_columns(number, keys), readers[number], row_count)
        for number, (attribute, keys) in enumerate(list_attribute_keys(source).items())
    }


def find_attributes(utterances: Sequence[Utterance], source: Source) -> Attributes:
    """Collect the attributes of some rows of a source, one by one."""
    all_fields = [get_custom_fields(u.row) if u.is_cut else u.row for u in utterances]
    # The tracks of a mix may hold anything.
    all_fields = [fields if isinstance(fields, dict) else {} for fields in all_fields]
    stated = set[str]().union(*all_fields)

    def read_field(key: str) -> Column | None:
        return [fields.get(key) for fields in all_fields] if key in stated else None

    own_columns = list(map(list, zip(*map(_read_own_values, utterances), strict=True)))
    return choose_labels(source, len(utterances), read_field, own_columns)


def share_among_supervisions(supervisions: Iterable[tuple[Any, float]]) -> Label:
    """Give the one name that supervisions state, or each name's share of their time.

    Each is given as its speaker or language, and its duration.
    """
    seconds: defaultdict[str, float] = defaultdict(float)
    for value, duration in supervisions:
        if name := name_group(value):
            seconds[name] += duration
    if len(seconds) < 2:
        return next(iter(seconds), None)
    total = sum(seconds.values())
    return tuple(
        (name, own / total if total else 1 / len(seconds)) for name, own in sorted(seconds.items())
    )


def _read_own_values(utterance: Utterance) -> tuple[Any, ...]:
    """Give a value for each of ATTRIBUTES, from what a row says outside its fields."""
    if not utterance.is_cut:  # It may list a file for each channel.
        return None, None, None, len(utterance.audio) if len(utterance.audio) > 1 else None
    cut = utterance.row
    try:
        supervisions = list_supervisions(cut, utterance.source.options.channel)
        speaker, language = (
            share_among_supervisions((one.get(key), one["duration"]) for one in supervisions)
            for key in ("speaker", "language")
        )
        audible = next(list_plain_cuts(cut), {}) if "tracks" in cut else cut
        # The rate of stored features does not count, as Kaldi's tables have only an assumed one.
        if not (recording := audible.get("recording")):
            return speaker, language, None, None
        return speaker, language, recording.get("sampling_rate"), len(list_channels(audible))
    except MALFORMED_ERRORS:  # Its length and its text are sound, and `check` names what is not.
        return None, None, None, None


def _take_first_labels(
    columns: Iterable[Column | None], read_label: Callable[[Any], Label], row_count: int
) -> list[Label]:
    """Give each row the first label that a column has for it. No column is read in vain."""
    chosen: list[Label] | None = None
    for values in columns:
        if values is None or (values[:1] == [None] and values.count(None) == row_count):
            continue
        labels = _read_labels(values, read_label)
        if chosen is not None:
            labels = [first or second for first, second in zip(chosen, labels, strict=True)]
        chosen = labels
        if all(chosen):
            break
    return [None] * row_count if chosen is None else chosen


def _read_labels(values: Column, read_label: Callable[[Any], Label]) -> list[Label]:
    """Turn values into labels, in as few steps for each row as their types allow."""
    types = set(map(type, values))
    if types == {str} and read_label is _read_name and all(values):
        return values
    # A list has no hash, and a set would take 1.0 and True for 1.
    if not (types <= {str, int, type(None)} or types == {float}):
        return list(map(read_label, values))
    label_of = {value: read_label(value) for value in set(values)}
    return list(map(label_of.__getitem__, values))


def _read_name(value: Any) -> Label:
    return value if type(value) is tuple else name_group(value)  # JSON itself has no tuples.


def _read_rate(value: Any) -> Label:
    rate = get_stated_rate({"sample_rate": value})
    return None if rate is None else str(rate)


def _read_channel_count(value: Any) -> Label:
    is_count = type(value) in (int, str) and str(value).isdecimal() and str(value).strip("0")
    return str(value) if is_count else None
