"""From an utterance to the places where its audio lies."""

import copy
import re
import shlex
from typing import Any

from asrdata.audio.location import PIPE_PREFIX, AudioFile
from asrdata.data.cut_fields import (
    MALFORMED_ERRORS,
    check_cut,
    describe_malformed_cut,
    find_stored_parts,
)
from asrdata.data.paths import (
    find_holding_file,
    find_holding_url,
    is_url,
    locate_audio,
    may_open_url,
    require_pipes,
    resolve_path,
    split_archive_offset,
)
from asrdata.data.row_fields import get_shard_number
from asrdata.data.utterance import Row, Source, Utterance
from asrdata.errors import RowError, UsageError
from asrdata.runtime.remote.permission import permit

_PLAIN_CUT_KEYS = {"id", "type", "start", "duration", "channel"}
_PLAIN_CUT_KEYS |= {"supervisions", "recording", "custom"}
_PART_OF_FILE = re.compile(
    r"""tail -c \+([1-9]\d{0,17}) (/[\w@%+=:,./-]+|'/[^']*'(?:"'"'[^']*')*) \| head -c \d+"""
)
_URL_TO_SHELL = re.compile(r"\s*pipe:")


class DataInMemory(UsageError):
    """A cut of a live CutSet has audio or features that lie in no file."""


def find_audio_files(utterance: Utterance) -> list[AudioFile]:
    """Find the audio of a NeMo row: one file, or one for each channel."""
    return utterance.source.format.find_audio(utterance)


def list_audio_paths(utterance: Utterance) -> list[str]:
    """List the paths of a NeMo row's audio, opening as little as possible. URLs are allowed."""
    return utterance.source.format.list_audio_paths(utterance)


def list_stored_paths(utterance: Utterance) -> list[str]:
    """List the files that hold a row's audio or features: local ones, and URLs that we may open."""
    shards = utterance.source.shards
    if shards and utterance.source.access.stores:
        # To find the member would be to download its shard up to it.
        tar = shards.get_path(get_shard_number(utterance))
        if tar and is_url(tar):
            return [tar]
    paths = _list_resolved_paths(utterance)
    local = [find_holding_file(path) for path in paths if path.startswith("/")]
    return local + [find_holding_url(url) for url in _permit_urls(paths, utterance.source)]


def list_remote_audio(utterance: Utterance) -> list[str]:
    """List the URLs of a row's audio that may be opened."""
    return _permit_urls(_list_resolved_paths(utterance), utterance.source)


def _list_resolved_paths(utterance: Utterance) -> list[str]:
    if not utterance.is_cut:
        return list_audio_paths(utterance)
    parts = find_stored_parts(relocate_cut(utterance))
    return [get_source_path(p) if "source" in p else str(p.get("storage_path")) for p in parts]


def _permit_urls(paths: list[str], source: Source) -> list[str]:
    urls = [path for path in paths if is_url(path) and may_open_url(path, source)]
    for url in urls:
        permit(url)
    return urls


def make_audio_source(path: str, channels: list[int]) -> Row:
    """Make the JSON of Lhotse's `AudioSource` for a resolved path."""
    kind = "file"
    if not path.startswith("/"):
        if path.startswith(PIPE_PREFIX):
            kind, path = "command", path.removeprefix(PIPE_PREFIX)
        elif is_url(path):
            kind = "url"
    # Lhotse hands a `file` named *.sph to sph2pipe through a shell, unquoted. As a `url` the
    # same path is simply opened and decoded.
    elif path[-4:].lower() == ".sph":
        kind = "url"
    elif split_archive_offset(path) and (file := locate_audio(path)).is_part:
        # Lhotse cannot look into an archive, but it can run a command.
        start, name, size = file.start_byte + 1, shlex.quote(file.path), file.size_bytes
        kind, path = "command", f"tail -c +{start} {name} | head -c {size}"
    return {"type": kind, "channels": channels, "source": path}


def get_source_path(entry: Row) -> Any:
    """Get the path back from what `make_audio_source` made of it."""
    if entry["type"] != "command":
        return entry["source"]
    return _parse_archive_command(entry["source"]) or PIPE_PREFIX + entry["source"]


def _parse_archive_command(command: str) -> str | None:
    if not (found := _PART_OF_FILE.fullmatch(command)):
        return None
    return f"{shlex.split(found[2])[0]}:{int(found[1]) - 1}"


def relocate_cut(utterance: Utterance) -> Row:
    """Copy a cut so that it loads from any working directory, and has its unique id."""
    check_cut(utterance.row)
    if _is_in_place(utterance):
        return {**utterance.row, "id": utterance.id}
    cut = copy.deepcopy(utterance.row)
    try:
        utterance.source.format.attach_audio(cut, utterance.source)
        utterance.source.format.attach_arrays(cut, utterance.source)
        for part in find_stored_parts(cut):
            _relocate_part(part, utterance.source)
    except MALFORMED_ERRORS as error:
        raise describe_malformed_cut(error) from error
    cut["id"] = utterance.id
    return cut


def relocate_features(utterance: Utterance) -> Row:
    """Copy a cut so that its features load from any working directory, whatever its audio is."""
    cut = copy.deepcopy(utterance.row)
    try:
        utterance.source.format.attach_arrays(cut, utterance.source)
        for part in find_stored_parts(cut):
            if "num_features" in part:
                _relocate_part(part, utterance.source)
    except MALFORMED_ERRORS as error:
        raise describe_malformed_cut(error) from error
    return cut


def _is_in_place(utterance: Utterance) -> bool:
    """Tell whether a cut names just one file, by its absolute path, and so needs no deep copy."""
    cut = utterance.row
    sources = (cut.get("recording") or {}).get("sources", ())
    if len(sources) != 1 or sources[0]["type"] != "file" or not cut.keys() <= _PLAIN_CUT_KEYS:
        return False
    customs = (part.get("custom") or {} for part in (cut, *cut.get("supervisions", ())))
    if any(isinstance(value, dict) for custom in customs for value in custom.values()):
        return False
    in_place = make_audio_source(
        resolve_path(sources[0]["source"], utterance.source), sources[0]["channels"]
    )
    return bool(sources[0] == in_place) and not cut["recording"].get("transforms")


def _relocate_part(part: Row, source: Source) -> None:
    if source.copy and str(part.get("storage_type") or part["type"]).startswith("memory"):
        raise DataInMemory(
            f"{source.path} holds audio or features in memory, so only its lengths can be read. "
            "Write them to files first, with cuts.save_audios() or cuts.to_shar()."
        )
    if "storage_type" in part:
        for key in ("storage_path", "storage_key"):
            if _runs_command(location := str(part.get(key, ""))):
                require_pipes(location, source)
                return
        if part.get("storage_path"):
            part["storage_path"] = resolve_path(part["storage_path"], source)
            _permit_urls([part["storage_path"]], source)
    elif part["type"] in ("file", "url", "command") and "channels" in part:
        if _URL_TO_SHELL.match(part["source"]):
            require_pipes(part["source"], source)
        part.update(
            make_audio_source(resolve_path(get_source_path(part), source), part["channels"])
        )
    elif part["type"] == "shar":
        raise RowError("missing_audio", "the cut's audio is in a Shar folder; name that folder")


def _runs_command(location: str) -> bool:
    """Tell whether a location is a command: Lhotse's `pipe:`, or Kaldi's `command |`."""
    location = location.strip()
    return location.startswith((PIPE_PREFIX, "|")) or location.partition("[")[0].endswith("|")
