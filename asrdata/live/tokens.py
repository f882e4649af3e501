"""The tokens of Lhotse's cuts, for a tokenizer that may go by their language and fields."""

from collections.abc import Sequence
from typing import Any

from asrdata.data.ledger import excerpt
from asrdata.data.tokenizers import Tokenizer
from asrdata.data.transcripts import Transcript
from asrdata.errors import AsrDataError


def count_tokens(cuts: Sequence[Any], texts: list[str], tokenizer: Tokenizer) -> list[int]:
    """Count the tokens of cuts that have these texts."""
    transcripts = list_transcripts(cuts, texts, tokenizer)
    split = tokenizer.split_transcripts(transcripts) if transcripts else tokenizer.split(texts)
    return list(map(len, split))


def list_transcripts(
    cuts: Sequence[Any], texts: list[str], tokenizer: Tokenizer
) -> list[Transcript] | None:
    """Give each text its cut's language and fields, or None if the tokenizer needs neither."""
    if not tokenizer.rules:
        return None
    transcripts = []
    for cut, text in zip(cuts, texts, strict=True):
        language = cut.supervisions[0].language if cut.supervisions else None
        transcripts.append(Transcript(text, language, cut.custom or {}))
        if fault := tokenizer.rules.find_fault(transcripts[-1]):
            raise AsrDataError(f"The cut {excerpt(cut.id)} gives no tokens: {fault}.")
    return transcripts
