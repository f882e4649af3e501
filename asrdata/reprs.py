"""Short `repr`s for values that hold arrays or long lists."""

import dataclasses
from collections.abc import Sized
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

MAX_REPR_CHARACTERS = 400
_MAX_VALUE_CHARACTERS = 40


class ShortRepr:
    """A base for dataclasses with `repr=False`. Large fields are shown by their size alone."""

    __slots__ = ()

    def __repr__(self) -> str:
        assert dataclasses.is_dataclass(self)
        names = [field.name for field in dataclasses.fields(self) if field.repr]
        return _describe_fields(self, names)


def describe_settings(settings: "DataclassInstance") -> str:
    """Write `Class(name=value, ...)` for the fields that differ from their defaults."""
    fields = dataclasses.fields(settings)
    changed = [field.name for field in fields if getattr(settings, field.name) != field.default]
    return _describe_fields(settings, changed)


def _describe_fields(value: object, names: list[str]) -> str:
    """Write `Class(name=value, ...)`, with as many of the fields as fit."""
    fields: list[str] = []
    for name in names:
        field = f"{name}={_abbreviate(getattr(value, name))}"
        if len(", ".join([*fields, field])) > MAX_REPR_CHARACTERS:
            fields.append("...")
            break
        fields.append(field)
    return f"{type(value).__name__}({', '.join(fields)})"


def shorten(text: str, characters: int) -> str:
    """Cut a text down to a number of characters, and mark the cut."""
    return text if len(text) <= characters else text[: characters - 3] + "..."


def _abbreviate(value: object) -> str:
    kind = type(value).__name__
    if shape := tuple(getattr(value, "shape", ())):
        return f"<{kind} {shape}>"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str):
        return repr(shorten(value, _MAX_VALUE_CHARACTERS))
    # A long collection is not even written out, since it may have millions of items.
    is_long = isinstance(value, Sized) and len(value) > _MAX_VALUE_CHARACTERS
    if not is_long and len(text := repr(value)) <= _MAX_VALUE_CHARACTERS:
        return text
    return f"<{kind} of {len(value):,}>" if isinstance(value, Sized) else f"<{kind}>"
