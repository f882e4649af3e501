"""Lhotse's cut objects as the JSON that the rest of asrdata reads."""

import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np
from lhotse import AudioSource, Features, MonoCut, Recording, SupervisionSegment
from lhotse.cut import Cut

from asrdata.audio.location import AudioFile, open_bytes
from asrdata.audio.tars import index_tar
from asrdata.data.cut_fields import CUT_TYPES
from asrdata.data.feature_storage import LILCOM_FILES, NUMPY_FILES
from asrdata.data.utterance import Row
from asrdata.errors import RowError, UsageError
from asrdata.live.stages import list_shar_shards, walk_stages
from asrdata.runtime import storage

_SAMPLER_FIELD = "dataloading_info"  # A sampler leaves it on the cuts that it has yielded.
_SCALARS = (str, int, float, bool)

_encode_json = msgspec.json.Encoder().encode


def _mirror_fields(manifest: type, **types: Any) -> Any:
    """Make a struct with the fields of one of Lhotse's classes, some of which must have a type."""
    fields = [
        (field.name, types.get(field.name, Any), None) for field in dataclasses.fields(manifest)
    ]
    return msgspec.defstruct(manifest.__name__, fields, omit_defaults=True, gc=False)


# An ordinary cut has nothing nested in it but paths and scalars. msgspec would write NaN as null.
_Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Custom: Any = dict[str, str | int | bool | _Finite] | None
_Source = _mirror_fields(AudioSource, source=str)
_Supervision = _mirror_fields(SupervisionSegment, custom=_Custom, alignment=None)
_OrdinaryCut = _mirror_fields(
    MonoCut,
    supervisions=list[_Supervision],  # type: ignore[valid-type]
    features=_mirror_fields(Features, storage_key=str) | None,
    recording=_mirror_fields(Recording, sources=list[_Source]) | None,  # type: ignore[valid-type]
    custom=_Custom,
)


class CutEncoder:
    """Writes the cuts of a CutSet or a sampler as lines of JSON.

    Data that a cut holds in memory is not copied. If it came from Shar, the JSON points at it in
    its tar. Otherwise it is left out.
    """

    def __init__(self, stage: Any) -> None:
        self.is_exact = True  # Reading the JSON gives the same objects again.
        self.lost: str | None = None  # in words, the first thing that the JSON does not hold
        self._tars_by_shard = {
            str(shard["cuts"]): [os.path.abspath(path) for path in _list_tars(shard)]
            for one in walk_stages(stage)
            for shard in list_shar_shards(one)
        }
        self._members_by_size: dict[str, dict[int, list[AudioFile]]] = {}

    def encode(self, cut: Any) -> bytes:
        if type(cut) is MonoCut:
            # NumPy's numbers, and half a surrogate pair, are left to the general way too.
            with contextlib.suppress(msgspec.ValidationError, TypeError, UnicodeEncodeError):
                return _encode_ordinary_cut(cut)
        return json.dumps(self._make_row(cut), default=self._convert_value).encode()

    def _make_row(self, cut: Any) -> Row:
        if not isinstance(cut, Cut):
            raise UsageError(f"Expected Lhotse's cuts, and got a {type(cut).__name__}.")
        row: Row = cut.to_dict()
        row["type"] = next(c.__name__ for c in type(cut).__mro__ if c.__name__ in CUT_TYPES)
        customs = (part.custom or {} for part in (cut, *cut.supervisions))
        survives = all(_survives_json(value) for custom in customs for value in custom.values())
        self.is_exact &= survives and row["type"] == type(cut).__name__
        self._replace_data(row, shard=None)
        return row

    def _replace_data(self, node: Any, shard: str | None) -> None:
        """Replace all bytes in a cut's JSON by the place where they lie."""
        if isinstance(node, list):
            for item in node:
                self._replace_data(item, shard)
        if not isinstance(node, dict):
            return
        if isinstance(custom := node.get("custom"), dict):
            custom.pop(_SAMPLER_FIELD, None)
            shard = str(custom.get("shard_origin", shard))
        if isinstance(node.get("source"), bytes):
            member = self._find_member(node["source"], shard)
            node.update({"type": "file", "source": str(member)} if member else {"source": ""})
        elif isinstance(node.get("storage_key"), bytes):
            member = self._find_member(node["storage_key"], shard)
            node.update(_point_at_array(member) if member else {"storage_key": ""})
        for value in node.values():
            self._replace_data(value, shard)

    def _find_member(self, content: bytes, shard: str | None) -> AudioFile | None:
        """Find data in the tars of its shard. Its name is no help, since maps rename cuts."""
        self.is_exact = False
        if shard in self._tars_by_shard and shard not in self._members_by_size:
            self._members_by_size[shard] = _index_by_size(self._tars_by_shard[shard])
        for member in self._members_by_size.get(str(shard), {}).get(len(content), ()):
            with open_bytes(member) as file:
                if file.read() == content:
                    return member
        self.lost = self.lost or "data in memory"
        return None

    def _convert_value(self, value: Any) -> Any:
        """Give the nearest that JSON has to a custom field's value."""
        if isinstance(value, np.generic):
            return value.item()
        self.is_exact = False
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        self.lost = self.lost or f"a {type(value).__name__}"
        return value.tolist() if hasattr(value, "tolist") else f"<{type(value).__name__}>"


def _encode_ordinary_cut(cut: MonoCut) -> bytes:
    """Write what `to_dict` would give, in a twentieth of its time. Raises for an unusual cut."""
    fields: Any = msgspec.convert(cut, _OrdinaryCut, from_attributes=True)
    if fields.recording is not None and (transforms := fields.recording.transforms):
        fields.recording.transforms = [t if type(t) is dict else t.to_dict() for t in transforms]
    return _encode_json(fields).removesuffix(b"}") + b',"type":"MonoCut"}'


def _survives_json(value: Any) -> bool:
    is_manifest = type(value).__module__.startswith("lhotse.")
    return is_manifest or value is None or type(value) in (*_SCALARS, list, dict)


def _list_tars(shard: dict[str, Any]) -> Iterator[str]:
    paths = map(str, shard.values())
    return (path for path in paths if path.endswith(".tar") and storage.is_file(path))


def _index_by_size(tars: list[str]) -> dict[int, list[AudioFile]]:
    members: dict[int, list[AudioFile]] = {}
    for tar in tars:
        with contextlib.suppress(RowError):
            for member in index_tar(tar).values():
                members.setdefault(member.size_bytes, []).append(member)
    return members


def _point_at_array(member: AudioFile) -> Row:
    """Make the fields of an array that lies in a tar, which Lhotse takes for a folder of files."""
    storage_type = LILCOM_FILES if str(member).endswith(".llc") else NUMPY_FILES
    return {"storage_type": storage_type, "storage_path": member.path, "storage_key": member.member}
