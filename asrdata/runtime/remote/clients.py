"""One fsspec file system for each scheme and process, with its library's own settings."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from asrdata.errors import UsageError, redact_urls
from asrdata.runtime.remote.urls import WEB_SCHEMES, Url

_CONNECT_SECONDS, _SILENT_SECONDS = 15, 60
_CONNECTIONS = 100  # as aiohttp allows for the other schemes
_LETTERS_OF_URL = "%/:=&?~+!$,;'@()*"


def _connect_to_s3(user: str) -> Any:
    from s3fs import S3FileSystem

    key, _, secret = user.partition(":")
    keys = {"key": unquote(key), "secret": unquote(secret)} if user else {}
    # Both libraries retry, each inside the other. With our own retries, an outage would take hours.
    config = {"retries": {"total_max_attempts": 1}, "max_pool_connections": _CONNECTIONS}
    config |= _get_settings("s3").get("config_kwargs", {})
    client = S3FileSystem(
        **keys, config_kwargs=config, use_listings_cache=False, skip_instance_cache=True
    )
    client.retries = 1
    return client


def _connect_to_gcs(user: str) -> Any:
    # The package's default class also uses gRPC, which does not survive a fork.
    from gcsfs.core import GCSFileSystem

    return GCSFileSystem(use_listings_cache=False, skip_instance_cache=True)


def _connect_to_hub(user: str) -> Any:
    from huggingface_hub import HfFileSystem

    return HfFileSystem(skip_instance_cache=True)


def _connect_to_web(user: str) -> Any:
    import aiohttp
    from fsspec.implementations.http import HTTPFileSystem

    logging.getLogger("fsspec.http").addFilter(_redact_log_record)
    settings = {**_get_settings("http"), **_get_settings("https")}
    timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENT_SECONDS)
    session = {"trust_env": True, "timeout": timeout, **settings.get("client_kwargs", {})}
    # A range counts the bytes as they are stored, so the server must not compress them.
    headers = {**settings.get("headers", {}), "Accept-Encoding": "identity"}
    return HTTPFileSystem(
        client_kwargs=session, headers=headers, encoded=True, skip_instance_cache=True
    )


def _read_from_s3(client: Any, path: str, start: int, stop: int, etag: str) -> bytes:
    from fsspec.asyn import sync

    bucket, key, version = client.split_path(path)
    request = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{stop - 1}"}
    request |= {name: value for name, value in [("VersionId", version), ("IfMatch", etag)] if value}

    async def download() -> bytes:  # as `cat_file` does, which takes no condition
        response = await client._call_s3("get_object", **request)
        with contextlib.closing(response["Body"]) as body:
            return bytes(await body.read())

    return bytes(sync(client.loop, download))


def _read_from_gcs(client: Any, path: str, start: int, stop: int, etag: str) -> bytes:
    return bytes(client.cat_file(path, start=start, end=stop))


def _read_from_hub(client: Any, path: str, start: int, stop: int, etag: str) -> bytes:
    # With its cache, this file system would read megabytes beyond the range.
    return bytes(client.cat_file(path, start=start, end=stop, cache_type="none"))


def _read_from_web(client: Any, path: str, start: int, stop: int, etag: str) -> bytes:
    headers = dict(client.kwargs["headers"])
    if etag.startswith('"'):  # A weak ETag, `W/"..."`, would never match.
        headers["If-Match"] = etag
    return bytes(client.cat_file(path, start=start, end=stop, headers=headers))


class _Scheme(NamedTuple):
    connect: Callable[[str], Any]  # takes the URL's `user:password`
    # Where it can, this makes the server refuse if the file no longer has the ETag.
    read_range: Callable[[Any, str, int, int, str], bytes]
    extra: str  # of asrdata, which installs its library
    takes_user: bool = False


SCHEMES = {
    "s3": _Scheme(_connect_to_s3, _read_from_s3, "s3", takes_user=True),
    "gs": _Scheme(_connect_to_gcs, _read_from_gcs, "gcs"),
    "gcs": _Scheme(_connect_to_gcs, _read_from_gcs, "gcs"),
    "hf": _Scheme(_connect_to_hub, _read_from_hub, "hf"),
    "http": _Scheme(_connect_to_web, _read_from_web, "http", takes_user=True),
    "https": _Scheme(_connect_to_web, _read_from_web, "http", takes_user=True),
}

# By process, scheme and user. A forked worker keeps its parent's, unused: to free them would close
# connections that the parent still uses.
_clients: dict[tuple[int, str, str], Any] = {}
_lock = threading.Lock()


def find_client(url: Url) -> Any:
    """Return this process's file system for a URL, which is made on its first use."""
    scheme = SCHEMES[url.scheme]
    if url.credentials.user and not scheme.takes_user:
        raise UsageError(f"{url.store} takes its credentials from its library, not from the URL.")
    user = "" if url.scheme in WEB_SCHEMES else url.credentials.user
    key = os.getpid(), url.scheme, user
    with _lock:
        if key not in _clients:
            try:
                _clients[key] = scheme.connect(user)
            except ImportError as error:
                raise UsageError(
                    f"Reading {url.scheme}:// needs {error.name}. "
                    f"Install it with: pip install 'asrdata[{scheme.extra}]'"
                ) from error
        return _clients[key]


def spell_for_client(url: Url) -> str:
    """Write a URL as its file system takes it."""
    if url.scheme not in WEB_SCHEMES:
        return url.store + url.path
    user, query = url.credentials
    # What is already escaped stays as it is, since a signature covers the very letters.
    rest = quote(url.path + (f"?{query}" if query else ""), _LETTERS_OF_URL)
    # A `#`, `?` or `/` in a password would end the host's name before the one that is permitted.
    user = quote(user, "%:")
    return f"{url.scheme}://{user + '@' if user else ''}{url.host}{rest}"


def forget_listings() -> None:
    """Make the file systems list their folders again. Hugging Face's remembers them."""
    with _lock:
        for (process, _, _), client in _clients.items():
            if process == os.getpid():
                client.invalidate_cache()


def _get_settings(protocol: str) -> dict[str, Any]:
    """Get what the user has set in fsspec's files and in its FSSPEC_ variables."""
    from fsspec.config import conf

    return dict(conf.get(protocol, {}))


def _redact_log_record(record: logging.LogRecord) -> bool:
    record.msg, record.args, record.exc_info = redact_urls(record.getMessage()), (), None
    return True


def _reset_after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    if _clients:
        from fsspec.asyn import reset_lock

        reset_lock()  # The thread that runs fsspec's event loop is not in the child.


os.register_at_fork(after_in_child=_reset_after_fork)
