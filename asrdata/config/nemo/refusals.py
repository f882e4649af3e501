"""The combinations of a config's sections on which NeMo 3.0 or its Lightning trainer raises."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from asrdata.config.nemo.references import get_subsection
from asrdata.config.nemo.sections import uses_lhotse

HELD_OUT_KEYS = ("validation_ds", "test_ds")
DATA_KEYS = ("manifest_filepath", "input_cfg", "cuts_path", "shar_path")

_NO_LENGTH = "NeMo's Lhotse loader has no length"
_DISTRIBUTED_STRATEGIES = ("ddp", "fsdp", "deepspeed")


def find_model_refusals(model: Mapping[str, Any], prefix: str) -> Iterator[str]:
    """Say what a model refuses of its loaders. `prefix` leads from the root to its keys."""
    for key in ("train_ds", *HELD_OUT_KEYS):
        section = get_subsection(model, key)
        if section and _is_multitask(model) and not section.get("use_lhotse"):
            yield f"A multitask model needs the Lhotse loader. Add ++{prefix}{key}.use_lhotse=true"
    bins = get_subsection(model, "preprocessor").get("features")
    width = get_subsection(model, "encoder").get("feat_in")
    if bins and width and bins != width and _passes_bins_unchanged(model):
        yield (
            f"The preprocessor gives {bins} bins, and the encoder takes {width}. "
            f"Set {prefix}encoder.feat_in={bins}"
        )


def find_trainer_refusals(
    model: Mapping[str, Any], trainer: Mapping[str, Any], tarred: Collection[str], ranks: int | None
) -> Iterator[str]:
    """Say where the trainer needs the length that a Lhotse loader does not have.

    `tarred` has the keys of the sections whose data is tarred. `ranks` is None if it is left open.
    """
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


def _check_length_of_training(
    model: Mapping[str, Any], trainer: Mapping[str, Any], is_iterable: bool
) -> Iterator[str]:
    schedule = get_subsection(get_subsection(model, "optim"), "sched")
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
    if _is_fraction(trainer.get("val_check_interval")) and _validates(model, trainer):
        yield f"{_NO_LENGTH}, so trainer.val_check_interval must be 1.0 or a number of batches."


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
