"""What is collected on the way through a config."""

import os
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from asrdata.api.inputs import Inputs
from asrdata.config.nemo.sections import uses_lhotse
from asrdata.data.ledger import Problem
from asrdata.diagnostics.check.nemo_rules import Loader
from asrdata.diagnostics.check.plan import Gap
from asrdata.errors import Notice


class Draft:
    """The inputs of a check, with the problems of their config and what cannot be checked."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        config = self.config = inputs.config
        self.config_name = config.root.origin
        self.folder = os.path.dirname(config.path or "")
        self.prefix = "model." if "model" in config.root else ""  # of the model's overrides
        # NeMo writes these keys into the config of a model that it saves. The data and the loaders
        # in such a file are those of a run that is over.
        is_saved = config.path is not None and (
            config.archive == config.path
            or not config.root.keys().isdisjoint(("nemo_version", "target"))
        )
        self.is_launch = bool(config.train_ds) and not is_saved
        self.problems: list[Problem] = []
        self.gaps: list[Gap] = []
        self.warnings: list[Notice] = []
        self.refused_keys: list[str] = []  # those `???` that are among the problems

    def leave_out(self, subject: str, reason: str, *, is_essential: bool = False) -> None:
        self.gaps.append(Gap(subject, reason, is_essential))

    def refuse(self, messages: Iterable[str]) -> None:
        self.problems += (
            Problem("nemo_refuses", self.config_name, None, each) for each in messages
        )

    def refuse_open_values(self, keys: list[str]) -> None:
        """Refuse a launch line that leaves `???` in keys that NeMo is sure to read."""
        # With sources of its own, the command is not the launch line, which may yet give them.
        if keys and not self.inputs.replaces_config_data:
            self.refused_keys += keys
            self.refuse([f"A value is left open (???). Add {write_overrides(keys)}"])


def read_loader(section: Mapping[str, Any]) -> Loader:
    if not uses_lhotse(section):
        return Loader("classic")
    return Loader("lhotse", bool(section.get("skip_missing_manifest_entries")))


def write_overrides(keys: Iterable[str]) -> str:
    return " ".join(shlex.quote(f"{key}=...") for key in keys)
