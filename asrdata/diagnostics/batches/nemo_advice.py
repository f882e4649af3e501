"""A tuned run as changes to a NeMo config."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from asrdata.config.nemo.keys import list_ignored_keys
from asrdata.config.nemo.sections import uses_lhotse
from asrdata.config.nemo.training_config import NemoConfig
from asrdata.config.nemo.writing import format_overrides, format_yaml
from asrdata.data.formats.input_cfg import Entry
from asrdata.data.ledger import Ledger
from asrdata.data.reading import read_first_rows
from asrdata.data.sources import Corpus
from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.batches.trainer_advice import TrainerAdvice
from asrdata.diagnostics.check.nemo_rules import Loader, check_nemo_rules, describe_file_trait
from asrdata.errors import Notice, UsageError, counted

_PATH_KEYS = ("manifest_filepath", "tarred_audio_filepaths")
# These keys of the classic loader only say how it batches, which the advice replaces.
_BATCHING_KEYS = (
    *("is_tarred", "tarred_shard_strategy", "shuffle_n", "bucketing_strategy"),
    *("bucketing_batch_size", "use_semi_sorted_batching", "randomization_factor"),
    "semi_sort_sampler_seed",
)
_NOTABLE_CHANGE = 1.1


@dataclass(frozen=True)
class NemoAdvice:
    """What to change in a config, in each of the forms in which it can be pasted."""

    config: NemoConfig
    train_ds: Mapping[str, Any]
    trainer: TrainerAdvice

    @property
    def train_ds_yaml(self) -> str:
        return format_yaml(self.train_ds)

    @property
    def yaml(self) -> str:
        return format_yaml(self._changes) + "".join(f"# {line}\n" for line in self._remarks)

    @property
    def overrides(self) -> tuple[str, ...]:
        return format_overrides(self._changes)

    @property
    def _changes(self) -> dict[str, Any]:
        # An archive, or no config at all, stands for a script's config in the usual layout.
        section = self.config.train_ds_key if self.config.trainer else "model.train_ds"
        changes = {f"{section}.{key}": value for key, value in self.train_ds.items()}
        return {**changes, **self.trainer.changes}

    @property
    def _remarks(self) -> list[str]:
        if self.trainer.settings.has_end:
            return []
        return [
            "NeMo also needs trainer.max_steps, which tune works out from a --config. It is",
            f"max_epochs * ceil({self.trainer.epoch_steps} / accumulate_grad_batches).",
        ]


def refuse_untunable_config(config: NemoConfig, token_buckets: int) -> None:
    """Refuse a config in which NeMo would not take the advice as it is meant."""
    train_ds = config.train_ds
    if train_ds.get("multi_config"):
        raise UsageError(
            "With multi_config, each section of train_ds has a sampler of its own. Tune one at a "
            "time, by giving its data as the SOURCE without --config."
        )
    if train_ds.get("use_multimodal_sampling"):
        raise UsageError(
            "With use_multimodal_sampling, NeMo's bins count tokens, and tune's count seconds."
        )
    if token_buckets > 1 and config.labels() and "decoder" in config.model:
        raise UsageError(
            "NeMo's character models give their loader no tokenizer, so it cannot divide buckets "
            "by tokens. Leave out --token-buckets."
        )


def switch_to_lhotse_loader(train_ds: Mapping[str, Any]) -> tuple[dict[str, Any], list[Notice]]:
    """Give the keys with which the Lhotse loader reads the rows that the classic one reads."""
    if uses_lhotse(train_ds) or train_ds.get("batch_size") is None:
        return {}, []
    keys: dict[str, Any] = {"use_lhotse": True}
    paths = {key: train_ds.get(key) for key in _PATH_KEYS}
    if not train_ds.get("is_tarred") and paths.pop("tarred_audio_filepaths"):
        keys["tarred_audio_filepaths"] = None  # The Lhotse loader does not ask for is_tarred.
    for key, value in paths.items():
        if isinstance(value, str) and "," in value:
            keys[key] = [path.strip() for path in value.split(",")]
    manifests = keys.get("manifest_filepath", paths["manifest_filepath"])
    if isinstance(manifests, list) and not train_ds.get("is_tarred"):
        keys["force_finite"] = True  # Otherwise a list is mixed for ever.
    classic_keys = list_ignored_keys(train_ds, use_lhotse=True)
    ignored = [key for key in classic_keys if key not in _BATCHING_KEYS]
    message = (
        f"The advice switches to NeMo's Lhotse loader, which ignores your {', '.join(ignored)}. "
        "asrdata.make_dataloader is the other way to less padding."
    )
    return keys, [Notice("classic_keys_ignored", message)] if ignored else []


def warn_of_unreadable_manifests(corpus: Corpus) -> Iterator[Notice]:
    """Warn if the Lhotse loader would stop in a manifest, going by each dataset's first rows."""
    loader = Loader("lhotse")
    for dataset in corpus.files:
        source, ledger = dataset[0], Ledger(skip_bad=True)
        rows = read_first_rows(source, ledger) if source.format.is_json_manifest else []
        if not rows or rows[0].is_cut:
            continue
        findings = [finding for row in rows for finding in check_nemo_rules(row, None, loader)]
        causes = [message for kind, message in findings if kind == "nemo_fails"]
        for _, trait in ledger.traits:
            causes += (each.message for each in describe_file_trait(source.path, trait, loader))
        if causes:
            yield Notice(
                "advice_needs_repair",
                f"With the advice, training would stop in {source.path}: {causes[0]}. Train from "
                "the output of `asrdata check --fix` or of `asrdata convert`.",
            )
            return


def list_blend_keys(train_ds: Mapping[str, Any], input_cfg: list[Entry]) -> dict[str, Any]:
    """Give the keys with which the loader draws from `input_cfg` by its weights, and only so."""
    replaced = [key for key in (*_PATH_KEYS, "cuts_path", "shar_path") if key in train_ds]
    return {
        **dict.fromkeys(replaced),
        "reweight_temperature": None,
        "force_finite": False,
        "input_cfg": input_cfg,
    }


def lift_bucket_limits(train_ds: Mapping[str, Any]) -> dict[str, Any]:
    """Lift the `max_tps` that has a value for each of the old buckets. NeMo fails on null."""
    return {"max_tps": math.inf} if isinstance(train_ds.get("max_tps"), list) else {}


def warn_of_token_filter(tuned: PaddingResult) -> Iterator[Notice]:
    """Say that NeMo would train on the rows which `max_tokens` has kept out of the tuning."""
    if lost := tuned.rows.left_out.get("max_tokens"):
        yield Notice(
            "nemo_has_no_token_filter",
            f"The batch sizes leave no room for {counted(lost.rows, 'row')} over --max-tokens, and "
            "NeMo has no such filter. With NeMo, train from the manifest that `asrdata check "
            f"--max-tokens {tuned.settings.reading.max_tokens} --fix OUT` writes.",
        )


def warn_of_run_length(
    before: PaddingResult, after: PaddingResult, trainer: TrainerAdvice
) -> Iterator[Notice]:
    """Say where the tuned run's length is uncertain, or differs from the run's own."""
    if trainer.counts_steps and any(note.code == "unknown_world_size" for note in after.warnings):
        yield Notice(
            "steps_for_one_rank",
            "The trainer's keys count the steps of one rank, and are wrong for more. Before you "
            "paste them, run tune again with trainer.devices=N or --world-size N.",
        )
    own, tuned = before.settings.length, after.settings.length
    if own is None or tuned is None:
        return
    updates = own.hours_per_update, tuned.hours_per_update
    if max(updates) > _NOTABLE_CHANGE * min(updates):
        yield Notice(
            "updates_change",
            f"An update of the tuned run has {updates[1] / updates[0]:.2f} times as much audio: "
            f"it sees {tuned.hours:,.1f} h in {counted(tuned.optimizer_steps, 'optimizer step')}, "
            f"and yours {own.hours:,.1f} h in {own.optimizer_steps:,}. The learning rate and "
            "warmup_steps are left as they are.",
        )
