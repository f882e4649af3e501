"""What a worker in another process must know to read a source's remote files."""

from collections.abc import Iterable
from typing import Any

from asrdata.runtime.remote import urls
from asrdata.runtime.remote.files import forget_files
from asrdata.runtime.remote.permission import get_call_id, permit
from asrdata.runtime.remote.urls import Credentials, is_url, split_url

_served_calls: set[str] = set()


class Access:
    """The stores in which a source's files lie. Unpickling it lets a worker open them too."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        names = list(filter(is_url, paths))
        self.stores = frozenset(split_url(name).store for name in names)
        self._credentials = urls.export_credentials(names)
        self._call_id = get_call_id()

    def __reduce__(self) -> tuple[Any, ...]:
        return _grant_access, (self.stores, self._credentials, self._call_id)


def _grant_access(
    stores: frozenset[str], credentials: dict[str, Credentials], call_id: str
) -> Access:
    if call_id not in _served_calls:
        _served_calls.add(call_id)
        forget_files()  # A cluster's worker outlives a call, and files change between two.
    urls.import_credentials(credentials)
    for store in stores:
        permit(store)
    access = Access(stores)
    access._credentials, access._call_id = credentials, call_id
    return access
