"""What the quick paths agree on about an ordinary NeMo row, as types for msgspec to validate.

Each quick path adds the fields that matter to its own job, and leaves to the careful reader any
row that does not fit.
"""

import functools
from typing import Annotated, TypeVar, cast

import msgspec
from msgspec import Meta, Struct

from asrdata.data.row_fields import MAX_SECONDS, MIN_DURATION

Time = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Duration = Annotated[float, Meta(ge=MIN_DURATION, le=MAX_SECONDS)]
Absent = Annotated[int, Meta(gt=0, lt=0)]  # No value fits, so the key must not be there.


class RequiredFields(Struct, gc=False):
    """The fields that every ordinary row has, with values that need no conversion."""

    audio_filepath: Annotated[str, Meta(min_length=1)]
    duration: Duration
    text: str


REQUIRED_KEYS = frozenset(RequiredFields.__struct_fields__)

RowStruct = TypeVar("RowStruct", bound=Struct)


def rename_text_field(row_type: type[RowStruct], text_field: str) -> type[RowStruct]:
    """Make the type of the same rows with their text under the key `text_field`."""
    return cast("type[RowStruct]", _define_renamed_type(row_type, text_field))


@functools.cache
def _define_renamed_type(row_type: type[Struct], text_field: str) -> type[Struct]:
    text = ("text", str, msgspec.field(name=text_field))
    return msgspec.defstruct(row_type.__name__, [text], bases=(row_type,))
