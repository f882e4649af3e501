"""Canary's prompts: the special tokens that a row's fields put before its text."""

import functools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from asrdata.data.ledger import excerpt
from asrdata.data.transcripts import UNTOKENIZABLE, get_fields, list_alt_texts
from asrdata.data.utterance import Utterance
from asrdata.errors import RowError

END_OF_TEXT = "<|endoftext|>"
_START_OF_CONTEXT = "<|startofcontext|>"
_START_OF_TRANSCRIPT = "<|startoftranscript|>"

_KEYS = (
    *("source_lang", "target_lang", "task", "taskname", "pnc"),
    *("itn", "timestamp", "diarize", "emotion", "decodercontext"),
)
_TASKS = {
    **dict.fromkeys(("asr", "transcribe", "<|transcribe|>"), "<|transcribe|>"),
    **dict.fromkeys(("ast", "translate", "s2t_translation", "<|translate|>"), "<|translate|>"),
}
_EMOTIONS = [f"<|emo:{name}|>" for name in ("undefined", "neutral", "angry", "happy", "sad")]
_YES = ("yes", "true", "True", "1")
_NO = ("no", "No", "false", "False", "0", "Yes")  # NeMo allows "Yes", and takes it for a no.


class Prompt(NamedTuple):
    """Special tokens, then an earlier text in the target language, then more special tokens."""

    opening: tuple[str, ...]
    context: str
    closing: tuple[str, ...]

    def join(self) -> str:
        return "".join((*self.opening, self.context, *self.closing))


def fill_prompt(fields: Mapping[str, Any], prompt_format: str) -> Prompt:
    """Make the prompt of a row with these fields. Raise a `RowError` where NeMo would fail."""
    stated = tuple((key, fields[key]) for key in _KEYS if key in fields)
    if all(type(value) is str for _, value in stated):
        return _recall_prompt(stated, prompt_format)
    return _make_prompt(fields, prompt_format)


@functools.lru_cache(maxsize=4096)
def _recall_prompt(stated: tuple[tuple[str, str], ...], prompt_format: str) -> Prompt:
    """Make each prompt once: a corpus has few, and making one costs as much as tokenizing."""
    return _make_prompt(dict(stated), prompt_format)


def _make_prompt(fields: Mapping[str, Any], prompt_format: str) -> Prompt:
    source, target = _read_language(fields, "source_lang"), _read_language(fields, "target_lang")
    if prompt_format == "canary":
        key = "taskname" if "taskname" in fields and "task" not in fields else "task"
        task = _TASKS[_read_field(fields, key, choices=_TASKS)]
        pnc = _read_switch(fields, "pnc")
        return Prompt((), "", (_START_OF_TRANSCRIPT, source, task, target, pnc))
    closing = (
        _START_OF_TRANSCRIPT,
        _read_field(fields, "emotion", _EMOTIONS[0], _EMOTIONS),
        source,
        target,
        _read_switch(fields, "pnc", "yes"),
        *(_read_switch(fields, key, "no") for key in ("itn", "timestamp", "diarize")),
    )
    return Prompt((_START_OF_CONTEXT,), _read_field(fields, "decodercontext", ""), closing)


def find_prompt_fault(utterance: Utterance, prompt_format: str) -> RowError | None:
    """Say why NeMo could not make the prompt of a row, or of one of its `alt_text`."""
    fields = get_fields(utterance)
    try:
        fill_prompt(fields, prompt_format)
        alt_texts = list_alt_texts(fields)
    except RowError as error:
        return error
    try:
        for transcript in alt_texts:
            fill_prompt(transcript.fields, prompt_format)
    except RowError as error:
        return blame_alt_text(error)
    return None


def blame_alt_text(error: RowError) -> RowError:
    return RowError(error.kind, f"in alt_text, which takes no field from its row, {error}")


def _read_language(fields: Mapping[str, Any], key: str) -> str:
    language = _read_field(fields, key)
    return language if language.startswith("<|") and language.endswith("|>") else f"<|{language}|>"


def _read_switch(fields: Mapping[str, Any], key: str, default: str | None = None) -> str:
    on, off = f"<|{key}|>", f"<|no{key}|>"
    value = _read_field(fields, key, default, (*_YES, key, on, *_NO, f"no{key}", off))
    return on if value in (*_YES, key, on) else off


def _read_field(
    fields: Mapping[str, Any],
    key: str,
    default: str | None = None,
    choices: Collection[str] | None = None,
) -> str:
    if key not in fields and default is None:
        raise RowError(UNTOKENIZABLE, f"there is no {key}, which the prompt needs")
    value = fields.get(key, default)
    if not isinstance(value, str):
        hint = "; in YAML, put yes and no in quotes" if isinstance(value, bool) else ""
        raise RowError(UNTOKENIZABLE, f"{key} must be a string, not {excerpt(value)}{hint}")
    if choices is not None and value not in choices:
        message = f"{key} must be one of {', '.join(choices)}, not {excerpt(value)}"
        raise RowError(UNTOKENIZABLE, message)
    return value
