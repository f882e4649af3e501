"""Writing a fix in the form in which the user described the run: options, overrides or Python."""

import json
import math
import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from asrdata.config.columns import format_columns
from asrdata.config.nemo.loader_settings import SubConfig
from asrdata.config.nemo.writing import format_overrides
from asrdata.data.sources import Corpus
from asrdata.diagnostics.verdict.cause import Cause
from asrdata.errors import redact_urls
from asrdata.runtime.storage import is_url


class Change(NamedTuple):
    """A new value for a field of `ReadOptions`, of `SamplerConfig` or of its NeMo loader."""

    name: str
    value: Any


class Removal(NamedTuple):
    """A line of Python that leaves out some cuts."""

    code: str
    rows: int  # how many it leaves out, which is more than were asked for if others share an id
    explanation: str


class FixWriter(ABC):
    """Each method gives text to paste, or None if this form cannot express the fix."""

    @property
    def copies_rows(self) -> bool:
        """Whether a repair only copies the rows that it keeps, and so corrects none."""
        return False

    @abstractmethod
    def write_change(self, *changes: Change) -> str | None: ...

    @abstractmethod
    def write_repair(self, drop: Sequence[str] = (), limit: Change | None = None) -> str | None:
        """Write a call of `check --fix`, which also drops some kinds or rows beyond a limit."""

    @abstractmethod
    def write_tuning(self, num_buckets: int, reading: Sequence[Change]) -> str | None:
        """Write a call of `tune` for the rows that are left with some more reading options."""

    def explain_change(self, change: Change) -> str:
        """Say what else has to be done for a change to reach the real run."""
        return ""

    def advise_on_changes(self, changes: Sequence[Change]) -> str:
        """Name some changes in words, and say where they go."""
        settings = " and ".join(f"{name} to {value}" for name, value in changes)
        where = self.explain_change(changes[0]) if self.write_change(*changes) else ""
        return f"Set {settings}. {where}".rstrip()

    def write_removal(self, places: Collection[tuple[str, int | None]]) -> Removal | None:
        """Write a filter that leaves out the rows at these places."""
        return None

    def reword(self, advice: str) -> str:
        """Put advice that names options and commands in the words of this form."""
        return advice

    def adapt_cause(self, cause: Cause) -> Cause:
        """Name a cause's rows, and word its advice, as suits this form."""
        return cause

    def write_selection(self, places: Collection[tuple[str, int | None]]) -> str | None:
        """Write a line of Python that selects, by their numbers, all rows but these."""
        return None

    def explain_repair(self) -> str:
        """Say what else has to be done to train from a repaired manifest."""
        return ""


@dataclass(frozen=True)
class CommandFixes(FixWriter):
    """For a run that is described by files and options."""

    corpus: Corpus
    arguments: tuple[str, ...]  # the sources, the config, its overrides and the reading options
    check_options: Mapping[str, Any]
    sampler_options: Mapping[str, Any]

    @property
    def copies_rows(self) -> bool:
        return self.corpus.copy_suffix is not None

    def write_change(self, *changes: Change) -> str | None:
        options = dict(changes)
        if "shard_seed" in options:  # Only a config has it.
            return None
        return shlex.join(format_options(options))

    def explain_change(self, change: Change) -> str:
        return "The option changes only what asrdata describes, so set the same in your trainer."

    def write_repair(self, drop: Sequence[str] = (), limit: Change | None = None) -> str | None:
        if not can_repair(self.corpus) or (drop and self.corpus.options.trim_to_supervisions):
            return None
        # What differs between two repairs comes last.
        options = {**self.check_options, "fix": _name_repaired_file(self.corpus)}
        options |= {**dict([limit] if limit else []), "drop": list(drop)}
        return self._write_command("check", options)

    def explain_repair(self) -> str:
        if self.copies_rows or not self.corpus.is_tarred:
            return ""
        return "It goes with the same shards, which --tarred or tarred_audio_filepaths must name."

    def write_tuning(self, num_buckets: int, reading: Sequence[Change]) -> str | None:
        options = {**dict(reading), **self.sampler_options, "num_buckets": num_buckets}
        return self._write_command("tune", options)

    def _write_command(self, name: str, options: Mapping[str, Any]) -> str:
        words = ["asrdata", name, *self.arguments, *format_options(options)]
        return shlex.join(map(redact_urls, words))


@dataclass(frozen=True)
class LaunchLineFixes(FixWriter):
    """For the run of a NeMo config. An override serves the launch line and asrdata alike."""

    commands: FixWriter
    section: str  # the name by which an override reaches train_ds
    uses_lhotse: bool
    chosen: frozenset[str]  # the caller's options, which would hide an override
    sub_configs: Sequence[SubConfig]

    @property
    def copies_rows(self) -> bool:
        return self.commands.copies_rows

    def write_change(self, *changes: Change) -> str | None:
        if any(change.name in self.chosen for change in changes):
            return self.commands.write_change(*changes)
        return self.write_override(*changes)

    def write_override(self, *changes: Change) -> str | None:
        keys = [self._find_keys(change) for change in changes]
        if not all(keys):
            return None
        return shlex.join(override for each in keys for override in format_overrides(each))

    def _find_keys(self, change: Change) -> dict[str, Any]:
        """Give the config's dotted keys that make a change, with their values."""
        name, value = change
        if name == "steps":
            return {"trainer.limit_train_batches": value}
        if self.sub_configs and name == "max_duration":
            above = [each for each in self.sub_configs if (each.max_duration or math.inf) > value]
            return {f"{self.section}.{each.name}.max_duration": value for each in above}
        keys = _LHOTSE_LOADER_KEYS if self.uses_lhotse else _CLASSIC_LOADER_KEYS
        if name not in keys or (self.sub_configs and name != "shard_seed"):
            return {}
        found = {f"{self.section}.{keys[name]}": value}
        if name == "buffer_size":  # NeMo's buffer is the sum of the two.
            found[f"{self.section}.shuffle_buffer_size"] = 0
        return found

    def explain_change(self, change: Change) -> str:
        if change.name in self.chosen:
            return self.commands.explain_change(change)
        return "Add the override to the launch line."

    def write_repair(self, drop: Sequence[str] = (), limit: Change | None = None) -> str | None:
        return self.commands.write_repair(drop, limit)

    def explain_repair(self) -> str:
        return self.commands.explain_repair()

    def write_tuning(self, num_buckets: int, reading: Sequence[Change]) -> str | None:
        return self.commands.write_tuning(num_buckets, reading)


_CLASSIC_LOADER_KEYS = {
    name: name for name in ("min_duration", "max_duration", "batch_size", "drop_last", "shuffle")
}
_LHOTSE_LOADER_KEYS = {
    **_CLASSIC_LOADER_KEYS,
    **{name: name for name in ("batch_duration", "quadratic_duration", "shard_seed")},
    "bins": "bucket_duration_bins",
    "bucket_batch_sizes": "bucket_batch_size",
    "buffer_size": "bucket_buffer_size",
}


def can_repair(corpus: Corpus) -> bool:
    """Tell whether the one file that `check --fix` writes can take the corpus's place."""
    has_one_dataset = len(corpus.files) == 1
    has_one_set_of_shards = len(corpus.shards) <= 1
    is_refused = any(source.format.fix_refusal for source in corpus)
    return (
        has_one_dataset and has_one_set_of_shards and (not is_refused or bool(corpus.copy_suffix))
    )


def _name_repaired_file(corpus: Corpus) -> str:
    """Name a file beside the manifest, or else one in the working folder."""
    first = corpus.names[0]
    folder, name = os.path.split(first)
    stem, suffix = os.path.splitext(name.removesuffix(".gz"))
    if suffix_of_copy := corpus.copy_suffix:
        # Beside its source, a copy would be read with the folder, and give each row twice.
        return f"{stem}.fixed{suffix_of_copy}" if "fixed" in stem else f"fixed{suffix_of_copy}"
    suffix = ".jsonl" if suffix == ".jsonl" else ".json"  # Lhotse opens cuts only by the former.
    if is_url(first) or len(corpus.names) > 1 or not os.access(folder or ".", os.W_OK):
        return f"fixed{suffix}"
    return os.path.join(folder, f"{stem}.fixed{suffix}")


_HAS_NEGATION = ("cache", "sync_buckets", "shuffle", "drop_last", "perturb_speed")
_OPTION_NAMES = {"kind": "sampler"}


def format_options(values: Mapping[str, Any]) -> list[str]:
    """Write Python's arguments as the options of a command."""
    words = []
    for name, value in values.items():
        option = "--" + _OPTION_NAMES.get(name, name).replace("_", "-")
        if value is True:
            words.append(option)
        elif value is False and name in _HAS_NEGATION:
            words.append(f"--no-{option[2:]}")
        elif value is not None and value is not False:
            for text in _format_values(name, value):
                words += [option, text]
    return words


def _format_values(name: str, value: Any) -> list[str]:
    """Write an option's value, or several for an option that is repeated."""
    if name in ("drop", "against"):
        return list(map(str, value))
    if name == "remap":
        return [f"{old}={new}" for old, new in value.items()]
    if name == "set":
        return [f"{field}={json.dumps(setting)}" for field, setting in value.items()]
    if name == "columns" and isinstance(value, Mapping):
        return [format_columns(value)]
    if name in ("bins", "bucket_batch_sizes"):
        return [json.dumps(value, separators=(",", ":"), default=float)]
    if isinstance(value, float):
        return [repr(float(value)).removesuffix(".0")]
    return [str(value)]
