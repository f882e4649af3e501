"""What `prepare` needs to know of a corpus: how to scan it, and what to download."""

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from asrdata.config.fields import check_choice
from asrdata.corpora.archives import Archive
from asrdata.corpora.parts import Part
from asrdata.corpora.registry import RECIPE_MODULES


@dataclass(frozen=True, kw_only=True)
class ScanRequest:
    """Where a corpus lies, and what the user asked for."""

    corpus: Path  # A scan never changes it.
    parts: Sequence[str]  # Empty means all. A scan may skip the others, to save time.
    keep_case: bool
    transcripts: Path | None  # a table of them
    columns: Mapping[str, str]  # of the tables, as `parse_columns` gives them
    output: Path  # It exists, and has room for temporary files.
    scratch: Path  # a folder for whatever a scan has to unpack


@dataclass(frozen=True)
class Download:
    """The archives that hold the wanted parts."""

    archives: Sequence[Archive]
    parts: Sequence[str]  # the parts to prepare from them; empty means all


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Each corpus's module has one of these, named `RECIPE`."""

    scan: Callable[[ScanRequest], Iterable[Part]]
    # It takes the names of the wanted parts. None means that there is nothing to download.
    choose_download: Callable[[Sequence[str]], Download] | None = None
    takes_transcripts: bool = False


def load_recipe(name: str) -> Recipe:
    check_choice("recipe", name, RECIPE_MODULES)
    recipe: Recipe = importlib.import_module(RECIPE_MODULES[name]).RECIPE
    return recipe
