"""Which rows to read, and how to understand them."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from asrdata.config.fields import check_flags, check_numbers
from asrdata.errors import UsageError
from asrdata.limits import check_limit


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keyword arguments that every command shares. docs/reference.md describes each."""

    min_duration: float | None = None  # seconds per utterance, inclusive
    max_duration: float | None = None
    skip_bad: bool = False
    tokenizer: str = "chars"
    text_field: str = "text"
    lang_field: str = "lang"
    remap: Mapping[str, str] = field(default_factory=dict)  # old path prefix -> new
    tarred: str | None = None
    tar_index: str | None = None
    file_root: str | None = None
    sample_rate: int | None = None
    channel: int | str | None = None
    allow_pipes: bool = False

    def __post_init__(self) -> None:
        if self.max_duration == math.inf:  # The way to lift a config's limit.
            object.__setattr__(self, "max_duration", None)
        check_numbers(self, "min_duration", minimum=0)
        check_numbers(self, "max_duration")
        check_numbers(self, "sample_rate", whole=True)
        check_flags(self, "skip_bad", "allow_pipes")
        if (self.min_duration or 0) > (self.max_duration or math.inf):
            raise UsageError(
                f"min_duration ({self.min_duration}) is above max_duration ({self.max_duration})."
            )
        if isinstance(self.channel, int):
            check_limit("channel", self.channel)
        is_index = isinstance(self.channel, int) and self.channel >= 0
        if not is_index and self.channel not in (None, "average"):
            raise UsageError(f"channel must be 0, 1, ... or 'average', not {self.channel!r}.")
        for name in ("tokenizer", "tarred", "tar_index", "file_root"):
            if isinstance(path := getattr(self, name), os.PathLike):
                object.__setattr__(self, name, os.fspath(path))

    def duration_filters(self, seconds: Any) -> dict[str, Any]:
        """For each filter in force, whether it removes a duration (or each of an array)."""
        removed = {}
        if self.min_duration is not None:
            removed["min_duration"] = seconds < self.min_duration
        if self.max_duration is not None:
            removed["max_duration"] = seconds > self.max_duration
        return removed
