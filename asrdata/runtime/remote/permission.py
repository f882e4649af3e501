"""Which URLs may be opened: those in a store that the caller has named, or all with `allow_remote`.

A store is a bucket or a server. `storage` treats any other URL as a file that is not there, so a
manifest or a config can never make us send a request by itself, whichever code looks at its paths.
"""

import contextlib
import contextvars
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field

from asrdata.runtime.remote.urls import is_url, split_url


@dataclass
class _Call:
    """What one call permits."""

    allows_all: bool
    stores: set[str] = field(default_factory=set)
    id: str = field(default_factory=secrets.token_hex)


# A call's result may read on long after it, and in other threads, so its stores stay open.
_open_stores: set[str] = set()
_current_call: contextvars.ContextVar[_Call | None] = contextvars.ContextVar("call", default=None)


def permit(path: object) -> None:
    """Let the store of a URL be opened. Any other path is passed over."""
    if isinstance(path, str) and is_url(path):
        store = split_url(path).store
        _open_stores.add(store)
        if call := _current_call.get():
            call.stores.add(store)


def is_permitted(url: str) -> bool:
    """Tell whether a URL may be opened."""
    call = _current_call.get()
    if call and call.allows_all:
        permit(url)
    return split_url(url).store in (call.stores if call else _open_stores)


@contextlib.contextmanager
def start_afresh(*, allow_remote: bool) -> Iterator[None]:
    """Let nothing that earlier calls have permitted count while a call finds its inputs."""
    token = _current_call.set(_Call(allow_remote))
    try:
        yield
    finally:
        _current_call.reset(token)


def get_call_id() -> str:
    """Get what tells the call that is finding its inputs from all others, or "" outside one."""
    call = _current_call.get()
    return call.id if call else ""
