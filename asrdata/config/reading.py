"""Which rows to read, and how to understand them."""

import inspect
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, TypeVar

from asrdata.config.columns import ColumnsLike, parse_columns
from asrdata.config.fields import check_flags, check_numbers
from asrdata.config.tokenizers import TokenizerLike, name_tokenizer
from asrdata.errors import UsageError
from asrdata.limits import check_limit
from asrdata.runtime.remote.urls import hide_credentials

_EXAMPLES_HEADING = "Examples\n--------\n"

Documented = TypeVar("Documented")


class ReadKwargs(TypedDict, total=False):
    """The reading options, which every function that reads rows takes as keywords.

    An option that is left out or None has the value that `config` gives it, or else its default.

    Parameters
    ----------
    overrides : list of str, optional
        Hydra's overrides of `config`, as on the launch line of a NeMo script, such as
        ``["trainer.devices=8", "++model.train_ds.use_lhotse=true"]``.
    min_duration, max_duration : float, optional
        Leave out utterances that are shorter, or longer, than this many seconds. 0 and infinity
        lift the limits of a config.
    max_tokens : int, optional
        Leave out utterances with more tokens than this, as `tokenizer` counts them.
    skip_bad : bool, default False
        Go on without bad rows, and report them. Otherwise they raise `BadRowsError`.
    tokenizer : path, tokenizer, callable or {"chars", "words"}, default "chars"
        How tokens are counted. A path names a SentencePiece model, a tokenizer.json, a folder with
        either, a .nemo archive, or a Hugging Face model's folder or name. A loaded tokenizer may be
        one of SentencePiece, tokenizers, transformers or NeMo. A function takes a text, and returns
        its tokens or their number.
    text_field : str, default "text"
        The key of the transcript in a NeMo row.
    lang_field : str, default "lang"
        The key of the language in a NeMo row.
    columns : str or dict, optional
        The columns of a table, by name or by number from 1, such as ``"audio=path,text=3"``. The
        keys are audio, text, start, end, duration, id, speaker and lang, and unit for the times.
    remap : dict of str to str, optional
        Old path prefixes and their new ones, for data that has moved.
    tarred : path, optional
        The shards of a tarred set, as a pattern such as ``"audio_{0..511}.tar"``.
    tar_index : path, optional
        A pattern for DALI's index files of those shards.
    file_root : path, optional
        The folder where relative paths start. By default, the manifest's folder.
    sample_rate : int, optional
        Resample the audio to this rate, in Hz.
    channel : int or "average", optional
        Make the audio mono: take this channel, counted from 0, or the average of all.
    trim_to_supervisions : bool, default False
        Read each supervision of a cut as an utterance of its own, as Lhotse's
        ``trim_to_supervisions(keep_overlapping=False)`` does.
    allow_pipes : bool, default False
        Whether shell commands in the sources may run, as in Kaldi's wav.scp.
    allow_remote : bool, default False
        Whether a URL that a manifest or a config names may be opened. The buckets and servers that
        the call itself names are always open.
    cache : bool, default True
        Whether the lengths of a large corpus are kept on disk, so that the next call starts at
        once. It never changes the result.

    Examples
    --------
    >>> reading: asrdata.ReadKwargs = {"max_duration": 20.0, "tokenizer": "words"}
    >>> result = asrdata.padding("train.json", **reading)
    """

    overrides: Sequence[str] | None
    min_duration: float | None
    max_duration: float | None
    max_tokens: int | None
    skip_bad: bool | None
    tokenizer: TokenizerLike | None
    text_field: str | None
    lang_field: str | None
    columns: ColumnsLike | None
    remap: Mapping[str, str] | None
    tarred: str | os.PathLike[str] | None
    tar_index: str | os.PathLike[str] | None
    file_root: str | os.PathLike[str] | None
    sample_rate: int | None
    channel: int | Literal["average"] | None
    trim_to_supervisions: bool | None
    allow_pipes: bool | None
    allow_remote: bool | None
    cache: bool | None


def document_reading_options(function: Documented) -> Documented:
    """Copy the options of `ReadKwargs` into a docstring, so that `help()` explains each.

    An editor finds them by itself, through `Unpack[ReadKwargs]`.
    """
    if function.__doc__ and ReadKwargs.__doc__:  # `python -OO` has no docstrings.
        options = inspect.cleandoc(ReadKwargs.__doc__).partition("Parameters\n----------\n")[2]
        options = options.partition(_EXAMPLES_HEADING)[0]
        section = f"Other Parameters\n----------------\n{options}{_EXAMPLES_HEADING}"
        function.__doc__ = inspect.cleandoc(function.__doc__).replace(_EXAMPLES_HEADING, section)
    return function


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The reading options once they are checked and complete. `ReadKwargs` describes each."""

    min_duration: float | None = None  # seconds per utterance, inclusive
    max_duration: float | None = None
    max_tokens: int | None = None
    skip_bad: bool = False
    tokenizer: str = "chars"  # Any other than a path is a `TokenizerName`.
    text_field: str = "text"
    lang_field: str = "lang"
    remap: Mapping[str, str] = field(default_factory=dict)  # old path prefix -> new
    tarred: str | None = None
    tar_index: str | None = None
    file_root: str | None = None
    sample_rate: int | None = None
    channel: int | str | None = None
    allow_pipes: bool = False
    trim_to_supervisions: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)  # as `parse_columns` gives them
    allow_remote: bool = False

    def __post_init__(self) -> None:
        if self.max_duration == math.inf:  # The way to lift a config's limit.
            object.__setattr__(self, "max_duration", None)
        check_numbers(self, "min_duration", minimum=0)
        check_numbers(self, "max_duration")
        check_numbers(self, "sample_rate", "max_tokens", whole=True)
        check_flags(self, "skip_bad", "allow_pipes", "allow_remote", "trim_to_supervisions")
        if (self.min_duration or 0) > (self.max_duration or math.inf):
            raise UsageError(
                f"min_duration ({self.min_duration}) is above max_duration ({self.max_duration})."
            )
        if isinstance(self.channel, int):
            check_limit("channel", self.channel)
        is_index = isinstance(self.channel, int) and self.channel >= 0
        if not is_index and self.channel not in (None, "average"):
            raise UsageError(f"channel must be 0, 1, ... or 'average', not {self.channel!r}.")
        object.__setattr__(self, "tokenizer", hide_credentials(name_tokenizer(self.tokenizer)))
        object.__setattr__(self, "columns", parse_columns(self.columns))
        for name in ("tarred", "tar_index", "file_root"):
            if isinstance(path := getattr(self, name), os.PathLike):
                object.__setattr__(self, name, os.fspath(path))

    def duration_filters(self, seconds: Any) -> dict[str, Any]:
        """Say for each filter in force whether it removes a duration, or each of an array."""
        removed = {}
        if self.min_duration is not None:
            removed["min_duration"] = seconds < self.min_duration
        if self.max_duration is not None:
            removed["max_duration"] = seconds > self.max_duration
        return removed

    def length_filters(self, seconds: Any, tokens: Any) -> dict[str, Any]:
        """Give the `duration_filters`, and after them the one on tokens."""
        removed = self.duration_filters(seconds)
        if self.max_tokens:
            removed["max_tokens"] = tokens > self.max_tokens
        return removed
