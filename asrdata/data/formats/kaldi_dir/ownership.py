"""Telling the Kaldi tables that we wrote from a user's.

A data directory has no place for a signature, so a table counts as ours if it is just what
`convert --to kaldi` would have written beside the others.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise, zip_longest
from pathlib import Path

from asrdata.runtime import storage
from asrdata.runtime.outputs.ownership import was_edited
from asrdata.runtime.storage import read_start

FEATURE_TABLES = ("feats.scp", "utt2num_frames", "frame_shift")

_WORD = rb"\S+"
_SECONDS = rb"\d+(\.\d{0,6}[1-9])?"
_VALUES = {
    "utt2spk": b" " + _WORD,
    "utt2dur": b" " + _SECONDS,
    "utt2lang": b" " + _WORD,
    "utt2num_frames": rb" \d+",
    "text": rb"( \S+)*",
    "feats.scp": rb" .+",
    "segments": b" %b %b %b" % (_WORD, _SECONDS, _SECONDS),
    "wav.scp": rb" (/.*|.* \|)",
    "reco2dur": b" " + _SECONDS,
    "spk2gender": rb" [mf]",
}


def list_our_tables(folder: Path) -> set[str]:
    """Return the names of the tables, and of the audio archive, that we wrote in a folder."""
    if not _has_our_core_tables(folder):
        return set()
    names = {"utt2spk", "spk2utt", "utt2dur"}
    by_utterance = ("text", "utt2lang", "utt2num_frames", "feats.scp")
    names.update(name for name in by_utterance if _has_keys_of(folder, name, "utt2spk"))
    if _has_keys_of(folder, "spk2gender", "spk2utt"):
        names.add("spk2gender")
    if _has_keys_of(folder, "segments", "utt2spk") and _has_keys_of(folder, "reco2dur", "wav.scp"):
        names.update(("segments", "reco2dur"))
    if _has_keys_of(folder, "wav.scp", "reco2dur" if "reco2dur" in names else "utt2spk"):
        names.add("wav.scp")
    if "feats.scp" in names and storage.is_file(folder / "frame_shift"):
        names.add("frame_shift")
    if re.match(rb"\S+ RIFF", read_start(folder / "wav.ark")):
        names.add("wav.ark")
    ours = {name for name in names if not was_edited(folder / name, folder / "utt2spk")}
    # Plain paths are rewritten when a corpus is moved, and such an edit is not worth keeping.
    if "wav.scp" in names and not any(x.endswith(b"|\n") for x in _read_lines(folder / "wav.scp")):
        ours.add("wav.scp")
    if storage.is_file(folder / "features.json"):  # `asrdata features` has added these since.
        ours.update(names.intersection(FEATURE_TABLES))
    return ours


def _has_our_core_tables(folder: Path) -> bool:
    """Tell whether the three tables that we always write are there, sorted, and agree."""
    if storage.exists(folder / ".backup"):  # Kaldi's scripts have rewritten the tables.
        return False
    if not all(storage.is_file(folder / name) for name in ("utt2spk", "spk2utt", "utt2dur")):
        return False
    return (
        _has_keys_of(folder, "utt2spk", "utt2dur")
        and _has_keys_of(folder, "utt2dur", "utt2spk")
        and all(a < b for a, b in pairwise(_read_keys(folder / "utt2spk")))
        and _are_equal(_read_lines(folder / "spk2utt"), _invert_utt2spk(folder / "utt2spk"))
    )


def _has_keys_of(folder: Path, name: str, other: str) -> bool:
    """Tell whether a table has our form on every line, and the same keys as another."""
    if not (storage.is_file(folder / name) and storage.is_file(folder / other)):
        return False
    form = re.compile(b"(%b)%b\n" % (_WORD, _VALUES[name]))
    matches = map(form.fullmatch, _read_lines(folder / name))
    keys = (match[1] if match else b"" for match in matches)
    return _are_equal(keys, _read_keys(folder / other))


def _invert_utt2spk(path: Path) -> Iterator[bytes]:
    pairs = (line.split() for line in _read_lines(path))
    for speaker, group in groupby(pairs, lambda pair: pair[1]):
        yield b" ".join([speaker, *(key for key, _ in group)]) + b"\n"


def _read_keys(path: Path) -> Iterator[bytes]:
    return (line.partition(b" ")[0] for line in _read_lines(path))


def _read_lines(path: Path) -> Iterator[bytes]:
    with storage.open_file(path) as file:
        yield from file


def _are_equal(ours: Iterable[bytes], theirs: Iterable[bytes]) -> bool:
    return all(a == b for a, b in zip_longest(ours, theirs))
