"""Fetching the remote audio of many rows at once, just before they are worked on one by one.

A request spends most of its time waiting. What is fetched here stays in the memory of
`runtime/remote`, where the work then finds it, so this changes no result.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from asrdata.audio.headers import read_info
from asrdata.audio.location import open_bytes
from asrdata.data.audio_paths import list_remote_audio
from asrdata.data.paths import find_holding_url, locate_audio
from asrdata.data.utterance import Utterance
from asrdata.errors import RowError
from asrdata.runtime import storage
from asrdata.runtime.parallel import split_into_blocks

Extent = Literal["status", "header", "whole"]

_REQUESTS_AT_ONCE = 16
_ROWS_AT_ONCE = 256
# Audio beyond this, such as that of a large batch, might be dropped again before its turn.
_MOST_SECONDS = 1200.0
_LARGEST_WHOLE_BYTES = 4 << 20


def prefetch_audio(utterances: Sequence[Utterance], extent: Extent) -> None:
    """Fetch the status of the rows' remote files, also their headers, or also all their bytes."""
    sources = {utterance.source for utterance in utterances}
    if not any(source.access.stores or source.options.allow_remote for source in sources):
        return
    wanted = dict(_list_files(utterances, extent))
    if len(wanted) > 1:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            # After an outage, this raises and cancels the requests that have not started.
            list(threads.map(_fetch_file, wanted, wanted.values()))


def prefetch_missing_durations(utterances: Sequence[Utterance]) -> Iterator[Utterance]:
    """Yield the utterances, and fetch ahead the headers of those that state no duration."""
    for block in split_into_blocks(utterances, _ROWS_AT_ONCE):
        prefetch_audio([one for one in block if not (one.duration or one.skipped)], "header")
        yield from block


def prefetch_headers(utterances: Iterable[Utterance]) -> Iterator[Utterance]:
    """Yield the utterances, and fetch ahead the headers of those that are not cuts."""
    for block in split_into_blocks(utterances, _ROWS_AT_ONCE):
        prefetch_audio([one for one in block if not one.is_cut], "header")
        yield from block


def _list_files(utterances: Sequence[Utterance], extent: Extent) -> Iterator[tuple[str, Extent]]:
    """Yield each URL, with how much to fetch of it. Shards are read ahead by themselves."""
    seconds = 0.0
    for utterance in utterances:
        source = utterance.source
        if source.shards or source.format.keeps_audio_in_shards:
            continue
        seconds += utterance.duration
        if extent == "whole" and seconds > _MOST_SECONDS:
            extent = "header"
        with contextlib.suppress(RowError):  # The work itself reports it.
            for url in list_remote_audio(utterance):
                yield url, extent


def _fetch_file(url: str, extent: Extent) -> None:
    if extent == "status":
        storage.exists(find_holding_url(url))
        return
    with contextlib.suppress(RowError):
        file = locate_audio(url)
        if extent == "whole":
            with open_bytes(file) as stream:
                # The row may be only a segment of a long recording.
                if stream.seek(0, os.SEEK_END) <= _LARGEST_WHOLE_BYTES:
                    stream.seek(0)
                    stream.read()
        read_info(file)
