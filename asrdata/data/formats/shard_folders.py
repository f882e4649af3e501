"""The shards in a folder, which must all be of one split."""

import os
import re
from collections.abc import Iterator

from asrdata.data.formats.splits import SPLIT_WORDS
from asrdata.errors import UsageError
from asrdata.runtime import storage

_NUMBERED_SHARD = re.compile(r"(.+)-\d+-of-\d+")  # as Hugging Face names them
_SPLIT = re.compile(rf"(?<![a-z])(?:{'|'.join(SPLIT_WORDS)})(?![a-z])", re.IGNORECASE)
_PARTITION = re.compile(r"(?!split=)[^=]+=.*")  # a folder such as year=2024, as Spark writes them
_SHOWN_PARTS = 8


def list_shards(folder: str, suffix: str) -> list[str]:
    """List the files with a suffix in a folder and below it, in the order of their names.

    Files of several splits or subsets are refused, or test data would end up in training.
    """
    if not storage.is_folder(folder):
        return []
    paths = sorted(_walk_files(folder, suffix))
    first_of_part: dict[tuple[str, ...], str] = {}
    for path in paths:
        first_of_part.setdefault(_name_part(path.removeprefix(folder)), path)
    if len(first_of_part) > 1:
        patterns = [_make_pattern(path, suffix) for path in first_of_part.values()]
        more = ", ..." if len(patterns) > _SHOWN_PARTS else ""
        raise UsageError(
            f"{folder} holds {len(patterns):,} splits or subsets. Name those that you mean: "
            f"{', '.join(patterns[:_SHOWN_PARTS])}{more}"
        )
    return paths


def _walk_files(folder: str, suffix: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"Cannot list {error.filename}: {error.strerror}.") from error

    for parent, folders, names in storage.walk_folder(folder, refuse):
        folders[:] = filter(_is_data, folders)
        for name in filter(_is_data, names):
            if name.lower().endswith(suffix):
                yield os.path.join(parent, name)


def _is_data(name: str) -> bool:
    """Tell data from the bookkeeping of git, macOS and Spark."""
    return not name.startswith((".", "_"))


def _name_part(path: str) -> tuple[str, ...]:
    *folders, name = path.strip("/").split("/")
    split = _cut_after_split(name)
    return *(one for one in folders if not _PARTITION.fullmatch(one)), split.lower()


def _cut_after_split(name: str) -> str:
    """Keep the start of a file's name, up to the end of its split. It is empty without one."""
    if numbered := _NUMBERED_SHARD.match(name):
        return f"{numbered[1]}-"
    word = _SPLIT.search(name)
    return name[: word.end()] if word else ""


def _make_pattern(path: str, suffix: str) -> str:
    folder, name = os.path.split(path)
    start = _cut_after_split(name)
    if start or name[0].isdigit():
        return os.path.join(folder, f"{start}*{suffix}")
    return path
