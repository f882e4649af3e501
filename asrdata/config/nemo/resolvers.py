"""The resolvers that NeMo's scripts have, such as `${multiply:2,3}`, by their names.

They are not registered with OmegaConf. Its registry belongs to the whole process, and importing
NeMo fails if one of NeMo's names is already in it.
"""

import os
import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any

from asrdata.limits import check_limit


def _read_variable(*arguments: Any) -> str | None:
    from omegaconf.resolvers import oc

    value: str | None = oc.env(*arguments)
    return value


def _multiply(left: Any, right: Any) -> float:
    if not isinstance(left, int | float) or not isinstance(right, int | float):
        # NeMo would repeat the text, so that "8" times 2 is "88".
        raise TypeError("multiply takes numbers, and oc.decode makes one of a text")
    check_limit("a product in a config", left * right)
    return left * right


def _read_hydra_setting(key: str) -> str:
    if key != "runtime.cwd":
        raise LookupError(f"only the training job knows Hydra's {key}")
    return os.getcwd()


def _describe_python(level: str = "minor") -> str:
    parts = ("major", "minor", "micro").index(level) + 1
    return ".".join(map(str, sys.version_info[:parts]))


RESOLVERS: dict[str, Callable[..., Any]] = {
    # OmegaConf's
    "oc.env": _read_variable,
    "oc.create": lambda container: container,
    # Hydra's
    "hydra": _read_hydra_setting,
    "now": lambda pattern: datetime.now().strftime(pattern),
    "python_version": _describe_python,
    # NeMo's
    "multiply": _multiply,
    "sum": lambda left, right: left + right,
}
