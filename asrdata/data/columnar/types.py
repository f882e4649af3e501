"""What a column holds, told from its Arrow type."""

from typing import Any

import pyarrow as pa

ArrowType = Any  # pyarrow has no type annotations.


def is_bytes(kind: ArrowType) -> bool:
    return str(kind) in ("binary", "large_binary", "binary_view")


def is_audio_struct(kind: ArrowType) -> bool:
    """Tell whether a type is that of Hugging Face's `Audio`: a struct with the field `bytes`."""
    has_field = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return has_field and (is_bytes(kind["bytes"].type) or pa.types.is_null(kind["bytes"].type))


def has_path(kind: ArrowType) -> bool:
    return bool(pa.types.is_struct(kind) and kind.get_field_index("path") >= 0)


def can_embed_audio(kind: ArrowType) -> bool:
    return is_bytes(kind) or is_audio_struct(kind)


def is_bulky(kind: ArrowType, *, is_in_list: bool = False) -> bool:
    """Tell whether a type has bytes or lists of floats in it, as samples and features have."""
    if is_bytes(kind) or pa.types.is_fixed_size_binary(kind):
        return True
    if isinstance(kind, pa.BaseExtensionType):
        return is_bulky(kind.storage_type, is_in_list=is_in_list)
    if pa.types.is_dictionary(kind):
        return is_bulky(kind.value_type, is_in_list=is_in_list)
    if pa.types.is_floating(kind):
        return is_in_list
    # The floats in a list of structs are rather the times of words.
    is_list = pa.types.is_nested(kind) and not pa.types.is_struct(kind)
    parts = (kind.field(index).type for index in range(kind.num_fields))
    return any(is_bulky(part, is_in_list=is_list) for part in parts)


def select_bytes(column: Any) -> Any:
    """Select the encoded audio of an array whose type can embed it."""
    if not pa.types.is_struct(column.type):
        return column
    return column.flatten()[column.type.get_field_index("bytes")]
