"""The combinations of a config's sections on which NeMo 3.0 or its Lightning trainer raises."""

import difflib
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from asrdata.config.fields import is_number
from asrdata.config.nemo.loader import shuffles_by_default
from asrdata.config.nemo.references import get_subsection
from asrdata.config.nemo.sections import uses_lhotse
from asrdata.config.nemo.trainer import (
    explain_unreached_validation,
    find_limits_of_zero,
    read_validation_interval,
)

HELD_OUT_KEYS = ("validation_ds", "test_ds")
DATA_KEYS = ("manifest_filepath", "input_cfg", "cuts_path", "shar_path")

_NO_LENGTH = "NeMo's Lhotse loader has no length"
_DISTRIBUTED_STRATEGIES = ("ddp", "fsdp", "deepspeed")
# The arguments of Lightning 2's Trainer, to which NeMo's scripts pass the whole section.
TRAINER_KEYS = (
    *("accelerator", "strategy", "devices", "num_nodes", "precision", "plugins", "sync_batchnorm"),
    *("max_epochs", "min_epochs", "max_steps", "min_steps", "max_time", "fast_dev_run"),
    *("limit_train_batches", "limit_val_batches", "limit_test_batches", "limit_predict_batches"),
    *("overfit_batches", "val_check_interval", "check_val_every_n_epoch", "num_sanity_val_steps"),
    *("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm"),
    *("use_distributed_sampler", "reload_dataloaders_every_n_epochs", "deterministic", "benchmark"),
    *("logger", "callbacks", "log_every_n_steps", "profiler", "detect_anomaly", "barebones"),
    *("enable_checkpointing", "enable_progress_bar", "enable_model_summary", "inference_mode"),
    *("default_root_dir", "enable_autolog_hparams", "model_registry"),
)


def find_model_refusals(model: Mapping[str, Any], prefix: str) -> Iterator[str]:
    """Say what a model refuses of its loaders. `prefix` leads from the root to its keys."""
    for key in ("train_ds", *HELD_OUT_KEYS):
        section = get_subsection(model, key)
        if section and _is_multitask(model) and not section.get("use_lhotse"):
            yield f"A multitask model needs the Lhotse loader. Add ++{prefix}{key}.use_lhotse=true"
        is_semi_sorted = section.get("use_semi_sorted_batching") and not uses_lhotse(section)
        if is_semi_sorted and "drop_last" not in section:
            yield (
                "With use_semi_sorted_batching, NeMo fails on a section without drop_last. "
                f"Add ++{prefix}{key}.drop_last=false"
            )
    bins = get_subsection(model, "preprocessor").get("features")
    width = get_subsection(model, "encoder").get("feat_in")
    if bins and width and bins != width and _passes_bins_unchanged(model):
        yield (
            f"The preprocessor gives {bins} bins, and the encoder takes {width}. "
            f"Set {prefix}encoder.feat_in={bins}"
        )
    schedule = _get_schedule(model)
    if all(schedule.get(key) is not None for key in ("warmup_steps", "warmup_ratio")):
        yield (
            "The schedule takes only one of warmup_steps and warmup_ratio. "
            f"Add {prefix}optim.sched.warmup_steps=null"
        )


def find_absent_shuffle_keys(model: Mapping[str, Any], prefix: str) -> Iterator[str]:
    """Say where a model that is built from its config would fail to fill in `shuffle`.

    It tries to add the key to a config that it has closed to new keys. Only a section that is
    given to a finished model, as in fine-tuning, gets the default.
    """
    defaults = dict.fromkeys(HELD_OUT_KEYS, "false")
    if shuffles_by_default(model):
        defaults = {"train_ds": "true", **defaults}
    for key, default in defaults.items():
        section = get_subsection(model, key)
        if section and "shuffle" not in section and not section.get("defer_setup"):
            yield f"NeMo fails on a {key} without shuffle. Add ++{prefix}{key}.shuffle={default}"


def find_trainer_refusals(
    model: Mapping[str, Any], trainer: Mapping[str, Any], tarred: Collection[str], ranks: int | None
) -> Iterator[str]:
    """Say what the trainer refuses. Mostly it needs the length that a Lhotse loader does not have.

    `tarred` has the keys of the sections whose data is tarred. `ranks` is None if it is left open.
    """
    yield from _check_trainer_alone(trainer)
    running = ["train_ds", "validation_ds"] if _validates(model, trainer) else ["train_ds"]
    is_iterable = {
        key: _is_iterable(model[key], key in tarred) for key in running if uses_lhotse(model[key])
    }
    if "train_ds" in is_iterable:
        yield from _check_length_of_training(model, trainer, is_iterable["train_ds"])
    if "validation_ds" in is_iterable and _is_fraction(trainer.get("limit_val_batches")):
        yield f"{_NO_LENGTH}, so trainer.limit_val_batches must be a number of batches."
    wraps_samplers = trainer.get("use_distributed_sampler", True) and _is_distributed(
        trainer, ranks
    )
    if wraps_samplers and not all(is_iterable.values()):
        yield (
            f"{_NO_LENGTH}, so Lightning cannot share it out among the ranks. "
            "Add ++trainer.use_distributed_sampler=false"
        )


def read_warmup_steps(model: Mapping[str, Any]) -> int | None:
    """Read the optimizer steps over which the learning rate rises, if the schedule states them."""
    steps: Any = _get_schedule(model).get("warmup_steps")
    return int(steps) if is_number(steps) and math.isfinite(steps) else None


def _check_trainer_alone(trainer: Mapping[str, Any]) -> Iterator[str]:
    for key in trainer:
        if key not in TRAINER_KEYS:
            meant = difflib.get_close_matches(str(key), TRAINER_KEYS, n=1, cutoff=0.8)
            remedy = f"Did you mean {meant[0]}?" if meant else f"Add '~trainer.{key}'"
            yield f"Lightning's trainer has no {key}. {remedy}"
    yield from find_limits_of_zero(trainer)
    interval, limit = read_validation_interval(trainer), trainer.get("limit_train_batches")
    if interval and isinstance(limit, int) and 0 < limit < interval:
        yield explain_unreached_validation(interval, limit)


def _check_length_of_training(
    model: Mapping[str, Any], trainer: Mapping[str, Any], is_iterable: bool
) -> Iterator[str]:
    schedule = _get_schedule(model)
    has_schedule = schedule.get("name") or schedule.get("_target_")
    if (
        has_schedule
        and schedule.get("max_steps") is None
        and trainer.get("max_steps") in (None, -1)
    ):
        yield (
            f"{_NO_LENGTH}, so the learning-rate schedule needs the number of steps. "
            "Add ++trainer.max_steps=STEPS"
        )
    limit = trainer.get("limit_train_batches")
    # For an iterable dataset, a model turns a share into a number, and the default is a share.
    # A multitask model does so only if its config says is_tarred.
    counts_batches = model["train_ds"].get("is_tarred") if _is_multitask(model) else is_iterable
    if _is_fraction(limit) or (counts_batches and not isinstance(limit, int)):
        yield (
            f"{_NO_LENGTH}, so an epoch needs a number of batches. "
            "Add ++trainer.limit_train_batches=BATCHES"
        )
    # Lightning takes a number of batches for the epoch's length.
    if _is_fraction(trainer.get("val_check_interval")) and not isinstance(limit, int):
        yield f"{_NO_LENGTH}, so trainer.val_check_interval must be 1.0 or a number of batches."


def _get_schedule(model: Mapping[str, Any]) -> Mapping[str, Any]:
    return get_subsection(get_subsection(model, "optim"), "sched")


def _is_multitask(model: Mapping[str, Any]) -> bool:
    return "prompt_format" in model and "transf_decoder" in model


def _passes_bins_unchanged(model: Mapping[str, Any]) -> bool:
    preprocessor = get_subsection(model, "preprocessor")
    is_log_mel = str(preprocessor.get("_target_")).endswith("AudioToMelSpectrogramPreprocessor")
    return is_log_mel and preprocessor.get("frame_splicing", 1) == 1


def _is_iterable(section: Mapping[str, Any], is_tarred: bool) -> bool:
    """Tell whether a Lhotse loader keeps its sampler in its dataset, hidden from Lightning."""
    is_asked_for = is_tarred or section.get("force_iterable_dataset")
    return bool(is_asked_for and not section.get("force_map_dataset"))


def _is_distributed(trainer: Mapping[str, Any], ranks: int | None) -> bool:
    """Tell whether Lightning surely wraps samplers. Under DDP it does so even on one device."""
    strategy = trainer.get("strategy")
    name = str(strategy.get("_target_") if isinstance(strategy, Mapping) else strategy).lower()
    return (ranks or 1) > 1 or any(each in name for each in _DISTRIBUTED_STRATEGIES)


def _validates(model: Mapping[str, Any], trainer: Mapping[str, Any]) -> bool:
    section = get_subsection(model, "validation_ds")
    return any(map(section.get, DATA_KEYS)) and trainer.get("limit_val_batches") != 0


def _is_fraction(value: Any) -> bool:
    return isinstance(value, float) and 0 < value < 1
