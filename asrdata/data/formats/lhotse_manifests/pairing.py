"""Telling which recordings belong to which supervisions."""

import itertools
import os
from collections.abc import Sequence
from typing import NamedTuple

from asrdata.data.formats import load_format
from asrdata.data.formats.interface import Format
from asrdata.data.formats.lhotse_manifests import RecordingManifest, SupervisionManifest
from asrdata.errors import UsageError
from asrdata.runtime import storage


class FileOfRows(NamedTuple):
    """A source's file and format, with the files that it cannot be read without."""

    path: str
    format: Format
    companions: tuple[str, ...] = ()


def pair_manifests(files: Sequence[FileOfRows]) -> list[FileOfRows]:
    """Join supervisions with their recordings, which are then no source of their own.

    Two files belong together if their names differ only in those words. Supervisions without such
    a partner take all recordings without one. Last, a partner that was not named is looked for.
    """
    recordings = [file.path for file in files if isinstance(file.format, RecordingManifest)]
    supervisions = [file.path for file in files if isinstance(file.format, SupervisionManifest)]
    named = {os.path.abspath(path): path for path in recordings}
    partners: dict[str, tuple[str, ...]] = {
        path: (named[partner],)
        for path in supervisions
        if (partner := os.path.abspath(_rename(path, "supervisions", "recordings"))) in named
    }
    spare = tuple(path for path in recordings if (path,) not in partners.values())
    for path in supervisions:
        if path not in partners:
            partners[path] = spare or (_find_recordings(path),)
    used = set(itertools.chain.from_iterable(partners.values()))

    paired = []
    for file in files:
        if file.path in partners:
            paired.append(file._replace(companions=partners[file.path]))
        elif file.path not in recordings:
            paired.append(file)
        elif file.path not in used:
            paired.append(_find_supervisions(file))
    return paired


def _find_recordings(supervisions: str) -> str:
    partner = _rename(supervisions, "supervisions", "recordings")
    if partner == supervisions or not storage.is_file(partner):
        raise UsageError(
            f"{supervisions} holds Lhotse's supervisions, which say nothing of their audio. Name "
            "their manifest of recordings too."
        )
    return partner


def _find_supervisions(recordings: FileOfRows) -> FileOfRows:
    """Give the supervisions beside a manifest of recordings, or else that manifest itself."""
    partner = _rename(recordings.path, "recordings", "supervisions")
    if partner != recordings.path and storage.is_file(partner):
        return FileOfRows(partner, load_format("lhotse-manifests"), (recordings.path,))
    return recordings


def _rename(path: str, old: str, new: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, name.replace(old, new, 1))
