"""Changes to a NeMo config, written as YAML and as the overrides of a launch line."""

import math
import re
from collections.abc import Mapping
from typing import Any

import yaml

Changes = Mapping[str, Any]  # by dotted key, such as "trainer.max_steps"

_BARE_WORD = re.compile(r"(?!(?:true|false|null|inf|nan)$)[a-z][a-z_]*")
_SPECIAL_IN_KEY = re.compile(r"[\\()\[\]{}:=, \t]")  # Hydra has no quotes for the keys of a dict.


class _Dumper(yaml.SafeDumper):
    """Writes a tuple on one line, and never an anchor."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(
    tuple, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True)
)


def format_yaml(changes: Changes) -> str:
    """Write changes as nested YAML."""
    document: dict[str, Any] = {}
    for key, value in changes.items():
        *parents, name = key.split(".")
        section = document
        for parent in parents:
            section = section.setdefault(parent, {})
        section[name] = _escape_references(value)
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=math.inf, allow_unicode=True)


def format_overrides(changes: Changes) -> tuple[str, ...]:
    """Write changes as Hydra's overrides. `++` sets a key whether or not the config has it."""
    return tuple(
        f"++{key}={_format_value(_escape_references(value))}" for key, value in changes.items()
    )


def _format_value(value: Any) -> str:
    from hydra.core.override_parser.types import Quote, QuotedString

    if isinstance(value, Mapping):
        keys = (_SPECIAL_IN_KEY.sub(r"\\\g<0>", str(key)) for key in value)
        pairs = zip(keys, map(_format_value, value.values()), strict=True)
        return "{" + ",".join(f"{key}:{text}" for key, text in pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_format_value, value)) + "]"
    if isinstance(value, str):
        is_bare = _BARE_WORD.fullmatch(value)
        return value if is_bare else QuotedString(value, Quote.double).with_quotes()
    return "null" if value is None else str(value).lower()


def _escape_references(value: Any) -> Any:
    """Keep OmegaConf from taking a `${` in a path or a tag for a reference."""
    if isinstance(value, Mapping):
        return {key: _escape_references(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_references(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
