"""Fetching an archive, and unpacking it where it cannot do harm."""

import hashlib
import http.client
import os
import shutil
import tarfile
import urllib.error
import urllib.request
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from asrdata import progress
from asrdata.errors import AsrDataError, UsageError

_TIMEOUT_SECONDS = 8
_CHUNK_BYTES = 1 << 18
_WITHOUT_A_NETWORK = (
    "If you have the corpus, name its folder: CORPUS=... for make, or as an argument. "
    "To try asrdata without any download, run `make demo`."
)


@dataclass(frozen=True)
class Archive:
    site: str
    path: str  # below the site
    checksum: str | None  # SHA-256 or MD5, in hex

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    def urls(self, mirror: str | None) -> list[str]:
        """A mirror may stand for the site, or for any folder on the way to the archive."""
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
        _download(archive.urls(mirror), partial)
        if archive.checksum and (actual := _digest(partial, archive.checksum)) != archive.checksum:
            partial.unlink()
            raise AsrDataError(
                f"{archive.name} has the checksum {actual}, not {archive.checksum}. "
                "It has been deleted: run this again, or try another --mirror."
            )
        try:
            unpack(partial, folder, archive.name)
        except AsrDataError:
            partial.unlink()
            raise
        partial.unlink()


def unpack(archive: Path, folder: Path, name: str) -> None:
    """Only plain files with plain names come out, and none before the whole archive is read."""
    if _is_unpacked(folder, name):
        return
    staging = folder / f".{name}.unpacking"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staging.mkdir(parents=True)
        with (
            progress.task(f"Unpacking {name}", unit="files") as advance,
            tarfile.open(archive) as tar,
        ):
            for member in tar:
                _extract(tar, member, staging, name)
                advance(1)
        files = [path for path in staging.rglob("*") if path.is_file()]
        for file in files:
            target = folder / file.relative_to(staging)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise AsrDataError(f"{name} is damaged ({error}). Fetch it again.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    deepest = max(files, key=lambda file: len(file.parts), default=staging)
    (folder / f".{name}.unpacked").write_bytes(bytes(deepest.relative_to(staging)))


def _is_unpacked(folder: Path, name: str) -> bool:
    """The mark names one of the files, so that we notice if the corpus has been deleted."""
    mark = folder / f".{name}.unpacked"
    return mark.is_file() and (folder / os.fsdecode(mark.read_bytes())).exists()


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path, name: str) -> None:
    path = PurePosixPath(member.name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not (member.isfile() or member.isdir()):
        raise AsrDataError(f"Refusing {name}: {member.name!r} is a link or leaves its folder.")
    if source := tar.extractfile(member):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / path).open("wb") as target:
            shutil.copyfileobj(source, target)


def _download(urls: Sequence[str], partial: Path) -> None:
    url, *others = urls
    while True:
        before = _size(partial)
        try:
            return _fetch_rest(url, partial)
        except urllib.error.HTTPError as error:
            if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return None  # We already have all of it; the checksum will tell.
            if error.code == http.HTTPStatus.NOT_FOUND and others:
                return _download(others, partial)
            raise UsageError(f"Cannot download {url}: {error}. {_WITHOUT_A_NETWORK}") from error
        except (OSError, http.client.HTTPException) as error:
            if _size(partial) > before:
                continue  # As long as each try brings something, go on.
            cause = getattr(error, "reason", error)
            kept = f" {before:,} bytes are kept, and the next run resumes." if before else ""
            raise UsageError(
                f"Cannot download {url}: {cause}.{kept} {_WITHOUT_A_NETWORK}"
            ) from error


def _fetch_rest(url: str, partial: Path) -> None:
    have = _size(partial)
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        resumed = response.status == http.HTTPStatus.PARTIAL_CONTENT
        title = f"Downloading {partial.stem}"
        partial.parent.mkdir(parents=True, exist_ok=True)
        with (
            partial.open("ab" if resumed else "wb") as file,
            progress.task(title, response.length, "bytes") as advance,
        ):
            while chunk := response.read1(_CHUNK_BYTES):
                advance(file.write(chunk))
        if response.length:
            raise ConnectionError("the connection broke")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _digest(path: Path, like: str) -> str:
    digest = hashlib.md5(usedforsecurity=False) if len(like) == 32 else hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
