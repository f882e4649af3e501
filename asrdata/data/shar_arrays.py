"""Lhotse's features and arrays, for those that lie in a tar of Shar.

Lhotse's own would scan the whole tar for each load, and fail on a NumPy file there. These read the
member by its offset, and only once they are loaded. This module imports Lhotse.
"""

from typing import Any

from lhotse import Features
from lhotse.array import Array, TemporalArray

from asrdata.audio.location import open_bytes
from asrdata.data.feature_storage import LILCOM_FILES, NUMPY_FILES
from asrdata.data.paths import locate_audio

_IN_MEMORY = {NUMPY_FILES: "memory_npy", LILCOM_FILES: "memory_lilcom"}


class _TarFeatures(Features):  # type: ignore[misc]
    def load(self, *arguments: Any, **keywords: Any) -> Any:
        return Features(**_read_member(self)).load(*arguments, **keywords)


class _TarArray(Array):  # type: ignore[misc]
    def load(self) -> Any:
        return Array(**_read_member(self)).load()


class _TarTemporalArray(TemporalArray):  # type: ignore[misc]
    def load(self, *arguments: Any, **keywords: Any) -> Any:
        fields = {**vars(self), "array": Array(**_read_member(self.array))}
        return TemporalArray(**fields).load(*arguments, **keywords)


def read_arrays_by_offset(cut: Any) -> None:
    """Make a cut load those of its features and custom arrays that lie in a tar."""
    for track in vars(cut).get("tracks", ()):
        read_arrays_by_offset(track.cut)
    if _is_in_tar(vars(cut).get("features")):
        cut.features = _TarFeatures(**vars(cut.features))
    custom = vars(cut).get("custom") or {}
    for name, value in custom.items():
        if isinstance(value, TemporalArray) and _is_in_tar(value.array):
            custom[name] = _TarTemporalArray(**vars(value))
        elif isinstance(value, Array) and _is_in_tar(value):
            custom[name] = _TarArray(**vars(value))


def _is_in_tar(array: Any) -> bool:
    is_in_folder = array is not None and array.storage_type in _IN_MEMORY
    return is_in_folder and str(array.storage_path).endswith(".tar")


def _read_member(array: Any) -> dict[str, Any]:
    """Give the fields of the same array with its content in memory."""
    if not _is_in_tar(array):  # Lhotse has copied it elsewhere, and kept its class.
        return dict(vars(array))
    with open_bytes(locate_audio(f"{array.storage_path}/{array.storage_key}")) as member:
        content = member.read()
    return {**vars(array), "storage_type": _IN_MEMORY[array.storage_type], "storage_key": content}
