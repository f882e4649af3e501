"""The requests that we send: for a file's size, a range of its bytes, and a folder's names.

Each is tried again after a failure that may pass. A missing file is a `FileNotFoundError`, and any
other failure is a `SourceUnavailable`, which nothing takes for a fault of a row.
"""

import errno
import hashlib
import os
import secrets
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from asrdata.errors import AsrDataError, UsageError, counted, redact_urls
from asrdata.runtime.remote import clients
from asrdata.runtime.remote.permission import is_permitted
from asrdata.runtime.remote.urls import WEB_SCHEMES, Url, reveal_credentials

Answer = TypeVar("Answer")

DEFAULT_RETRIES = 6
FIRST_WAIT_SECONDS = 0.25  # It doubles each time.
_LONGEST_WAIT_SECONDS = 30.0
_MISSING_STATUSES = (404, 410)
_CHANGED_STATUSES = (412, 416)  # The file has another ETag, or ends before the range.
_PASSING_STATUSES = (408, 429)  # beside those from 500 on
_VERSION_KEYS = ("ETag", "generation", "blob_id", "xet_hash", "LastModified", "Last-Modified")
_CREDENTIAL_ERRORS = ("CredentialsError", "ProfileNotFound", "RefreshError", "TokenRetrievalError")


class SourceUnavailable(AsrDataError):
    """A server does not answer, or refuses us. That says nothing about any row."""


class AccessDenied(SourceUnavailable):
    """A server refuses a request, and would do so again."""


class FileChanged(SourceUnavailable):
    """A file has been replaced since its first bytes were read."""


class NotOpened(FileNotFoundError):
    """No request is sent for this URL, so to us it is not there."""


class Status(NamedTuple):
    """What a server says of a file or a folder."""

    is_folder: bool
    size: int | None  # bytes; a web server may not say
    version: int  # a digest of its ETag or its time; 0 if it has neither
    nonce: int = 0  # random if it has neither, so that nothing is served from the cache
    etag: str = ""

    def matches(self, other: "Status") -> bool:
        """Tell whether the file is still the same, as far as its server shows."""
        return self._replace(nonce=other.nonce) == other


def request_status(name: str) -> Status:
    """Ask what a URL leads to."""
    info = _send(name, lambda client, path: client.info(path))
    is_folder = info["type"] == "directory" or _is_index_page(info)
    marks = [str(info[key]) for key in _VERSION_KEYS if info.get(key)]
    if not marks:
        return Status(is_folder, info["size"], 0, secrets.randbits(56))
    version = int.from_bytes(hashlib.sha256(ascii(marks).encode()).digest()[:7], "big")
    return Status(is_folder, info["size"], version, etag=info.get("ETag") or "")


def request_content(name: str) -> bytes:
    """Ask for all of a file."""
    return _send(name, lambda client, path: bytes(client.cat_file(path)))


def request_range(name: str, start: int, stop: int, etag: str) -> bytes:
    """Ask for a range of the file that had this ETag. A plain web server may send all of it."""
    read_range = clients.SCHEMES[reveal_credentials(name).scheme].read_range
    return _send(name, lambda client, path: read_range(client, path, start, stop, etag))


def request_names(folder: str) -> dict[str, bool]:
    """Ask for the names in a folder, each with whether it is a folder itself."""
    url = reveal_credentials(folder)
    is_on_web = url.scheme in WEB_SCHEMES
    entries = _send(f"{folder.rstrip('/')}/", lambda client, path: client.ls(path, detail=True))
    names = {}
    for entry in entries:
        path = entry["name"]
        if is_on_web and ("?" in path or "#" in path):  # An index page also links to itself.
            continue
        if not is_on_web and entry["type"] == "file" and path.endswith("/"):
            continue  # Consoles mark a folder with an empty object of its name.
        name = path.rstrip("/").rpartition("/")[2]
        names[unquote(name) if is_on_web else name] = entry["type"] == "directory"
    return {name: is_folder for name, is_folder in names.items() if name not in (".", "..")}


def check_openable(name: str) -> None:
    """Refuse a URL that is not permitted, or whose scheme we do not read."""
    if reveal_credentials(name).scheme not in clients.SCHEMES:
        cause = "only s3://, gs://, hf://, http:// and https:// can be read"
    elif not is_permitted(name):
        cause = "a URL that is named inside a file is opened only with --allow-remote"
    else:
        return
    raise NotOpened(errno.ENOENT, cause, redact_urls(name))


def describe_change(name: str) -> FileChanged:
    """Make the error for a file whose earlier and later bytes do not belong together."""
    return FileChanged(
        f"{name} has changed while it was read. Start again, and leave the data as it is meanwhile."
    )


def _is_index_page(info: dict[str, Any]) -> bool:
    """Tell whether a web server has sent us on to a name with a slash, as it does for a folder."""
    path, _, query = info.get("url", "").partition("?")
    # A download's signed address may look like `/files/?id=1`.
    return bool(path.endswith("/") and (not query or info.get("mimetype") == "text/html"))


def _send(name: str, request: Callable[[Any, str], Answer]) -> Answer:
    """Make a request, with retries. The libraries' errors show whole URLs, so none is passed on."""
    check_openable(name)
    url, retries = reveal_credentials(name), _read_retries()
    for attempt in range(retries + 1):
        if attempt:
            wait = min(FIRST_WAIT_SECONDS * 2 ** min(attempt - 1, 20), _LONGEST_WAIT_SECONDS)
            # The user's own generator is left alone, and the workers do not all return at once.
            time.sleep(wait * secrets.SystemRandom().uniform(0.5, 1))
        try:
            return request(clients.find_client(url), clients.spell_for_client(url))
        except AsrDataError:
            raise
        except Exception as error:  # Each library has error classes of its own.
            causes = list(_list_causes(error))
        if _is_missing(causes):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), redact_urls(name))
        if _find_status_code(causes) in _CHANGED_STATUSES:
            raise describe_change(name)
        cause = _describe_failure(causes, url)
        if _is_refusal(causes):
            raise AccessDenied(
                f"Cannot read {name}: {cause}. Check the URL, and that the credentials are set, "
                "have not expired and may read it."
            )
    raise SourceUnavailable(
        f"Cannot read {name} after {counted(retries + 1, 'attempt')}: {cause}. Run the same "
        "command again when the server is back, or raise ASRDATA_RETRIES."
    )


def _read_retries() -> int:
    setting = os.environ.get("ASRDATA_RETRIES") or str(DEFAULT_RETRIES)
    if not setting.isdecimal():
        raise UsageError(f"ASRDATA_RETRIES must be a whole number, not {setting!r}.")
    return int(setting)


def _list_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _find_status_code(causes: list[BaseException]) -> int | None:
    """Find the HTTP status where aiohttp, gcsfs, huggingface_hub or botocore keeps it."""
    if any(type(error).__module__ == "aiohttp.http_exceptions" for error in causes):
        return None  # aiohttp makes up the status 400 for an answer that breaks off.
    for error in causes:
        response = getattr(error, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        elif response is not None:
            status = response.status_code
        else:
            status = getattr(error, "status", None) or getattr(error, "code", None)
        if isinstance(status, int) and status >= 400:
            return status
    return None


def _is_missing(causes: list[BaseException]) -> bool:
    if status := _find_status_code(causes):
        return status in _MISSING_STATUSES
    # fsspec's HTTP file system raises this for every failure, with the real one as its cause.
    return isinstance(causes[0], FileNotFoundError) and len(causes) == 1


def _is_refusal(causes: list[BaseException]) -> bool:
    if status := _find_status_code(causes):
        is_timeout = "RequestTimeout" in str(causes[-1])  # S3 gives that the status 400.
        return status < 500 and status not in _PASSING_STATUSES and not is_timeout
    return any(
        isinstance(error, PermissionError | ValueError)
        or type(error).__name__.endswith(_CREDENTIAL_ERRORS)
        or str(error).startswith("Forbidden")  # gcsfs keeps no more of a 403.
        for error in causes
    )


def _describe_failure(causes: list[BaseException], url: Url) -> str:
    if status := _find_status_code(causes):
        return f"the server answered with the status {status}"
    error = causes[1] if isinstance(causes[0], FileNotFoundError) else causes[0]
    text = str(error).partition("\n")[0].rstrip(".")
    for secret in filter(None, url.credentials):
        text = text.replace(secret, "***")
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
