"""The drop-in's short cut: a live sampler's worst batches, from one pass over its cuts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from lhotse import CutSet
from lhotse.dataset.sampling.base import attach_dataloading_info

from asrdata.config.reading import ReadOptions
from asrdata.data.lhotse_objects import to_object
from asrdata.errors import AsrDataError
from asrdata.live.replaying import CannotReplay, make_replay, read_once
from asrdata.live.samplers import LiveLoader, read_settings
from asrdata.runtime.parallel import map_tasks
from asrdata.sampling.criteria import Criterion, evaluate
from asrdata.sampling.epoch import RowNumbers
from asrdata.sampling.schedule import Schedule
from asrdata.sampling.settings import SamplerConfig

Place = tuple[int, int]  # an epoch, and a step in it
Peak = tuple[float, Place, RowNumbers]


def replay_worst_batches(
    sampler: Any, epochs: int, options: ReadOptions, criteria: Mapping[str, Criterion]
) -> list[CutSet]:
    """List the batches of this rank that are the worst under some criterion, in order of time.

    Raises `CannotReplay` if only running the sampler can tell.
    """
    if reason := LiveLoader(sampler).explain_recording():
        raise CannotReplay(reason)
    try:
        schedule = _read_schedule(sampler, options)
        places = _find_worst_places(schedule, sampler, epochs, criteria)
        return _fetch_batches(schedule, [places[place] for place in sorted(places)], sampler)
    except AsrDataError as error:  # Lhotse samples cuts, and takes settings, that we refuse.
        raise CannotReplay(f"reading it gave: {error}") from error


def _read_schedule(sampler: Any, options: ReadOptions) -> Schedule:
    config = SamplerConfig(**read_settings(sampler), world_size=sampler.world_size)
    one_pass = read_once(sampler, options, sampler.epoch, needs_exact_cuts=True)
    if not one_pass.has_all_cuts:
        raise CannotReplay("some of its cuts are bad, or marked with _skipme")
    schedule = make_replay(sampler, one_pass, config)
    if not schedule.eligible.all():
        raise CannotReplay("some of its cuts fit no bucket")
    return schedule


def _find_worst_places(
    schedule: Schedule, sampler: Any, epochs: int, criteria: Mapping[str, Criterion]
) -> dict[Place, RowNumbers]:
    def list_peaks(epoch: int) -> list[tuple[str, Peak]]:
        peaks = []
        for piece in schedule.pieces(epoch):
            own = piece.select(np.flatnonzero(piece.ranks == sampler.rank))
            shapes = schedule.measure(own, epoch)
            for name, criterion in criteria.items():
                values = evaluate(name, criterion, shapes)
                at = int(values.argmax())
                peaks.append(
                    (name, (values[at], (epoch, int(own.steps[at])), own.batch(at).copy()))
                )
        return peaks

    worst: dict[str, Peak] = {}
    jobs = 1 if schedule.method.name == "recording" else None  # Lhotse holds the GIL.
    for peaks in map_tasks(list_peaks, range(sampler.epoch, sampler.epoch + epochs), jobs):
        for name, peak in peaks:
            if name not in worst or peak[0] > worst[name][0]:
                worst[name] = peak
    return {place: rows for _, place, rows in worst.values()}


def _fetch_batches(schedule: Schedule, batches: list[RowNumbers], sampler: Any) -> list[CutSet]:
    if not batches:
        return []
    utterances = iter(schedule.supply.fetch_utterances(np.concatenate(batches)))
    cut_sets = [CutSet.from_cuts(to_object(next(utterances).row) for _ in rows) for rows in batches]
    for cuts in cut_sets:
        attach_dataloading_info(cuts, rank=sampler.rank, world_size=sampler.world_size)
    return cut_sets
