"""Fetching an archive, and unpacking it where it cannot do harm."""

import filecmp
import gzip
import hashlib
import os
import shutil
import tarfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PurePosixPath

from asrdata.corpora.download import DownloadError, download_file, measure_size
from asrdata.errors import AsrDataError, UsageError
from asrdata.runtime import progress, storage

_CHUNK_BYTES = 1 << 18
_DAMAGE = (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile)
_WITHOUT_A_NETWORK = (
    "If you have the corpus, name its folder: CORPUS=... for make, or as an argument. "
    "To try asrdata without any download, run `make demo`."
)


@dataclass(frozen=True)
class Archive:
    """A tar file on a web site."""

    site: str
    path: str  # below the site
    checksum: str | None  # SHA-256 or MD5, in hex

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    def list_urls(self, mirror: str | None) -> list[str]:
        """List the addresses to try. A mirror may stand for the site, or for any folder below."""
        if mirror is None:
            return [f"{self.site}/{self.path}"]
        if not mirror.startswith(("http://", "https://")):
            raise UsageError(f"The mirror must be an http or https address, not {mirror!r}.")
        parts = self.path.split("/")
        return ["/".join([mirror.rstrip("/"), *parts[skip:]]) for skip in range(len(parts))]


def fetch_and_unpack(archive: Archive, folder: Path, mirror: str | None) -> None:
    """Unpack into `folder`, unless that has been done. A broken download is resumed."""
    partial = folder / f"{archive.name}.partial"
    if not _is_unpacked(folder, archive.name):
        _download(archive.list_urls(mirror), partial)
        actual = archive.checksum and _compute_checksum(partial, like=archive.checksum)
        if actual != archive.checksum:
            partial.unlink()
            raise AsrDataError(
                f"{archive.name} has the checksum {actual}, not {archive.checksum}. "
                "It has been deleted: run this again, or try another --mirror."
            )
        try:
            unpack(partial, folder, archive.name)
        except UsageError:
            raise  # The archive is sound, so the next run can use it.
        except AsrDataError:
            partial.unlink()
            raise
        partial.unlink()


def unpack(archive: Path, folder: Path, name: str) -> None:
    """Unpack the plain files of an archive. None appears unless the whole archive is sound."""
    if _is_unpacked(folder, name):
        return
    staging = folder / f".{name}.unpacking"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staging.mkdir(parents=True)
        with (
            progress.task(f"Unpacking {name}", unit="files") as advance,
            storage.open_file(archive) as stream,
            tarfile.open(fileobj=stream) as tar,
        ):
            for member in tar:
                tar.extract(member, staging, set_attrs=False, filter=_filter_member)
                advance(1)
            _read_to_end(tar)
        files = [path for path in staging.rglob("*") if path.is_file()]
        _refuse_changed_files(files, staging, folder)
        for file in files:
            target = folder / file.relative_to(staging)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
    except tarfile.FilterError as error:
        raise AsrDataError(f"Refusing {name}: {error}.") from error
    except _DAMAGE as error:
        raise AsrDataError(f"{name} is damaged ({error}). Fetch it again.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    deepest = max(files, key=lambda file: len(file.parts), default=staging)
    (folder / f".{name}.unpacked").write_bytes(bytes(deepest.relative_to(staging)))


def _refuse_changed_files(files: Sequence[Path], staging: Path, folder: Path) -> None:
    """Refuse to replace a file that is not the archive's own, such as a corrected transcript."""
    for file in files:
        relative = file.relative_to(staging)
        target = folder / relative
        # Each of LibriSpeech's archives has its own edition of the notes beside its parts.
        is_note = relative.suffix == ".TXT" and len(relative.parts) == 2
        if is_note or not storage.exists(target):
            continue
        if not filecmp.cmp(file, target, shallow=False):
            raise UsageError(
                f"{target} differs from the archive's file, and is kept. Move it away, or give "
                "this folder as the corpus so that nothing is unpacked."
            )


def _is_unpacked(folder: Path, name: str) -> bool:
    """Whether the archive's mark is there, and also the one of its files that the mark names."""
    mark = folder / f".{name}.unpacked"
    return mark.is_file() and (folder / os.fsdecode(mark.read_bytes())).exists()


def _filter_member(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """Apply tarfile's `data` filter, and refuse the links and absolute paths that it would mend."""
    name = member.name.replace("\\", "/")
    if name.startswith("/") or not (member.isfile() or member.isdir()):
        raise tarfile.FilterError(f"{member.name!r} is a link or leaves its folder")
    return tarfile.data_filter(member.replace(name=name, deep=False), folder)


def _read_to_end(tar: tarfile.TarFile) -> None:
    """Read what follows the last member, which must be zeros.

    gzip compares its checksum only at the very end, and tarfile takes a damaged header for the end.
    """
    assert tar.fileobj is not None
    while chunk := tar.fileobj.read(_CHUNK_BYTES):
        if chunk.strip(b"\0"):
            raise tarfile.ReadError("a member's header cannot be read")


def _download(urls: Sequence[str], partial: Path) -> None:
    """Download from the first of the addresses that has the file."""
    for url in urls:
        try:
            download_file(url, partial)
            return
        except DownloadError as error:
            if error.status == HTTPStatus.NOT_FOUND and url != urls[-1]:
                continue
            have = measure_size(partial)
            kept = f" {have:,} bytes are kept, and the next run resumes." if have else ""
            message = f"Cannot download {url}: {error}.{kept} {_WITHOUT_A_NETWORK}"
            raise UsageError(message) from error


def _compute_checksum(path: Path, like: str) -> str:
    """Compute a file's MD5 or SHA-256, whichever kind `like` is."""
    digest = hashlib.md5(usedforsecurity=False) if len(like) == 32 else hashlib.sha256()
    with storage.open_file(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
