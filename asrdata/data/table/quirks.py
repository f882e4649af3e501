"""The fields of a row that NeMo's loaders act on, and that the table does not follow.

Each quirk is a phrase for a message. A run of NeMo's on rows with a quirk is not a replay.
"""

import re
from collections.abc import Iterable, Iterator

from asrdata.data.row_fields import AUDIO_KEYS, RATE_KEYS, get_stated_rate
from asrdata.data.utterance import Source, Utterance

OFFSET_QUIRK = "rows with an offset and a sample rate"
BAD_ALT_TEXT_QUIRK = "rows with an alt_text that NeMo cannot use"
BAD_SCORE_QUIRK = "cuts whose cer or context_speaker_similarity is not a number"
FALSE_SKIPME_QUIRK = 'rows whose _skipme is a word such as "false"'
SKIPPED_CUT_QUIRK = "cuts marked with _skipme"
TEXT_ALIAS_QUIRK = "rows whose text is not under text_field"
TAG_QUIRK = "tags that replace a row's audio, times or text"
SHARED_MEMBER_QUIRK = "rows that share a member of a tar"
SKIPME_QUIRK = "rows marked with _skipme"
NO_TEXT_QUIRK = "rows without a text under a limit on tokens"
INPUT_IDS_QUIRK = "rows with input_ids under a limit on tokens"
TOKEN_LABELS_QUIRK = "rows with token_labels"
ANSWER_QUIRK = "rows whose text is their answer"
NO_DURATION_QUIRK = "rows without a duration"

OF_LHOTSE_LOADER = frozenset(
    {
        OFFSET_QUIRK,  # It takes the duration for the file's, and so cuts the row short.
        BAD_ALT_TEXT_QUIRK,
        BAD_SCORE_QUIRK,
        FALSE_SKIPME_QUIRK,  # It drops them.
        SKIPPED_CUT_QUIRK,  # It keeps them.
        TEXT_ALIAS_QUIRK,  # It finds no text.
        INPUT_IDS_QUIRK,  # It filters and buckets by those in place of the text's tokens.
        NO_TEXT_QUIRK,  # It fails once it has to count their tokens.
        TAG_QUIRK,  # It sets tags only once it has made the cut.
        SHARED_MEMBER_QUIRK,  # It takes them in another order.
    }
)
# These matter only where the loader filters or buckets by tokens.
OF_TOKEN_LIMITS = frozenset({NO_TEXT_QUIRK, INPUT_IDS_QUIRK})
OF_CLASSIC_LOADER = frozenset(
    {
        SKIPME_QUIRK,  # It keeps them.
        TOKEN_LABELS_QUIRK,  # It takes those in place of the text's tokens.
        ANSWER_QUIRK,  # It finds no text.
        NO_DURATION_QUIRK,  # It does not filter them by their audio's.
        SHARED_MEMBER_QUIRK,  # It loses all but the first.
    }
)

_CUT_MAKING_KEYS = (*AUDIO_KEYS, *RATE_KEYS, "duration", "offset", "start", "_skipme")
_SHARED_MEMBER = re.compile(r"-sub\d+(\.\w+)?$", re.MULTILINE)


def find_quirks(utterances: Iterable[Utterance], source: Source) -> frozenset[str]:
    """Find the quirks of some rows, among which are those marked with `_skipme`."""
    found = {quirk for utterance in utterances for quirk in _list_quirks_of_row(utterance)}
    if has_quirky_tags(source):
        found.add(TAG_QUIRK)
    return frozenset(found)


def has_quirky_tags(source: Source) -> bool:
    """Tell whether a tag replaces a field from which NeMo makes the cut."""
    return not source.tags.keys().isdisjoint((*_CUT_MAKING_KEYS, source.options.text_field))


def share_members(paths: Iterable[str]) -> bool:
    """Tell whether a path names a further row of a tar's member, as a-sub1.wav does."""
    return _SHARED_MEMBER.search("\n".join(paths)) is not None


def _list_quirks_of_row(utterance: Utterance) -> Iterator[str]:
    row, source = utterance.row, utterance.source
    if utterance.skipped:
        yield SKIPPED_CUT_QUIRK if utterance.is_cut else SKIPME_QUIRK
        return
    if utterance.is_cut:
        return
    if source.shards is not None:
        if share_members(utterance.audio):
            yield SHARED_MEMBER_QUIRK
    elif utterance.offset and get_stated_rate(row):
        yield OFFSET_QUIRK
    if row.get("_skipme"):
        yield FALSE_SKIPME_QUIRK
    if row.get("token_labels") is not None:
        yield TOKEN_LABELS_QUIRK
    if row.get("input_ids") is not None:
        yield INPUT_IDS_QUIRK
    if not (row.get("duration") or row.get("context_duration")):
        yield NO_DURATION_QUIRK
    if not utterance.text and row.get(source.options.text_field) is None:
        yield NO_TEXT_QUIRK
    if utterance.text and row.get(source.options.text_field) is None:
        yield TEXT_ALIAS_QUIRK
        if row.get("text_filepath") is None and row.get("normalized_text") is None:
            yield ANSWER_QUIRK
