"""The fields that Lhotse writes for an ordinary cut: one span of a recording or of its features."""

from collections.abc import Iterator
from typing import Any

import msgspec

from asrdata.data.cut_fields import escape_value
from asrdata.data.utterance import Row
from asrdata.errors import RowError

Channels = int | list[int]

# The transforms whose effect on a recording's length and rate we know, with their arguments.
_KNOWN_TRANSFORMS = {
    "Speed": {"factor"},
    "Tempo": {"factor"},
    "Volume": {"factor"},
    "Resample": {"source_sampling_rate", "target_sampling_rate"},
}


class AudioSource(msgspec.Struct):
    type: str
    channels: list[int]
    source: str
    video: Any = None


class Transform(msgspec.Struct):
    name: str
    kwargs: dict[str, Any]

    @property
    def is_known(self) -> bool:
        values = self.kwargs.values()
        has_numbers = all(isinstance(value, int | float) and value > 0 for value in values)
        return has_numbers and _KNOWN_TRANSFORMS.get(self.name) == self.kwargs.keys()


class Recording(msgspec.Struct):
    id: str
    sources: list[AudioSource]
    sampling_rate: int | float
    num_samples: int
    duration: float
    channel_ids: list[int] | None = None
    transforms: list[Transform] | None = None

    @property
    def has_known_transforms(self) -> bool:
        return all(transform.is_known for transform in self.transforms or ())

    def list_arguments(self, argument: str, *names: str) -> list[float]:
        """List one argument of each transform that has one of these names."""
        return [each.kwargs[argument] for each in self.transforms or () if each.name in names]

    def list_channels(self) -> list[int]:
        return [channel for source in self.sources for channel in source.channels]


class Features(msgspec.Struct):
    type: str
    num_frames: int
    num_features: int
    frame_shift: float
    sampling_rate: int
    start: float
    duration: float
    storage_type: str
    storage_key: Any
    storage_path: str | None = None
    recording_id: str | None = None
    channels: Channels | None = None


class AlignmentItem(msgspec.Struct, array_like=True):
    symbol: Any
    start: float
    duration: float


class Supervision(msgspec.Struct):
    id: str
    recording_id: str
    start: float
    duration: float
    channel: Channels = 0
    text: str | None = None
    language: Any = None
    speaker: Any = None
    gender: Any = None
    custom: dict[str, Any] | None = None
    alignment: dict[str, list[AlignmentItem | dict[str, Any]]] | None = None


class PlainCut(msgspec.Struct):
    """A MonoCut or a MultiCut."""

    id: str
    start: float
    duration: float
    channel: Channels
    supervisions: list[Supervision] = []
    features: Features | None = None
    recording: Recording | None = None
    custom: dict[str, Any] | None = None
    type: str | None = None  # In a mix, the track has it instead.


_KEYS: dict[type[msgspec.Struct], frozenset[str]] = {
    schema: frozenset(schema.__struct_fields__)
    for schema in (PlainCut, Supervision, Features, Recording, AudioSource)
}


def read_plain_cut(cut: Row) -> PlainCut:
    """Read a cut's JSON. A field that is missing or has the wrong type raises a `RowError`."""
    try:
        return msgspec.convert(cut, PlainCut)
    except msgspec.ValidationError as error:
        raise RowError("bad_value", f"the cut is malformed: {error}") from error


def is_ordinary(cut: Row, fields: PlainCut) -> bool:
    """Tell whether a plain cut holds nothing that only Lhotse itself can judge."""
    for part, schema in _list_parts(cut):
        if None in part.values() or not part.keys() <= _KEYS[schema]:
            return False
        # Lhotse makes arrays, images and recordings of some custom fields.
        custom = part.get("custom")
        if custom and any(escape_value(value) is not value for value in custom.values()):
            return False
    if any(supervision.alignment for supervision in fields.supervisions):
        return False
    recording = fields.recording
    if recording is None:
        return True
    return recording.has_known_transforms and not any(each.video for each in recording.sources)


def _list_parts(cut: Row) -> Iterator[tuple[Row, type[msgspec.Struct]]]:
    yield cut, PlainCut
    for supervision in cut.get("supervisions", ()):
        yield supervision, Supervision
    if "features" in cut:
        yield cut["features"], Features
    if "recording" in cut:
        yield cut["recording"], Recording
        for source in cut["recording"]["sources"]:
            yield source, AudioSource
