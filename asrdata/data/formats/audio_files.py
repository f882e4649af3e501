"""A NeMo manifest with an audio file of its own for each row, which any trainer can read."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING

from asrdata.data.clip_chunks import is_long
from asrdata.data.clips import Clip
from asrdata.data.formats.interface import Format
from asrdata.data.formats.json_lines import decode_line, encode_line, read_our_first_row
from asrdata.data.formats.nemo_tarred import make_packed_row
from asrdata.data.formats.packing import PackedAudio, list_matching, pack_audio, pack_long_audio
from asrdata.runtime import storage

if TYPE_CHECKING:
    from asrdata.data.convert import Conversion

_MANIFEST = "manifest.json"
_AUDIO_FOLDER = "audio"
_AUDIO_NAME = r"\d{8,}-[\w-]*\.(flac|wav)"
_UNSAFE_IN_NAME = re.compile(r"[^\w-]")
_MAX_ID_CHARACTERS = 50  # A character takes up to four of the 255 bytes of a name.


class AudioFiles(Format):
    """It is only written. What it writes is read as any NeMo manifest is."""

    writes_folder = True
    can_store_audio = True

    def write(self, conversion: "Conversion") -> None:
        folder, outputs = conversion.path, conversion.outputs
        list_our_names = functools.cache(_list_our_names)
        outputs.claim_folder(folder, lambda path: path.name in list_our_names(_find_root(path)))
        outputs.supersede(list_matching(folder / _AUDIO_FOLDER, _AUDIO_NAME))
        with outputs.open(folder / _MANIFEST) as manifest:
            clips = conversion.map_clips(_pack_into_bytes, decoding=True)
            for number, (clip, audio) in enumerate(clips):
                # The number keeps names apart, also on a file system that ignores case.
                ending = _UNSAFE_IN_NAME.sub("_", clip.utterance.id[-_MAX_ID_CHARACTERS:])
                path = f"{_AUDIO_FOLDER}/{number:08d}-{ending}.{audio.extension}"
                assert isinstance(audio.content, bytes)
                outputs.write(folder / path, audio.content)
                row = make_packed_row(clip, audio, path)
                del row["shard_id"]
                manifest.write(encode_line(row))


def _pack_into_bytes(clip: Clip) -> PackedAudio:
    """Encode a clip. Of a long one, only the encoded form is held whole."""
    if not is_long(clip):
        return pack_audio(clip)
    with pack_long_audio(clip, None) as audio:
        assert not isinstance(audio.content, bytes)
        audio.content.seek(0)
        return dataclasses.replace(audio, content=audio.content.read())


def _find_root(path: Path) -> Path:
    return path.parent if path.name == _MANIFEST else path.parent.parent


def _list_our_names(folder: Path) -> set[str]:
    """List the manifest and its audio files, if an earlier run of ours wrote them all."""
    manifest = folder / _MANIFEST
    if not read_our_first_row(manifest):
        return set()
    names = {_MANIFEST}
    with storage.open_file(manifest) as lines:
        for row in map(decode_line, lines):
            path = str(row.get("audio_filepath")) if isinstance(row, dict) else ""
            if not re.fullmatch(f"{_AUDIO_FOLDER}/{_AUDIO_NAME}", path):
                return set()
            names.add(Path(path).name)
    return names
