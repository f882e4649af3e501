"""The cuts of plain clips, built a column at a time: the quick form of `cuts._build_cut`.

The structs have the fields of Lhotse's JSON in the order in which that function writes them.
"""

from itertools import repeat

import msgspec
from msgspec import UNSET, UnsetType

from asrdata.audio.samples import list_sample_counts
from asrdata.data.clips import ROUNDING_SECONDS
from asrdata.data.cut_fields import AS_WRITTEN
from asrdata.data.formats.cut_parts import collect_custom_fields, describe_voice, name_recording
from asrdata.data.plain_clips import PlainClips
from asrdata.data.utterance import Row

_MONO = (0,)


class _AudioSource(msgspec.Struct, gc=False):
    type: str
    channels: tuple[int]
    source: str


class _Recording(msgspec.Struct, gc=False):
    id: str
    sources: tuple[_AudioSource]
    sampling_rate: int
    num_samples: int
    duration: float
    channel_ids: tuple[int] = _MONO


class _Supervision(msgspec.Struct, gc=False):
    id: str
    recording_id: str
    start: float
    duration: float
    channel: int
    text: str
    language: str | UnsetType = UNSET
    speaker: str | UnsetType = UNSET
    gender: str | UnsetType = UNSET


class _Cut(msgspec.Struct, gc=False):
    id: str
    start: float
    duration: float
    channel: int
    supervisions: tuple[_Supervision]
    recording: _Recording
    type: str = "MonoCut"
    custom: Row | UnsetType = UNSET


def make_plain_cuts(clips: PlainClips) -> list[_Cut]:
    """Make a cut of each clip, ready to be encoded as JSON."""
    rows, durations = clips.rows, clips.durations
    recording_ids = _name_recordings(clips)
    starts = [offset or 0.0 for offset in rows.offsets]
    samples = list_sample_counts(clips.file_seconds, clips.sample_rates)
    # `map` calls a struct's constructor without any Python code, and `zip` makes a list of one.
    sources = map(_AudioSource, repeat("file"), repeat(_MONO), clips.paths)
    recordings = map(
        _Recording, recording_ids, zip(sources), clips.sample_rates, samples, clips.file_seconds
    )
    supervisions = map(
        _Supervision, rows.ids, recording_ids, repeat(0.0), durations, repeat(0), rows.texts
    )
    cuts = list(map(_Cut, rows.ids, starts, durations, repeat(0), zip(supervisions), recordings))
    if not rows.are_bare:
        _add_other_fields(cuts, rows.list_rows(), rows.source.options.lang_field)
    if clips.paths != rows.paths or not durations == rows.durations == clips.file_seconds:
        _add_values_as_written(cuts, clips)
    return cuts


def _name_recordings(clips: PlainClips) -> list[str]:
    """Name each recording after its row. Segments of a measured file share one recording."""
    rows = clips.rows
    if not clips.are_measured or "offset" not in rows.keys:
        return rows.ids
    shared = {path: name_recording([path]) for path in set(clips.paths)}
    return [
        name if offset is None else shared[path]
        for name, path, offset in zip(rows.ids, clips.paths, rows.offsets, strict=True)
    ]


def _add_other_fields(cuts: list[_Cut], rows: list[Row], lang_field: str) -> None:
    for cut, row in zip(cuts, rows, strict=True):
        if custom := collect_custom_fields(row):
            cut.custom = custom
            for key, value in describe_voice(row, lang_field).items():
                setattr(cut.supervisions[0], key, value)


def _add_values_as_written(cuts: list[_Cut], clips: PlainClips) -> None:
    """Keep a row's own path and duration where the cut's would not lead back to them."""
    rows = clips.rows
    for cut, path, written_path, offset, stated in zip(
        cuts, clips.paths, rows.paths, rows.offsets, rows.durations, strict=True
    ):
        as_written: Row = {} if path == written_path else {"audio_filepath": written_path}
        stops_early = offset is None and cut.recording.duration - cut.duration > ROUNDING_SECONDS
        if cut.duration != stated or stops_early:
            as_written["duration"] = stated
        if as_written:
            cut.custom = {**(cut.custom or {}), AS_WRITTEN: as_written}
