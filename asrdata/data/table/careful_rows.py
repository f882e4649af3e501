"""The careful path: from utterances, one by one, to what the table keeps of them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from asrdata.data.cut_fields import list_supervisions
from asrdata.data.groups import find_alt_text_group, find_group
from asrdata.data.ids import join_ids
from asrdata.data.ledger import excerpt
from asrdata.data.reading import Block
from asrdata.data.row_fields import get_shard_number
from asrdata.data.table.columns import NO_SHARD, SCORES
from asrdata.data.table.decoders import DecodedRows
from asrdata.data.table.quirks import BAD_ALT_TEXT_QUIRK, BAD_SCORE_QUIRK
from asrdata.data.transcripts import get_fields, list_alt_texts
from asrdata.data.utterance import Source, Utterance
from asrdata.errors import RowError

_MONO_CUT_TYPES = ("MonoCut", "Cut")  # NeMo's filters let all other cuts pass.


def collect_columns(block: Block, source: Source, group_by: str | None = None) -> DecodedRows:
    """Collect what some usable rows of a source state."""
    decoded = DecodedRows(
        ids=join_ids([utterance.id for utterance in block]),
        seconds=np.array([utterance.duration for utterance in block], np.float64),
        texts=[utterance.text or "" for utterance in block],
    )
    if any(utterance.is_cut for utterance in block):
        decoded.spans = [
            [span["duration"] for span in list_supervisions(u.row)] if u.is_cut else [u.duration]
            for u in block
        ]
        _add_scores(decoded, block)
    if source.shards is not None:
        decoded.shards = [
            NO_SHARD if shard is None else shard for shard in map(get_shard_number, block)
        ]
    all_fields = list(map(get_fields, block))
    if any("validation_status" in fields for fields in all_fields):
        decoded.statuses = [
            get_status(fields) if _is_filtered(utterance) else None
            for utterance, fields in zip(block, all_fields, strict=True)
        ]
    for index, fields in enumerate(all_fields):
        if "alt_text" in fields:
            _add_alt_texts(decoded, index, block[index], fields)
    if group_by:
        decoded.groups = [find_group(utterance, group_by) for utterance in block]
        decoded.alt_groups = [
            find_alt_text_group(alt_text, block[index], group_by)
            for index, alt_text in decoded.alt_texts
        ]
    return decoded


def get_status(fields: Mapping[str, Any]) -> str | None:
    """Get the `validation_status`, or None if there is no such field. A null is a status too."""
    if "validation_status" not in fields:
        return None
    value = fields["validation_status"]
    return value if isinstance(value, str) else f"not a string: {excerpt(value)}"


def _is_filtered(utterance: Utterance) -> bool:
    """Whether NeMo's filters of rows look at this one."""
    row = utterance.row
    return not utterance.is_cut or (row["type"] in _MONO_CUT_TYPES and "tracks" not in row)


def _add_alt_texts(
    decoded: DecodedRows, index: int, utterance: Utterance, fields: Mapping[str, Any]
) -> None:
    try:
        alt_texts = list_alt_texts(fields)
    except RowError:  # The row is still good for everything but NeMo's Lhotse loader.
        decoded.nemo_quirks |= {BAD_ALT_TEXT_QUIRK}
        return
    if alt_texts and not _is_filtered(utterance):
        decoded.nemo_quirks |= {BAD_ALT_TEXT_QUIRK}
    else:
        decoded.alt_texts += [(index, transcript) for transcript in alt_texts]


def _add_scores(decoded: DecodedRows, block: Block) -> None:
    """Add the numbers that NeMo's filters look for in the first supervision of a cut."""
    for index, utterance in enumerate(block):
        if not (utterance.is_cut and _is_filtered(utterance) and utterance.row.get("supervisions")):
            continue
        custom = utterance.row["supervisions"][0].get("custom")
        if not isinstance(custom, dict):
            continue
        for name in filter(custom.__contains__, SCORES):
            score = custom[name]
            if not isinstance(score, int | float) or not abs(score) < 1e308:
                decoded.nemo_quirks |= {BAD_SCORE_QUIRK}
                continue
            if name not in decoded.scores:
                decoded.scores[name] = np.full(len(block), math.nan)
            decoded.scores[name][index] = score
