"""URLs as paths, and keeping their credentials out of sight.

The name of a source goes into reports, states and the cache. So as soon as a URL names one, its
user, password and query move into this process's memory, and a label takes their place:
`https://ann:secret@host/a.json?signature=x` becomes `https://hidden-0123456789abcdef@host/a.json`.
That name has a folder and an extension as any path does, and its neighbours share its credentials.
"""

import hashlib
import posixpath
import re
from typing import NamedTuple

from asrdata.errors import URL_USER, redact_urls

WEB_SCHEMES = ("http", "https")

_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_PARTS = re.compile(rf"([^:]+)://(?:({URL_USER})@)?([^/?]*)(.*)", re.DOTALL)
_LABEL = re.compile(r"hidden-[0-9a-f]{16}")
_SLASHES_IN_JSON = (b"://", b":\\/")


class Credentials(NamedTuple):
    user: str = ""  # with its password, as `user:password`
    query: str = ""


class Url(NamedTuple):
    """The parts of a URL."""

    scheme: str
    host: str  # or bucket
    path: str  # from its first slash on
    credentials: Credentials

    @property
    def store(self) -> str:
        """The bucket or the server, such as `s3://speech`."""
        return f"{self.scheme}://{self.host}"


_credentials_by_label: dict[str, Credentials] = {}


def is_url(path: object) -> bool:
    """Tell whether a path is a URL, of any scheme. A `Path` is never one."""
    return isinstance(path, str) and "://" in path and _SCHEME.match(path) is not None


def split_url(url: str) -> Url:
    """Split a URL as it is written. A label counts as its user."""
    parts = _PARTS.fullmatch(url)
    assert parts is not None
    scheme, path, query = parts[1].lower(), parts[4], ""
    if scheme in WEB_SCHEMES:  # In the name of an object, a question mark is a letter.
        path, _, query = path.partition("?")
    return Url(scheme, parts[3], path, Credentials(parts[2] or "", query))


def hide_credentials(path: str) -> str:
    """Put a label in the place of a URL's credentials. Any other path is returned as it is."""
    if not is_url(path):
        return path
    url = split_url(path)
    user, query = url.credentials
    if not query and (not user or _LABEL.fullmatch(user)):
        return path
    # Without the password, the label gives no way to guess it, and outlasts a change of it.
    known_by = ascii((url.store, user.partition(":")[0], query))
    label = f"hidden-{hashlib.sha256(known_by.encode()).hexdigest()[:16]}"
    _credentials_by_label[label] = reveal_credentials(path).credentials
    return f"{url.scheme}://{label}@{url.host}{url.path}"


def reveal_credentials(name: str) -> Url:
    """Split a URL, with what its label stands for. A label from another run stands for nothing."""
    url = split_url(name)
    if not _LABEL.fullmatch(url.credentials.user):
        return url
    hidden = _credentials_by_label.get(url.credentials.user, Credentials())
    return url._replace(credentials=Credentials(hidden.user, url.credentials.query or hidden.query))


def export_credentials(names: list[str]) -> dict[str, Credentials]:
    """Collect what the labels in these URLs stand for, to hand it to a worker."""
    labels = {split_url(name).credentials.user for name in names}
    return {label: _credentials_by_label[label] for label in labels & _credentials_by_label.keys()}


def import_credentials(credentials_by_label: dict[str, Credentials]) -> None:
    """Take over what `export_credentials` has collected in another process."""
    _credentials_by_label.update(credentials_by_label)


def holds_credentials(json_text: bytes) -> bool:
    """Tell whether some URL in a JSON text has a user, a password or a query."""
    if not any(slashes in json_text for slashes in _SLASHES_IN_JSON):
        return False
    text = json_text.replace(b"\\/", b"/").decode(errors="replace")
    return redact_urls(text) != text


def join_url(folder: str, relative: str) -> str:
    """Join a relative path to a folder's URL, and resolve its dots, as no server will."""
    path = split_url(folder).path
    joined = posixpath.join("/", path.lstrip("/"), relative)
    return folder.removesuffix(path) + posixpath.normpath(joined)
