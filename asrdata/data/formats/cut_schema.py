"""The parts of a Lhotse cut that we rely on."""

from typing import Annotated, Any, Literal, TypedDict

import msgspec

from asrdata.data.utterance import Row
from asrdata.errors import RowError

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


class _BriefSupervision(TypedDict, total=False):
    start: Any
    duration: Any
    text: Any


class _BriefFields(TypedDict, total=False):
    id: Any
    start: Any
    duration: Any
    supervisions: list[_BriefSupervision]
    tracks: Any
    audio_filepath: None  # A row that has one is NeMo's, whatever its type.
    custom: Any


class _BriefCut(_BriefFields):
    type: Literal["MonoCut", "MultiCut", "MixedCut", "PaddingCut"]


# Only what lengths need of a cut, which takes half the time. It refuses any other row.
decode_brief_cut = msgspec.json.Decoder(_BriefCut).decode


def check_cut(cut: Row) -> None:
    try:
        msgspec.convert(cut, _Cut)
    except msgspec.ValidationError as error:
        raise RowError("bad_value", f"the cut is malformed: {error}") from error
