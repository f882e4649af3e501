"""Plain rows held against their audio, a block at a time: the quick form of `clips.py`.

It takes the rows whose audio is one intact, mono, local file that needs no resampling. The caller
gives all others to `inspect_audio`, which names what is wrong with them.
"""

import itertools
from dataclasses import dataclass

from asrdata.audio.header_batches import read_intact_headers
from asrdata.audio.headers import AudioInfo
from asrdata.audio.location import AudioFile
from asrdata.data.clips import ROUNDING_SECONDS, ReadInfo, fit_rounded_duration
from asrdata.data.paths import resolve_path
from asrdata.data.plain_rows import PlainRows
from asrdata.data.row_fields import RATE_KEYS, get_stated_rate
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE
from asrdata.errors import RowError

# A path with such an end is no offset into an archive, and Lhotse opens it as a plain file.
_EXTENSIONS = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".WAV", ".FLAC", ".MP3")


@dataclass(frozen=True)
class PlainClips:
    """Plain rows, with what is known of their files."""

    rows: PlainRows
    paths: list[str]  # absolute
    sample_rates: list[int]
    file_seconds: list[float]
    durations: list[float]  # as stated, or what the audio has if that is less
    are_measured: bool  # False if the rows were trusted, and no file was opened


def trust_plain_rows(rows: PlainRows) -> PlainClips | None:
    """Describe the files as the rows do. Returns None unless all rows are simple enough."""
    paths = _resolve_plain_paths(rows)
    if paths is None:
        return None
    wanted_rate = rows.source.options.sample_rate
    default_rate = wanted_rate or ASSUMED_SAMPLE_RATE
    rates = [default_rate] * len(rows)
    if not rows.keys.isdisjoint(RATE_KEYS):
        rates = [get_stated_rate(row) or default_rate for row in rows.list_rows()]
        if wanted_rate and set(rates) != {wanted_rate}:
            return None
    file_seconds = rows.durations
    if "offset" in rows.keys:
        # The file may go on. Lhotse reads it all if a cut is as long as its recording.
        file_seconds = [
            seconds if offset is None else seconds + (offset + ROUNDING_SECONDS)
            for offset, seconds in zip(rows.offsets, rows.durations, strict=True)
        ]
    return PlainClips(rows, paths, rates, file_seconds, rows.durations, are_measured=False)


def inspect_plain_rows(
    rows: PlainRows, read_header: ReadInfo
) -> tuple[PlainClips, list[bool]] | None:
    """Read the headers. Returns the rows that fit theirs without a caveat, and a flag for each row.

    It returns None if the paths or the options are not simple enough.
    """
    paths = _resolve_plain_paths(rows)
    if paths is None:
        return None
    wanted_rate = rows.source.options.sample_rate
    intact = read_intact_headers(paths)
    fits, rates, file_seconds, durations = [], [], [], []
    for path, offset, stated in zip(paths, rows.offsets, rows.durations, strict=True):
        info = intact.get(path) or _read_sound_header(path, read_header)
        duration = None
        if info and info.channels == 1 and wanted_rate in (None, info.sample_rate):
            duration = fit_rounded_duration(offset or 0.0, stated, info)
        fits.append(bool(duration))
        if info and duration:
            rates.append(info.sample_rate)
            file_seconds.append(info.seconds)
            durations.append(duration)
    if not all(fits):
        rows, paths = rows.select(fits), list(itertools.compress(paths, fits))
    return PlainClips(rows, paths, rates, file_seconds, durations, are_measured=True), fits


def _read_sound_header(path: str, read_header: ReadInfo) -> AudioInfo | None:
    """Read a header. It is None if anything may have to be said about the file."""
    try:
        info = read_header(AudioFile(path))
    except RowError:
        return None
    return None if info.shortfall or info.probed_peak else info


def _resolve_plain_paths(rows: PlainRows) -> list[str] | None:
    """Make the paths absolute. Returns None if any might name more than a plain, local file."""
    paths, options = rows.paths, rows.source.options
    if options.channel is not None:
        return None
    joined = _join_paths(paths)
    if options.remap or joined.count("\0/") < len(paths) or "/." in joined or "\\" in joined:
        try:
            paths = [resolve_path(path, rows.source) for path in paths]
        except RowError:
            return None
        joined = _join_paths(paths)
    are_local = joined.count("\0/") == len(paths) and ".tar/" not in joined
    have_known_ends = all(map(str.endswith, paths, itertools.repeat(_EXTENSIONS)))
    return paths if are_local and have_known_ends else None


def _join_paths(paths: list[str]) -> str:
    """Put a zero, which no path holds, before each path, so that all are searched at once."""
    return "\0" + "\0".join(paths)
