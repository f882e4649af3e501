"""Finding the files that rows name."""

import os
import re

from asrdata.audio.location import PIPE_PREFIX, AudioFile
from asrdata.audio.tars import index_tar
from asrdata.data.cache import find_cache
from asrdata.data.columnar.cells import find_cell, locate_cell
from asrdata.data.ledger import excerpt
from asrdata.data.utterance import Source
from asrdata.errors import AsrDataError, RowError
from asrdata.kaldi.archived_audio import find_archived_audio
from asrdata.runtime import storage
from asrdata.runtime.remote import permission
from asrdata.runtime.remote.clients import SCHEMES
from asrdata.runtime.remote.urls import hide_credentials, join_url, split_url
from asrdata.runtime.remote.urls import is_url as is_url

_IN_ARCHIVE = re.compile(r"(.+):(\d{1,18})(?:\[[\d:,]+\])?")


def resolve_path(written: str, source: Source) -> str:
    """Turn a path as a row writes it into an absolute path, a URL or an allowed command.

    A relative path is tried beside the manifest and then in the working directory. If it is in
    neither place, the answer is the first. Beside a remote manifest, nothing is tried.
    """
    path = _remap_prefix(written, source) if source.options.remap else written
    if path.startswith("/") and "\\" not in path and "/." not in path:
        return path
    if path.startswith(PIPE_PREFIX):
        require_pipes(path, source)
        return path
    if is_url(path := path.removeprefix("file://")):
        return path
    if is_url(source.folder) and not path.startswith(("/", "~")):
        return join_url(source.folder, path.replace("\\", "/"))
    spellings = (path, path.replace("\\", "/")) if "\\" in path else (path,)
    candidates = [
        os.path.join(folder, os.path.expanduser(spelling))
        for spelling in spellings
        for folder in (source.folder or source.working_folder, source.working_folder)
    ]
    found = next((c for c in candidates if storage.exists(find_holding_file(c))), candidates[-2])
    # Past a linked folder, ".." leads somewhere else than it seems to.
    if "../" in found:
        return os.path.join(storage.follow_links(os.path.dirname(found)), os.path.basename(found))
    return os.path.abspath(found)


def locate_audio(path: str, source: Source | None = None) -> AudioFile:
    """Locate the audio at a resolved path, which may have the form `shard.tar/member`.

    A URL needs the permission of the `source` that names it, or else to have had it before.
    """
    if is_url(path):
        require_remote(path, source)
        if ".ark:" in path and split_archive_offset(path):
            raise RowError("missing_audio", f"{path} is in a Kaldi archive, which must be local")
    elif (archive := split_archive_offset(path)) and storage.is_file(archive[0]):
        try:
            return AudioFile(archive[0], None, *find_archived_audio(*archive))
        except AsrDataError as error:
            raise RowError("undecodable_audio", str(error).rstrip(".")) from error
    if cell := find_cell(path):
        return locate_cell(cell, source.cache if source else find_cache())
    tar, found, member = path.partition(".tar/")
    if not found or not storage.is_file(tar := f"{tar}.tar"):
        return AudioFile(path)
    members = index_tar(tar)
    if file := members.get(member) or members.get(f"./{member}"):
        return file
    raise RowError("missing_member", f"{tar} has no member {member}")


def split_archive_offset(path: str) -> tuple[str, int] | None:
    """Split Kaldi's `wav.ark:123` into the file and the offset. Any other path gives None."""
    found = _IN_ARCHIVE.fullmatch(path) if path[-1:] in "0123456789]" else None
    return (found[1], int(found[2])) if found else None


def find_holding_file(path: str) -> str:
    """Return the tar or the archive that a path leads into, or else the path itself."""
    if is_url(path):  # No request is sent merely to compare names.
        return path
    if cell := find_cell(path):
        return cell.file
    tar, found, _ = path.partition(".tar/")
    if found and storage.is_file(f"{tar}.tar"):
        return f"{tar}.tar"
    archive = split_archive_offset(path)
    return archive[0] if archive and not storage.exists(path) else path


def find_holding_url(url: str) -> str:
    """Return the remote tar that a URL leads into, or else the URL itself. The server is asked."""
    tar, found, _ = url.partition(".tar/")
    return f"{tar}.tar" if found and storage.is_file(f"{tar}.tar") else url


def require_pipes(command: str, source: Source) -> None:
    """Make a row that would run a command a bad row, unless commands are allowed."""
    if not source.options.allow_pipes:
        raise RowError("command_source", f"the row would run a command: {excerpt(command)}")


def may_open_url(url: str, source: Source) -> bool:
    """Tell whether a URL in a row may be opened: it is in a store of its source, or all may be."""
    parts = split_url(url)
    is_allowed = source.options.allow_remote or parts.store in source.access.stores
    return is_allowed and parts.scheme in SCHEMES


def can_read_url(path: str) -> bool:
    """Tell whether a path is a URL in a store that some call has permitted."""
    return is_url(path) and split_url(path).scheme in SCHEMES and permission.is_permitted(path)


def require_remote(url: str, source: Source | None) -> None:
    """Let a row's URL be opened, or else make the row a bad row."""
    if (scheme := split_url(url).scheme) not in SCHEMES:
        raise RowError("remote_audio", f"{url} is not a local file, and {scheme}:// is not read")
    if not (may_open_url(url, source) if source else permission.is_permitted(url)):
        raise RowError("remote_audio", f"{url} is not a local file")
    permission.permit(url)


def _remap_prefix(path: str, source: Source) -> str:
    """Apply `--remap`. The longest prefix wins, and must end where a folder's name ends."""
    forward, remap = path.replace("\\", "/"), source.options.remap
    for old in sorted(remap, key=len, reverse=True):
        prefix = old.replace("\\", "/").rstrip("/")
        if forward == prefix or forward.startswith(f"{prefix}/"):
            new = os.fspath(remap[old])
            if is_url(new):
                new = hide_credentials(new)  # Its query must not come before the rest of the path.
            else:
                new = os.path.abspath(os.path.join(source.working_folder, os.path.expanduser(new)))
            return new.rstrip("/") + forward[len(prefix) :]
    return path
