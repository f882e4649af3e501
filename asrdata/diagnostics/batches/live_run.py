"""The run of a live sampler. Lhotse's is replayed from one pass over its cuts, or else recorded."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from asrdata.config.reading import ReadOptions
from asrdata.data.table import Table, read_table
from asrdata.diagnostics.batches.run import Run
from asrdata.errors import UsageError, counted
from asrdata.live.recording import record_sampler
from asrdata.live.replaying import CannotReplay, make_replay, read_once
from asrdata.live.samplers import (
    LiveLoader,
    fills_buckets_in_a_thread,
    has_limit,
    list_maps,
    read_settings,
)
from asrdata.live.transforms import Effects, model_transforms
from asrdata.sampling.building import find_schedule_class, make_schedule
from asrdata.sampling.schedule import Method, Schedule
from asrdata.sampling.schedules.recorded import RecordedSchedule
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.supply import select_rows

_THREAD_DOUBT = "That is without concurrent=True, under which batches depend on timing."


@dataclass(frozen=True)
class LiveRun(Run):
    """A run whose schedule does not follow from its `config` alone."""

    method_when_changed: Method | None = None  # with other settings, or without some rows
    bins_estimate_rows: int | None = None  # if the sampler has estimated its bins from so many

    @property
    def maps_batches(self) -> bool:
        return isinstance(self.schedule, RecordedSchedule) and self.schedule.changes_cuts

    def _remake(self, config: SamplerConfig, options: ReadOptions) -> Run:
        is_shorter = config.epochs <= self.config.epochs
        has_same_rows = options == self.supply.options and not self.removed
        if is_shorter and has_same_rows and replace(self.config, epochs=config.epochs) == config:
            schedule = copy.copy(self.schedule)
            schedule.config = config
            return replace(self, schedule=schedule)
        rows = self.bins_estimate_rows
        if rows and not has_same_rows and config.bins == self.config.bins:
            # A sampler that is made from other cuts estimates other bins.
            config = replace(config, bins=None, bins_estimate_rows=rows)
        changed = replace(super()._remake(config, options), method=self.method_when_changed)
        assert isinstance(changed, LiveRun)
        return (
            changed
            if config.bins == self.config.bins
            else replace(changed, bins_estimate_rows=None)
        )


def read_live_run(
    live: LiveLoader, options: ReadOptions, length: Mapping[str, Any], *, compares_epochs: bool
) -> Run:
    """Describe all ranks of a sampler from epoch 0 on. It is left as it is.

    `length` may have `epochs` and `steps`. `compares_epochs` asks for at least two epochs.
    """
    fields = {**read_settings(live.sampler), **length, "world_size": live.world_size}
    effects = model_transforms(live.cut_transforms)
    if fills_buckets_in_a_thread(live.sampler):
        effects.doubts.append(_THREAD_DOUBT)
    reason = live.explain_recording()
    if reason is None:
        try:
            return _replay(live, options, SamplerConfig(**fields, **effects.fields), effects)
        except CannotReplay as obstacle:
            reason = str(obstacle)
    settings = SamplerConfig(**length)
    epochs = max(settings.epochs, 2 if compares_epochs else 1)
    table, recording = record_sampler(live, options, epochs, settings.steps)
    if not has_limit(fields):
        fields["batch_size"] = max(int(epoch.sizes.max(initial=1)) for epoch in recording.sampled)
    # The recording has been through the sampler's maps. A run with other settings has not.
    all_effects = model_transforms([*list_maps(live.sampler), *live.cut_transforms])
    config = SamplerConfig(**fields, **all_effects.fields)
    schedule = RecordedSchedule(
        select_rows(table, config),
        config,
        recording,
        loading=SamplerConfig(**effects.fields),
        name=live.name,
        reason=reason,
    )
    return LiveRun(
        schedule,
        notes=effects.list_warnings(),
        method=effects.qualify(schedule.method),
        method_when_changed=all_effects.qualify(_describe_stand_in(live)),
    )


def describe_own_loader(live: LiveLoader, length: Mapping[str, Any], tokenizer: Any = None) -> Run:
    """Take the schedule that a `PlannedSampler` or a `PlannedLoader` trains with.

    `tokenizer` counts the tokens in place of the sampler's own, if that changes no batch.
    """
    position, store = live.sampler._position, getattr(live.sampler, "_store", None)
    position.update_ranks()
    # A `min_speed` would make it plan other batches than it does.
    effects = model_transforms([*list_maps(live.sampler), *live.cut_transforms], models_speed=False)
    table = None if store is None else store.read_as_files()
    schedule = position.remake_schedule(table, **length, **effects.fields)
    if tokenizer is not None:
        recounted = _count_tokens_again(schedule.supply.table, tokenizer)
        is_same = np.array_equal(recounted.tokens, schedule.supply.table.tokens)
        if not is_same and (position.loading or _plans_by_tokens(schedule)):
            raise UsageError(
                "These batches depend on the tokens, and were planned with another tokenizer. "
                "Give the tokenizer to PlannedSampler, from_sampler or make_dataloader."
            )
        schedule = position.remake_schedule(recounted, **length, **effects.fields)
    method = schedule.method
    if list_maps(live.sampler):
        note = "The rows are this sampler's, before the functions given to its `map`."
        method = Method("simulation", note)
    elif store is not None and len(schedule.supply.table) < len(store.table):
        method = Method("simulation", "This sampler also draws the cuts that are left out here.")
    method = effects.qualify(method)
    doubt = None if method == schedule.method else method
    return Run(schedule, effects.list_warnings(), position.loading, doubt)


def _count_tokens_again(table: Table, tokenizer: Any) -> Table:
    def set_tokenizer(holder: Any) -> Any:
        return replace(holder, options=replace(holder.options, tokenizer=tokenizer))

    files = tuple(tuple(map(set_tokenizer, sources)) for sources in table.corpus.files)
    corpus = replace(set_tokenizer(table.corpus), files=files)
    return read_table(corpus, jobs=1, lists_characters=tokenizer == "chars")


def _plans_by_tokens(schedule: Schedule) -> bool:
    config = schedule.config
    limits_tokens = "U" in (config.budget or "") or config.memory_profile
    has_token_buckets = config.token_buckets > 1 or config.has_token_bins
    return bool(limits_tokens or has_token_buckets or schedule.supply.options.max_tokens)


def _replay(live: LiveLoader, options: ReadOptions, config: SamplerConfig, effects: Effects) -> Run:
    one_pass = read_once(live.sampler, options, epoch=0)
    if not one_pass.has_all_cuts:
        return _simulate_without_bad_cuts(live, one_pass.table, config, effects)
    schedule = make_replay(live.sampler, one_pass, config)
    confirmed = counted(len(one_pass.first_batches), "batch")
    note = f"The cuts were read once, and this {live.name} confirmed its first {confirmed}."
    method = replace(schedule.method, note=f"{schedule.method.note} {note}")
    follows_from_config = type(schedule) is find_schedule_class(config)
    when_changed = schedule.method if follows_from_config else _describe_stand_in(live)
    return LiveRun(
        schedule,
        notes=effects.list_warnings(),
        method=effects.qualify(method),
        method_when_changed=effects.qualify(when_changed),
        bins_estimate_rows=_find_bins_estimate_rows(live.sampler, schedule),
    )


def _find_bins_estimate_rows(sampler: Any, schedule: Schedule) -> int | None:
    """Find from how many cuts a sampler has estimated its bins. None means that it was given them.

    Lhotse does not keep which it was, so this estimates them again.
    """
    rows: int | None = getattr(sampler, "num_cuts_for_bins_estimate", None)
    config = schedule.config
    if not (rows and config.bins) or config.bucket_batch_sizes:
        return None
    estimating = replace(config, bins=None, bins_estimate_rows=rows)
    is_same = tuple(make_schedule(schedule.supply, estimating).bins) == tuple(schedule.bins)
    return rows if is_same else None


def _simulate_without_bad_cuts(
    live: LiveLoader, table: Table, config: SamplerConfig, effects: Effects
) -> Run:
    note = f"This {live.name} also draws the cuts that are left out here, so its batches differ."
    schedule = make_schedule(select_rows(table, config), config)
    return Run(
        schedule, effects.list_warnings(), method=effects.qualify(Method("simulation", note))
    )


def _describe_stand_in(live: LiveLoader) -> Method:
    return Method("simulation", f"These settings on one pass over the cuts of this {live.name}.")
