"""One streaming pass from a corpus to a file or folder in another format."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from asrdata.data.clips import Clip
from asrdata.data.formats.cuts_writer import cut_from_clip, trusted_cut
from asrdata.data.formats.nemo_writer import row_from_clip, trusted_row
from asrdata.data.formats.shard_writers import (
    clear_shar_folder,
    clear_tarred_folder,
    is_own_shar_file,
    is_own_tarred_file,
    store,
    write_shar,
    write_tarred,
)
from asrdata.data.ledger import Ledger, RowCounts
from asrdata.data.passes import Task, map_clips, run_pass, split_into_tasks
from asrdata.data.reading import count_utterances, read_utterances
from asrdata.data.sources import Corpus
from asrdata.data.utterance import Row, Utterance
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.parallel import Jobs, split_into_blocks

FORMATS = ("cuts", "nemo", "tarred", "shar", "kaldi")
ROWS_PER_SHARD = 1000

_encoder = msgspec.json.Encoder()


def write_manifest(
    corpus: Corpus,
    to: str,
    path: Path,
    outputs: Outputs,
    ledger: Ledger,
    *,
    trust_manifest: bool,
    jobs: Jobs,
) -> RowCounts:
    """Write `cuts` or `nemo`: JSON lines that point at the audio where it lies."""
    from_clip: Callable[[Clip], Row] = cut_from_clip
    from_row: Callable[[Utterance], Row] = trusted_cut
    if to == "nemo":
        folder = os.path.abspath(path.parent)
        from_clip = functools.partial(row_from_clip, folder=folder)
        from_row = functools.partial(trusted_row, folder=folder)
    outputs.claim_file(path)
    utterances = read_utterances(corpus, ledger)
    if trust_manifest:
        rows = _trusted(from_row, utterances, ledger)
    else:
        clips = map_clips(
            from_clip,
            utterances,
            ledger,
            jobs=jobs,
            decoding=False,
            title="Converting",
        )
        rows = ((clip.duration, row) for clip, row in clips)
    with outputs.open(path) as stream:
        return ledger.close(*write_rows(rows, stream))


def write_rows(rows: Iterable[tuple[float, Row]], stream: BinaryIO) -> tuple[int, float]:
    """Write (seconds, row) pairs as JSON lines, and return their number and total seconds."""
    count, seconds = 0, 0.0
    # Few enough that the rows die young: the garbage collector would otherwise walk them all.
    for block in split_into_blocks(rows, 64):
        durations, written = zip(*block, strict=True)
        stream.write(_encoder.encode_lines(written))
        count, seconds = count + len(block), seconds + sum(durations)
    return count, seconds


def write_shards(
    corpus: Corpus,
    to: str,
    folder: Path,
    outputs: Outputs,
    ledger: Ledger,
    *,
    shards: int | None,
    jobs: Jobs,
) -> tuple[RowCounts, int]:
    """Write `tarred` or `shar`, in shards of equal size and in source order."""
    outputs.claim_folder(folder, is_own_tarred_file if to == "tarred" else is_own_shar_file)
    total = count_utterances(corpus)
    shards = min(total, shards or math.ceil(total / ROWS_PER_SHARD))
    if to == "tarred":
        clear_tarred_folder(folder, shards, outputs)
    else:
        clear_shar_folder(folder, outputs)
    stored = map_clips(
        store,
        read_utterances(corpus, ledger),
        ledger,
        jobs=jobs,
        decoding=True,
        title="Packing",
        total=total,
    )
    count, seconds = 0, 0.0

    def shard_number(item: tuple[Clip, object]) -> int:
        nonlocal count, seconds
        count, seconds = count + 1, seconds + item[0].duration
        return (count - 1) * shards // total

    groups = (group for _, group in itertools.groupby(stored, shard_number))
    written = (write_tarred if to == "tarred" else write_shar)(groups, folder, outputs)
    return ledger.close(count, seconds), written


def _trusted(
    from_row: Callable[[Utterance], Row], utterances: Iterable[Utterance], ledger: Ledger
) -> Iterator[tuple[float, Row]]:
    tasks = split_into_tasks(utterances, decoding=False)

    def convert_task(task: Task) -> list[tuple[float, Row]]:
        return [(utterance.duration, row) for utterance, row in task.map_utterances(from_row)]

    # Without audio there is nothing to wait for, so more workers would only slow it down.
    for rows in run_pass(convert_task, tasks, ledger, jobs=1, title="Converting"):
        yield from rows
