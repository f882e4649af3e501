"""Downloading one file over HTTP, through broken connections and busy servers."""

import re
import urllib.parse
import urllib.request
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

import urllib3
from urllib3.exceptions import HTTPError, MaxRetryError, ProtocolError

from asrdata.runtime import progress

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

_CONNECT_SECONDS, _STALL_SECONDS = 8, 30
_RETRIES = 5  # in a row that bring nothing new
_BACKOFF_SECONDS = 0.5  # The waits are 0, 1, 2, 4 and 8 s.
_LONGEST_WAIT_SECONDS = 60
_MOST_REDIRECTS = 10
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
_CHUNK_BYTES = 1 << 16
_CONTENT_RANGE = re.compile(r"bytes (?:(?P<first>\d+)-\d+|\*)/(?:(?P<total>\d+)|\*)")


class DownloadError(Exception):
    """The download has failed for good. `status` is the server's answer, if it gave one."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


class _Retry(urllib3.Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        """Wait as long as the server asks, within reason."""
        return min(super().parse_retry_after(retry_after), _LONGEST_WAIT_SECONDS)


def download_file(url: str, partial: Path) -> None:
    """Add to `partial` until it is the whole file at `url`. On failure, what has come is kept."""
    # urllib3 retries a request until a reply starts. This loop retries a reply that breaks off.
    retries = _Retry(total=_RETRIES, backoff_factor=_BACKOFF_SECONDS)
    most_bytes = measure_size(partial)
    with _open_pool(url) as pool:
        while True:
            try:
                if _fetch_rest(pool, url, partial):
                    return
                cause = "the server sends only part of the file"
            except HTTPError as error:
                cause = f"the connection broke or stalled ({error.args[0]})"
            if measure_size(partial) > most_bytes:
                most_bytes = measure_size(partial)
                retries = retries.new(total=_RETRIES, history=())
                continue
            try:
                retries = retries.increment("GET", url, error=ProtocolError(cause))
            except MaxRetryError:
                raise DownloadError(cause) from None
            retries.sleep()


def measure_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _open_pool(url: str) -> urllib3.PoolManager:
    """Connect directly, or through the proxy that the environment names."""
    address = urllib.parse.urlsplit(url)
    proxy = urllib.request.getproxies().get(address.scheme)
    if not proxy or urllib.request.proxy_bypass(address.netloc):
        return urllib3.PoolManager()
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    try:
        login = urllib3.util.parse_url(proxy).auth
        headers = urllib3.make_headers(proxy_basic_auth=login and urllib.parse.unquote(login))
        return urllib3.ProxyManager(proxy, proxy_headers=headers)
    except HTTPError as error:
        raise DownloadError(f"{address.scheme}_proxy is not an http or https address") from error


def _fetch_rest(pool: urllib3.PoolManager, url: str, partial: Path) -> bool:
    """Ask once for the bytes that `partial` lacks. Return whether it is whole now."""
    have = measure_size(partial)
    with _request_from(pool, url, have) as response:
        start, total = _read_range(response, have)
        if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and have:
            if total in (None, have):
                return True
            partial.unlink()  # It is longer than the server's file, and so of another one.
            return False
        if response.status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
            raise DownloadError(f"HTTP {response.status} {response.reason}", response.status)
        if start > have:
            raise DownloadError(f"the server sends from byte {start:,}, not from {have:,}")
        _write_from(response, partial, start, total)
        if total is None:  # Only a 416 reply will tell that a part was the last.
            return response.status == HTTPStatus.OK
        return measure_size(partial) >= total


def _request_from(pool: urllib3.PoolManager, url: str, first_byte: int) -> "BaseHTTPResponse":
    retries = _Retry(
        total=None,
        # Someone who is offline should hear so at once, but a download outlasts a short outage.
        connect=_RETRIES if first_byte else 1,
        read=_RETRIES,
        status=_RETRIES,
        other=0,
        redirect=_MOST_REDIRECTS,
        status_forcelist=_BUSY_STATUSES,
        backoff_factor=_BACKOFF_SECONDS,
        raise_on_status=False,
    )
    try:
        return pool.request(
            "GET",
            url,
            headers={"Range": f"bytes={first_byte}-"} if first_byte else {},
            retries=retries,
            timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=_STALL_SECONDS),
            preload_content=False,
            decode_content=False,  # Some servers call a .tar.gz a tar with a gzip encoding.
            enforce_content_length=True,
        )
    except HTTPError as error:
        reason = getattr(error, "reason", None) or error
        raise DownloadError(str(reason.__cause__ or reason)) from error


def _read_range(response: "BaseHTTPResponse", asked_from: int) -> tuple[int, int | None]:
    """Return where in the file the reply's body starts, and the file's size if that is stated."""
    stated = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if stated and response.status != HTTPStatus.OK:
        return int(stated["first"] or 0), int(stated["total"]) if stated["total"] else None
    start = 0 if response.status == HTTPStatus.OK else asked_from
    if response.length_remaining is None or response.status >= HTTPStatus.BAD_REQUEST:
        return start, None
    return start, start + response.length_remaining


def _write_from(response: "BaseHTTPResponse", partial: Path, start: int, total: int | None) -> None:
    partial.parent.mkdir(parents=True, exist_ok=True)
    expected = None if total is None else total - start
    with (
        partial.open("ab") as file,
        progress.task(f"Downloading {partial.stem}", expected, "bytes") as advance,
    ):
        file.truncate(start)
        for chunk in response.stream(_CHUNK_BYTES, decode_content=False):
            advance(file.write(chunk))
