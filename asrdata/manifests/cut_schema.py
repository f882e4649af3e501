"""The parts of a Lhotse cut that we rely on when we follow it to its audio."""

from typing import Annotated, Any

import msgspec

from asrdata.errors import RowError
from asrdata.manifests.utterance import Row

_Positive = Annotated[float, msgspec.Meta(gt=0)]


class _AudioSource(msgspec.Struct):
    type: str
    channels: list[int]
    source: Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]


class _Recording(msgspec.Struct):
    id: str
    sources: Annotated[list[_AudioSource], msgspec.Meta(min_length=1)]
    sampling_rate: _Positive
    num_samples: int
    duration: _Positive


class _Supervision(msgspec.Struct):
    id: str
    recording_id: str
    start: float
    duration: float
    custom: dict[str, Any] | None = None


class _Track(msgspec.Struct):
    cut: "_Cut"


class _Cut(msgspec.Struct):
    channel: int | Annotated[list[int], msgspec.Meta(min_length=1)] = 0
    recording: _Recording | None = None
    supervisions: list[_Supervision] = []
    tracks: list[_Track] = []
    custom: dict[str, Any] | None = None


def check_cut(cut: Row) -> None:
    try:
        msgspec.convert(cut, _Cut)
    except msgspec.ValidationError as error:
        raise RowError("bad_value", f"the cut is malformed: {error}") from error
