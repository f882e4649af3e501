"""Writing shards, for the formats that hold their own audio.

Workers make the members of the tars, with their headers. The caller only decides in which shard
each row goes, and writes the rows.
"""

import contextlib
import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from asrdata.data.clip_chunks import is_long
from asrdata.data.clips import Clip
from asrdata.data.formats.packing import PackedAudio, pack_audio, pack_long_audio
from asrdata.data.formats.tar_members import MemberWriter, measure_whole_tar
from asrdata.data.passes import Task, run_pass, split_into_tasks
from asrdata.data.row_writing import work_on_own_text
from asrdata.data.utterance import Row, Utterance
from asrdata.errors import RowError
from asrdata.runtime.parcels import Courier, Delivery, Depot, Parcel, ParcelWriter, open_courier

if TYPE_CHECKING:
    from asrdata.data.convert import Conversion


@dataclass(frozen=True, kw_only=True)
class ShardLayout:
    """What a format puts into its shards."""

    # Runs in the caller on all rows in order, and gives the name of each one's members.
    name_members: Callable[[list[Utterance]], list[str]]
    # Runs on a worker. It adds a clip's members under that name, and returns the clip's row.
    add_clip: Callable[[MemberWriter, str, Clip, PackedAudio], Row]
    # These two get the number of a shard. Its rows come in blocks.
    name_tar: Callable[[int], Path]
    write_rows: Callable[[int, Iterable[list[Row]]], None]


@dataclass
class _NamedTask(Task):
    names: dict[str, str] = field(default_factory=dict)  # of the members, by the row's id


class _PackedTask(NamedTuple):
    parcel: Parcel  # the members of all rows
    rows: list[Row]
    bounds: list[int]  # where each row's members start in the parcel, and where the last ends
    seconds: list[float]


def write_shards(conversion: "Conversion", layout: ShardLayout) -> None:
    """Pack the usable rows into as many equal shards as the conversion counts."""
    selection = conversion.select_rows()
    tasks = (
        _name_task(task.utterances, layout)
        for task in split_into_tasks(selection.read_utterances(), decoding=True)
    )
    with open_courier(conversion.outputs.absolute(conversion.path), conversion.jobs) as courier:
        results = run_pass(
            functools.partial(_pack_task, layout.add_clip, courier.depot),
            tasks,
            selection.ledger,
            jobs=conversion.jobs,
            title="Packing",
            total=len(selection),
        )
        tars = _Tars(conversion, layout.name_tar, courier)
        with contextlib.closing(results):
            blocks = itertools.chain.from_iterable(map(tars.add_task, results))
            for number, of_shard in itertools.groupby(blocks, operator.itemgetter(0)):
                layout.write_rows(number, (rows for _, rows in of_shard))
    tars.finish()


class _Tars:
    """Gives each row's members their place in the tar of a shard."""

    def __init__(
        self, conversion: "Conversion", name_tar: Callable[[int], Path], courier: Courier
    ) -> None:
        self._conversion, self._name_tar, self._courier = conversion, name_tar, courier
        self._shards, self._total_rows = conversion.count_shards(), len(conversion.select_rows())
        self._files: list[Path] = []
        self._sizes: list[int] = []

    def add_task(self, packed: _PackedTask) -> list[tuple[int, list[Row]]]:
        """Send a task's members to their tars, and return its rows by the number of their shard."""
        rows_before = self._conversion.utterances_written
        blocks, deliveries, start = [], [], 0
        while start < len(packed.rows):
            number = (rows_before + start) * self._shards // self._total_rows
            stop = min(len(packed.rows), self._find_first_row(number + 1) - rows_before)
            blocks.append((number, packed.rows[start:stop]))
            deliveries.append(self._reserve(number, packed.bounds[start], packed.bounds[stop]))
            start = stop
        self._courier.deliver(packed.parcel, deliveries)
        self._conversion.utterances_written += len(packed.rows)
        for seconds in packed.seconds:
            self._conversion.seconds_written += seconds
        return blocks

    def finish(self) -> None:
        """End each tar, once all members are in their places."""
        for file, size in zip(self._files, self._sizes, strict=True):
            os.truncate(file, measure_whole_tar(size))
        self._conversion.shards = len(self._files)

    def _find_first_row(self, shard: int) -> int:
        return -(-shard * self._total_rows // self._shards)

    def _reserve(self, shard: int, start: int, stop: int) -> Delivery:
        """Make room for a range of a parcel at the end of a shard's tar."""
        if shard == len(self._files):
            self._files.append(self._conversion.outputs.stage(self._name_tar(shard)))
            self._sizes.append(0)
        delivery = Delivery(start, stop - start, self._files[shard], self._sizes[shard])
        self._sizes[shard] += delivery.size
        return delivery


def _name_task(utterances: list[Utterance], layout: ShardLayout) -> _NamedTask:
    ids = [utterance.id for utterance in utterances]
    names = dict(zip(ids, layout.name_members(utterances), strict=True))
    return _NamedTask(utterances, names=names, decodes=True)


def _pack_task(
    add_clip: Callable[[MemberWriter, str, Clip, PackedAudio], Row], depot: Depot, task: _NamedTask
) -> _PackedTask:
    """Make the members of a task's usable clips. This runs on a worker."""
    rows, bounds, seconds = [], [0], []
    with contextlib.closing(ParcelWriter(depot)) as parcel:
        members = MemberWriter(parcel.write)

        def pack_clip(clip: Clip) -> Row:
            name = task.names[clip.utterance.id]
            try:
                if not is_long(clip):
                    return add_clip(members, name, clip, pack_audio(clip))
                with pack_long_audio(clip, depot.folder if depot.is_reachable() else None) as audio:
                    return add_clip(members, name, clip, audio)
            except RowError:
                parcel.cut_back(bounds[-1])
                raise

        for clip, row in task.map_clips(functools.partial(work_on_own_text, pack_clip)):
            rows.append(row)
            bounds.append(parcel.size)
            seconds.append(clip.duration)
        return _PackedTask(parcel.finish(), rows, bounds, seconds)
