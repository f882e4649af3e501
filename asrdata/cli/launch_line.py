"""A NeMo script's launch line among a command's arguments."""

import os
import re
from collections.abc import Sequence

import click

from asrdata.errors import UsageError
from asrdata.runtime import storage
from asrdata.runtime.remote.urls import hide_credentials

# Hydra's forms are key=value, +key=value, ++key=value, ~key and ~key=value.
_OVERRIDE = re.compile(r"\+{0,2}[\w$][\w$./@-]*=|~[\w$][\w$./@-]*(=|$)")


def split_arguments(arguments: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    """Tell the sources from the overrides. An argument that names an existing file is a source."""
    overrides = [text for text in arguments if _OVERRIDE.match(text) and not _names_file(text)]
    return tuple(text for text in arguments if text not in overrides), overrides


def find_config(config: str | None, folder: str | None, name: str | None) -> str | None:
    """Find the file that `--config` names, or Hydra's `--config-path` and `--config-name`."""
    if folder is None and name is None:
        return config
    if config is not None:
        raise click.UsageError("Give either --config, or --config-path with --config-name.")
    if name is None:
        raise click.UsageError("--config-path needs --config-name beside it.")
    file_name = name if name.endswith((".yaml", ".yml")) else f"{name}.yaml"
    path = os.path.join(hide_credentials(folder or ""), file_name)
    if not (storage.is_url(path) or storage.exists(path)):
        raise UsageError(
            f"There is no {path}. A relative --config-path starts at the working folder here, "
            "and at the script's folder in Hydra."
        )
    return path


def _names_file(text: str) -> bool:
    """Whether the text is a path, or a pattern for one, such as `lang=en/train_{0..3}.json`."""
    from asrdata.data.patterns import expand

    try:
        return storage.exists(text) or storage.exists(next(expand(text), ""))
    except UsageError:
        return False
