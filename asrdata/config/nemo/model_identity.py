"""What tells one config's model from another's, as far as its memory may depend on it."""

from collections.abc import Iterator, Mapping
from typing import Any

from asrdata.config.nemo.references import get_subsection, to_plain_values
from asrdata.config.nemo.training_config import NemoConfig
from asrdata.errors import UsageError, redact_urls

# Of the optimizer only the name counts, and of the tokenizer only the size of its vocabulary.
_OTHER_SECTIONS = ("train_ds", "validation_ds", "test_ds", "optim", "tokenizer")


def identify_model(config: NemoConfig, vocabulary: int) -> dict[str, str]:
    """Give the model's settings as text, by their dotted keys."""
    model = config.model
    identity = dict(_flatten(model, [key for key in model if key not in _OTHER_SECTIONS]))
    optimizer = get_subsection(model, "optim")
    identity |= _flatten(optimizer, [k for k in ("name", "_target_") if k in optimizer], "optim.")
    if "tokenizer" in model:
        identity["vocabulary"] = str(vocabulary)
    if config.absent_model:
        key, _, name = config.absent_model.partition("=")
        identity[key] = redact_urls(name)
    return identity


def _flatten(
    section: Mapping[str, Any], keys: list[str], prefix: str = ""
) -> Iterator[tuple[str, str]]:
    for key in keys:
        try:
            value = to_plain_values(section.get(key))
        except UsageError:  # Only the job can resolve it, so `oom` has built no model from it.
            value = "???"
        if isinstance(value, Mapping):
            yield from _flatten(value, list(value), f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", redact_urls(str(value))
