"""Getting the bytes that workers make into an output file, without holding or relaying many.

A task cannot know where its bytes belong, since that depends on all tasks before it. So a worker
packs them into a parcel, the caller gives the parcel its place, and it is then copied there. On a
cluster, parcels are files beside the output, and workers do the copying too.
"""

import contextlib
import functools
import io
import os
import secrets
import shutil
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from asrdata.runtime.parallel import Cluster, Jobs, explain_worker_failures

_MAX_BYTES_IN_MEMORY = 32 << 20
_COPY_BYTES = 4 << 20


@dataclass(frozen=True)
class Parcel:
    """The bytes of one task, or the file that holds them."""

    content: bytes | Path
    size: int


@dataclass(frozen=True)
class Depot:
    """The folder in which workers leave what they have made."""

    folder: Path  # absolute
    takes_every_parcel: bool  # Otherwise it takes only those that are too large for memory.

    def is_reachable(self) -> bool:
        """Tell whether this machine can write here. A cluster's worker may see only the audio."""
        return os.access(self.folder, os.W_OK)

    def name_entry(self) -> Path:
        """Name a new file or folder. A task that a cluster runs twice gets two."""
        return self.folder / secrets.token_hex(8)


class ParcelWriter:
    """Collects a task's bytes: in memory, until they are better off in the depot."""

    def __init__(self, depot: Depot) -> None:
        self._depot = depot
        self._stream: BinaryIO = io.BytesIO()
        self._path: Path | None = None
        self._bytes_in_memory = 0 if depot.takes_every_parcel else _MAX_BYTES_IN_MEMORY
        self._may_move = depot.is_reachable()
        self.size = 0

    def write(self, content: bytes) -> None:
        self.size += len(content)
        if self._may_move and self.size > self._bytes_in_memory:
            self._move_to_depot()
        self._stream.write(content)

    def cut_back(self, size: int) -> None:
        """Take back all but the first `size` bytes, as when a row turns out to be bad midway."""
        self.size = self._stream.seek(size)
        self._stream.truncate()

    def finish(self) -> Parcel:
        return Parcel(self._path or self._read_memory(), self.size)

    def close(self) -> None:
        self._stream.close()

    def _read_memory(self) -> bytes:
        assert isinstance(self._stream, io.BytesIO)
        return self._stream.getvalue()

    def _move_to_depot(self) -> None:
        so_far = self._read_memory()
        self._path, self._may_move = self._depot.name_entry(), False
        self._stream = self._path.open("wb")
        self._stream.write(so_far)


@dataclass(frozen=True)
class Delivery:
    """A range of a parcel's bytes, and its place in a file that exists."""

    start: int
    size: int
    file: Path  # absolute
    offset: int


class Courier:
    """Copies parcels to their places. It runs in the caller, and uses a cluster if there is one."""

    def __init__(self, depot: Depot, cluster: Cluster | None) -> None:
        self.depot, self._cluster = depot, cluster
        self._under_way: deque[tuple[Future[bool], Path, list[Delivery]]] = deque()

    def deliver(self, parcel: Parcel, deliveries: list[Delivery]) -> None:
        """Start to copy the parts of a parcel. They are sure to be there only after `wait`."""
        content = parcel.content
        if isinstance(content, bytes):
            _copy_ranges(io.BytesIO(content), deliveries)
        elif self._cluster is None:
            _copy_file(content, deliveries)
            content.unlink()
        else:
            with explain_worker_failures():
                future = self._cluster.executor.submit(_copy_if_reachable, content, deliveries)
                most = 4 * self._cluster.slots()
            self._under_way.append((future, content, deliveries))
            while len(self._under_way) > most:
                self._wait_for_oldest()

    def wait(self) -> None:
        """Wait until every parcel so far is in its place."""
        while self._under_way:
            self._wait_for_oldest()

    def cancel(self) -> None:
        for future, _, _ in self._under_way:
            future.cancel()

    def _wait_for_oldest(self) -> None:
        future, path, deliveries = self._under_way[0]
        with explain_worker_failures():
            was_copied = future.result()
        if not was_copied:
            _copy_file(path, deliveries)
        # Only now: a cluster repeats a copy whose worker it loses before the result is fetched.
        path.unlink()
        self._under_way.popleft()


@contextlib.contextmanager
def open_courier(output: Path, jobs: Jobs) -> Iterator[Courier]:
    """Make a depot in a folder that we have claimed. At the end, all parcels are in their places.

    The depot has a random name, so that a worker cannot mistake a folder of its own machine for it.
    """
    for leftover in output.glob(".asrdata-parcels-*"):  # of a run that was killed
        shutil.rmtree(leftover, ignore_errors=True)
    folder = output / f".asrdata-parcels-{secrets.token_hex(8)}"
    cluster = jobs if isinstance(jobs, Cluster) and not jobs.is_local else None
    courier = Courier(Depot(folder, takes_every_parcel=cluster is not None), cluster)
    try:
        folder.mkdir()
        yield courier
        courier.wait()
    finally:
        courier.cancel()
        _remove_depot(folder)


def _remove_depot(folder: Path) -> None:
    # Workers that are still busy after a failure cannot add to it under another name.
    with contextlib.suppress(OSError):
        folder = folder.rename(f"{folder}-closed")
    shutil.rmtree(folder, ignore_errors=True)


def _copy_if_reachable(parcel: Path, deliveries: list[Delivery]) -> bool:
    """Copy a parcel on a cluster's worker, and say whether that worker could."""
    if not all(os.access(delivery.file, os.W_OK) for delivery in deliveries):
        return False
    if not os.access(parcel, os.R_OK):
        return False
    # Without this flag, an NFS client writes whole pages, over the bytes of the next parcel.
    _copy_file(parcel, deliveries, os.O_DSYNC)
    return True


def _copy_file(parcel: Path, deliveries: list[Delivery], flags: int = 0) -> None:
    with parcel.open("rb") as source:
        _copy_ranges(source, deliveries, flags)


def _copy_ranges(source: BinaryIO, deliveries: list[Delivery], flags: int = 0) -> None:
    open_existing = functools.partial(_open_for_writing, flags)
    for delivery in deliveries:
        source.seek(delivery.start)
        with open(delivery.file, "wb", opener=open_existing) as target:
            target.seek(delivery.offset)
            for copied in range(0, delivery.size, _COPY_BYTES):
                wanted = min(_COPY_BYTES, delivery.size - copied)
                if target.write(source.read(wanted)) < wanted:
                    raise OSError(f"a worker's part of {delivery.file} is cut short")


def _open_for_writing(flags: int, path: str, _usual_flags: int) -> int:
    """Open a file without creating or emptying it."""
    return os.open(path, os.O_WRONLY | flags)
