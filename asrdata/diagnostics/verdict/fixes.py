"""Writing a fix in the form in which the user described the run: options, overrides or Python."""

import json
import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from asrdata.config.columns import format_columns
from asrdata.config.nemo.writing import format_overrides
from asrdata.data.sources import Corpus
from asrdata.errors import redact_urls
from asrdata.runtime.storage import is_url


class Change(NamedTuple):
    """A new value for a field of `ReadOptions`, of `SamplerConfig` or of its NeMo loader."""

    name: str
    value: Any


class FixWriter(ABC):
    """Each method gives text to paste, or None if this form cannot express the fix."""

    @abstractmethod
    def write_change(self, change: Change) -> str | None: ...

    @abstractmethod
    def write_repair(self, drop: Sequence[str] = (), limit: Change | None = None) -> str | None:
        """Write a call of `check --fix`, which also drops some kinds or rows beyond a limit."""

    @abstractmethod
    def write_tuning(self, num_buckets: int) -> str | None: ...

    def explain_change(self, change: Change) -> str:
        """Say what else has to be done for a change to reach the real run."""
        return ""


@dataclass(frozen=True)
class CommandFixes(FixWriter):
    """For a run that is described by files and options."""

    corpus: Corpus
    arguments: tuple[str, ...]  # the sources, the config, its overrides and the reading options
    check_options: Mapping[str, Any]
    sampler_options: Mapping[str, Any]

    def write_change(self, change: Change) -> str | None:
        if change.name == "shard_seed":  # Only a config has it.
            return None
        return shlex.join(format_options({change.name: change.value}))

    def explain_change(self, change: Change) -> str:
        return "The option changes only what asrdata describes, so set the same in your trainer."

    def write_repair(self, drop: Sequence[str] = (), limit: Change | None = None) -> str | None:
        if not can_repair(self.corpus) or (drop and self.corpus.options.trim_to_supervisions):
            return None
        options = {**self.check_options, **dict([limit] if limit else [])}
        options |= {"fix": _name_repaired_file(self.corpus), "drop": list(drop)}
        return self._write_command("check", options)

    def write_tuning(self, num_buckets: int) -> str | None:
        return self._write_command("tune", {**self.sampler_options, "num_buckets": num_buckets})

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

    def write_change(self, change: Change) -> str | None:
        if change.name in self.chosen:
            return self.commands.write_change(change)
        return self.write_override(change)

    def write_override(self, change: Change) -> str | None:
        keys = _LHOTSE_LOADER_KEYS if self.uses_lhotse else _CLASSIC_LOADER_KEYS
        if change.name == "steps":
            changes = {"trainer.limit_train_batches": change.value}
        elif change.name in keys:
            changes = {f"{self.section}.{keys[change.name]}": change.value}
        else:
            return None
        if change.name == "buffer_size":  # NeMo's buffer is the sum of the two.
            changes[f"{self.section}.shuffle_buffer_size"] = 0
        return shlex.join(format_overrides(changes))

    def explain_change(self, change: Change) -> str:
        if change.name in self.chosen:
            return self.commands.explain_change(change)
        return "Add the override to the launch line."

    def write_repair(self, drop: Sequence[str] = (), limit: Change | None = None) -> str | None:
        return self.commands.write_repair(drop, limit)

    def write_tuning(self, num_buckets: int) -> str | None:
        return self.commands.write_tuning(num_buckets)


_CLASSIC_LOADER_KEYS = {
    name: name for name in ("min_duration", "max_duration", "batch_size", "drop_last")
}
_LHOTSE_LOADER_KEYS = {
    **_CLASSIC_LOADER_KEYS,
    **{name: name for name in ("batch_duration", "quadratic_duration", "shard_seed")},
    "bucket_batch_sizes": "bucket_batch_size",
    "buffer_size": "bucket_buffer_size",
}


_LHOTSE_ARGUMENTS = {
    **{name: name for name in ("drop_last", "buffer_size", "quadratic_duration")},
    "batch_size": "max_cuts",
    "batch_duration": "max_duration",
}


@dataclass(frozen=True)
class PythonFixes(FixWriter):
    """For a run that is described by objects, which no command can name."""

    is_lhotse_sampler: bool
    is_live: bool

    def write_change(self, change: Change) -> str | None:
        name, value = change
        if name in ("steps", "shard_seed"):
            return None
        if not self.is_lhotse_sampler:
            is_keyword = self.is_live or name in ("max_duration", "max_tokens")
            return f"{name}={value!r}" if is_keyword else f'sampler={{"{name}": {value!r}}}'
        if name == "max_duration":
            return f"cuts = cuts.filter(lambda cut: cut.duration <= {value!r})"
        return f"{_LHOTSE_ARGUMENTS[name]}={value!r}" if name in _LHOTSE_ARGUMENTS else None

    def explain_change(self, change: Change) -> str:
        if self.is_lhotse_sampler and change.name == "max_duration":
            return "Filter the cuts before the sampler is made."
        if self.is_live:
            return "Give the setting to the sampler."
        return "The argument changes only what asrdata describes, so set the same in your trainer."

    def write_repair(self, drop: Sequence[str] = (), limit: Change | None = None) -> str | None:
        return None

    def write_tuning(self, num_buckets: int) -> str | None:
        if not self.is_live:
            return None
        call = f'asrdata.tune(loader, sampler={{"num_buckets": {num_buckets}}})'
        return f"print({call}.lhotse_snippet)"


def can_repair(corpus: Corpus) -> bool:
    """Tell whether the one manifest that `check --fix` writes can take the corpus's place."""
    has_one_dataset = len(corpus.files) == 1
    has_one_set_of_shards = len(corpus.shards) <= 1
    is_refused = any(source.format.fix_refusal for source in corpus)
    return has_one_dataset and has_one_set_of_shards and not is_refused


def _name_repaired_file(corpus: Corpus) -> str:
    first = corpus.names[0]
    folder, name = os.path.split(first)
    if is_url(first) or len(corpus.names) > 1:
        return "fixed.json"
    stem, suffix = os.path.splitext(name.removesuffix(".gz"))
    return os.path.join(folder, f"{stem}.fixed{'.jsonl' if suffix == '.jsonl' else '.json'}")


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
    if name == "drop":
        return list(value)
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
