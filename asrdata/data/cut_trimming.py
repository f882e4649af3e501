"""Making one cut of each supervision, as Lhotse's `trim_to_supervisions(keep_overlapping=False)`.

It works on the cuts' JSON. Only a mix goes through Lhotse itself.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from asrdata.audio.samples import to_samples
from asrdata.data import lhotse_objects
from asrdata.data.cut_fields import (
    CUT_TYPES,
    MALFORMED_ERRORS,
    check_cut,
    check_supervision_is_inside,
    describe_malformed_cut,
    list_channels,
    list_supervisions,
    measure_cut,
)
from asrdata.data.formats.interface import BadRecord, Records
from asrdata.data.ledger import Ledger, Problem, excerpt
from asrdata.data.utterance import Row, Source, Utterance
from asrdata.errors import RowError, counted

# Utterances are shorter than this, so a longer cut with room for trimming is most likely a whole
# recording.
_LONG_CUT_SECONDS = 30.0
_KEPT_OVERRUN_SECONDS = 1e-3  # Lhotse leaves a supervision as it is if it overruns by no more.


def trim_records(records: Records, source: Source, ledger: Ledger) -> Records:
    """Replace each cut by one for each of its supervisions, on the same line. Other rows stay."""
    trimmed: Records = []
    for line, row in records:
        if type(row) is not dict or row.get("type") not in CUT_TYPES or "audio_filepath" in row:
            trimmed.append((line, row))
            continue
        try:
            cuts = list(_trim_cut(row, source))
            if not cuts:
                ledger.rows += 1
                message = f"the cut {excerpt(row['id'])} has no supervision"
                seconds = float(measure_cut(row))
                ledger.add(Problem("no_supervision", source.path, line, message, seconds, row))
        except (RowError, *MALFORMED_ERRORS) as error:
            cuts = [make_bad_record(error, row)]
        trimmed += [(line, cut) for cut in cuts]
    return trimmed


def trim_to_supervision(cut: Row, supervision: Row) -> Row:
    """Make the cut that spans one supervision of a plain cut, and has its id and its channels."""
    if not supervision["duration"] > 0:
        message = f"the supervision {excerpt(supervision['id'])} lasts {supervision['duration']} s"
        raise RowError("bad_supervision", message)
    check_supervision_is_inside(supervision, cut)
    trimmed = truncate_cut(cut, max(0, supervision["start"]), supervision["duration"])
    supervision = {**supervision, "start": 0.0}
    if supervision["duration"] > trimmed["duration"] + _KEPT_OVERRUN_SECONDS:  # It was rounded up.
        supervision["duration"] = trimmed["duration"]
    channels = list_channels(supervision)
    if len(channels) == 1:
        supervision["channel"] = channels[0]
        if len(list_channels(cut)) > 1:
            trimmed.pop("features", None)  # They are those of all channels.
    return {
        **trimmed,
        "id": supervision["id"],
        "channel": supervision["channel"],
        "supervisions": [supervision],
        "type": "MonoCut" if len(channels) == 1 else "MultiCut",
    }


def truncate_cut(cut: Row, offset: float, seconds: float) -> Row:
    """Keep a span of a plain cut, in whole samples and up to its end, without supervisions."""
    rate = (cut.get("features") or cut["recording"])["sampling_rate"]
    skipped = to_samples(offset, rate)
    kept = min(to_samples(seconds, rate), to_samples(cut["duration"], rate) - skipped)
    start = to_samples(cut.get("start", 0), rate) + skipped
    return {**cut, "start": start / rate, "duration": kept / rate, "supervisions": []}


def make_bad_record(error: Exception, row: Row) -> BadRecord:
    """Stand in for a cut that could not be made of a row, for a `RowError` or a malformed field."""
    cause = error if isinstance(error, RowError) else describe_malformed_cut(error)
    return BadRecord(cause, msgspec.json.encode(row).decode())


def is_untrimmed(seconds: Any, supervisions: Any, supervised_seconds: Any) -> Any:
    """Tell whether a cut, or each of an array, looks like a long recording and not an utterance."""
    is_mostly_unsupervised = (supervisions == 1) & (supervised_seconds < seconds / 2)
    return (seconds > _LONG_CUT_SECONDS) & ((supervisions > 1) | is_mostly_unsupervised)


def describe_untrimmed_cut(seconds: float, supervisions: int) -> str:
    return f"the cut lasts {seconds:g} s, and has {counted(supervisions, 'supervision')}"


def note_untrimmed_cuts(utterances: Iterable[Utterance], ledger: Ledger) -> Iterator[Utterance]:
    """Pass utterances on, and note in the ledger those that look like long recordings."""
    for utterance in utterances:
        if utterance.is_cut and utterance.duration > _LONG_CUT_SECONDS:
            spans = [supervision["duration"] for supervision in list_supervisions(utterance.row)]
            if is_untrimmed(utterance.duration, len(spans), sum(spans)):
                message = describe_untrimmed_cut(utterance.duration, len(spans))
                ledger.add(utterance.problem("untrimmed_cut", message))
        yield utterance


def _trim_cut(cut: Row, source: Source) -> Iterator[Row | BadRecord]:
    check_cut(cut)
    supervisions = list_supervisions(cut) if "tracks" in cut else cut.get("supervisions") or []
    # Shar finds its members by the cut's id, which is about to change.
    source.format.attach_arrays(cut, source)
    with contextlib.suppress(RowError):  # Those who need the audio report that it is missing.
        source.format.attach_audio(cut, source)
    if "tracks" in cut and supervisions:
        yield from lhotse_objects.trim_mix(cut)
        return
    for supervision in supervisions:
        try:
            yield trim_to_supervision(cut, supervision)
        except RowError as error:
            yield make_bad_record(error, supervision)
