"""Building frozen settings from values that people typed."""

import dataclasses
import math
import numbers
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from asrdata.errors import UsageError, unknown_name
from asrdata.limits import check_setting

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_OF_SAMPLERS = ("batch_duration", "batch_size", "num_buckets", "world_size", "epochs", "seed")

Settings = TypeVar("Settings", bound="DataclassInstance")


def build(kind: type[Settings], values: Mapping[str, Any], what: str) -> Settings:
    """Make settings of a class from a mapping, with a suggestion for a misspelt name."""
    known = [field.name for field in dataclasses.fields(kind)]
    for name in values:
        if name not in known and name in _OF_SAMPLERS:
            raise UsageError(
                f"{name} is a sampler's setting. Pass it as sampler={{{name!r}: ...}}."
            )
        if name not in known:
            raise unknown_name(what, name, known)
    return kind(**values)


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and value == value


def check_number(
    name: str, value: Any, *, whole: bool = False, minimum: float | None = None
) -> None:
    """Require a finite number within its limit: above zero, or at least `minimum` if given.

    `name` is the setting's name in `asrdata.limits`, or a phrase that ends in it.
    """
    is_finite = is_number(value) and abs(value) != math.inf
    if is_finite:
        check_setting(name, value)
    fits = is_finite and (value > 0 if minimum is None else value >= minimum)
    if not fits or (whole and not isinstance(value, numbers.Integral)):
        noun = "a whole number" if whole else "a number"
        if minimum is None:
            noun += " above 0"
        elif minimum > -math.inf:
            noun += f" of at least {minimum:g}"
        raise UsageError(f"{name} must be {noun}, not {value!r}.")


def check_numbers(
    settings: object, *names: str, whole: bool = False, minimum: float | None = None
) -> None:
    """Apply `check_number` to fields. None passes where it is the field's default."""
    for name in names:
        value = getattr(settings, name)
        if value is not None or getattr(type(settings), name) is not None:
            check_number(name, value, whole=whole, minimum=minimum)


def check_flags(settings: object, *names: str) -> None:
    for name in names:
        if not isinstance(value := getattr(settings, name), bool):
            raise UsageError(f"{name} must be true or false, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    if value not in tuple(choices):
        raise unknown_name(name, value, [choice for choice in choices if choice])
