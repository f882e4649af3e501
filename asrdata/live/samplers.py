"""Reading the settings of a live Lhotse sampler, and of the loader around it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lhotse import CutSet
from lhotse.dataset import (
    BucketingSampler,
    DynamicBucketingSampler,
    DynamicCutSampler,
    IterableDatasetWrapper,
    K2SpeechRecognitionDataset,
    RoundRobinSampler,
    SimpleCutSampler,
    ZipSampler,
)
from lhotse.dataset.dataloading import get_world_size
from torch.utils.data import DataLoader

from asrdata.live.stages import explain_changing_order, get_lhotse_class_name, vars_of, walk_stages

_REPLAYED = ("DynamicBucketingSampler", "DynamicCutSampler", "SimpleCutSampler")
_LIMITS = ("batch_duration", "batch_size", "bucket_batch_sizes")
_LAZY_SHUFFLE_ROWS = 10_000  # the buffer of `CutSet.shuffle`, which SimpleCutSampler calls

Fields = dict[str, Any]  # of a `SamplerConfig`


@dataclass(frozen=True)
class LiveLoader:
    """A sampler, with as much as there is around it."""

    sampler: Any
    dataset: Any = None
    wrapper: IterableDatasetWrapper | None = None  # With one, each worker runs the sampler itself.
    loader: "DataLoader[Any] | None" = None

    @classmethod
    def unwrap(cls, given: Any) -> "LiveLoader":
        """Take apart a DataLoader, an IterableDatasetWrapper or a sampler."""
        loader = given if isinstance(given, DataLoader) else None
        wrapper = given if loader is None else loader.dataset
        if isinstance(wrapper, IterableDatasetWrapper):
            return cls(wrapper.sampler, wrapper.dataset, wrapper, loader)
        return cls(given) if loader is None else cls(loader.sampler, loader.dataset, None, loader)

    @property
    def name(self) -> str:
        return type(self.sampler).__name__

    @property
    def cut_transforms(self) -> list[Any]:
        return list(getattr(self.dataset, "cut_transforms", None) or ())

    @property
    def keeps_texts_apart(self) -> bool:
        """Whether a batch has a text for each supervision, also where cuts have been joined."""
        return isinstance(self.dataset, K2SpeechRecognitionDataset)

    @property
    def sampling_workers(self) -> int:
        """How many of a rank's worker processes run a sampler of their own."""
        return 0 if self.wrapper is None or self.loader is None else self.loader.num_workers

    @property
    def world_size(self) -> int:
        sizes = [vars_of(stage).get("world_size") or 1 for stage in walk_stages(self.sampler)]
        if self.wrapper is not None:  # Its sampler usually believes that it is alone.
            start_worker = getattr(self.loader, "worker_init_fn", None)
            stated = getattr(start_worker, "keywords", {}).get("world_size")
            sizes.append(stated or get_world_size())
        return int(max(sizes))

    def explain_recording(self) -> str | None:
        """Say why the batches have to be recorded. None means that a replay can be tried."""
        sampler = self.sampler
        if get_lhotse_class_name(sampler) not in _REPLAYED:
            return "there is no replay of that sampler"
        cut_sets = list_cut_sets(sampler)
        if len(cut_sets) > 1:
            return "it yields tuples"
        if not has_limit(read_settings(sampler)) or _sums_durations(sampler):
            return "it has a constraint of its own"
        if not isinstance(sampler.seed, int):
            return f"its seed is {sampler.seed!r}"
        if list_maps(sampler):
            return "it maps its batches"
        if self.wrapper is not None and max(self.sampling_workers, self.world_size) > 1:
            return "each rank or worker runs a copy of it"
        if self.sampling_workers and getattr(self.loader, "persistent_workers", False):
            return "it runs in a worker that set_epoch does not reach"
        return explain_changing_order(cut_sets[0])


def list_cut_sets(sampler: Any) -> list[Any]:
    """List the CutSets that a sampler draws from in step. One that joins samplers has none."""
    if isinstance(sampler, DynamicBucketingSampler | DynamicCutSampler):
        return list(sampler.cuts)
    if isinstance(sampler, SimpleCutSampler):
        return [sampler.data_source._orig_items]
    if isinstance(sampler, BucketingSampler):
        return list(sampler.cut_sets)
    return []


def list_joined_samplers(sampler: Any) -> list[Any]:
    return list(sampler.samplers) if isinstance(sampler, ZipSampler | RoundRobinSampler) else []


def get_filter(sampler: Any) -> Callable[[Any], bool] | None:
    """Get what was given to a sampler's own `filter`, if anything."""
    if isinstance(sampler, BucketingSampler):
        sampler = sampler.bucket_samplers[0]
    predicate: Callable[[Any], bool] = sampler._filter_fn
    return None if get_lhotse_class_name(predicate) == "_filter_nothing" else predicate


def list_maps(sampler: Any) -> list[Callable[[CutSet], CutSet]]:
    """List what was given to a sampler's own `map`."""
    return list(vars_of(sampler).get("_transforms") or ())


def fills_buckets_in_a_thread(sampler: Any) -> bool:
    return any(vars_of(stage).get("concurrent") for stage in walk_stages(sampler))


def has_limit(fields: Fields) -> bool:
    """Tell whether the settings say what limits a batch."""
    return any(fields.get(name) for name in _LIMITS)


def read_settings(sampler: Any) -> Fields:
    """Read the settings of a sampler that we replay, or the nearest to those of any other."""
    if joined := list_joined_samplers(sampler):
        return _join_settings(list(map(read_settings, joined)), isinstance(sampler, ZipSampler))
    fields: Fields = {"kind": "dynamic"}
    if isinstance(sampler, BucketingSampler):
        fields = read_settings(sampler.bucket_samplers[0])
        rows = len(sampler.cut_sets[0])
        fields.update(kind="bucketing", num_buckets=sampler.num_buckets, buffer_size=rows)
    elif isinstance(sampler, DynamicBucketingSampler):
        fields = _read_bucketing_settings(sampler)
    elif isinstance(sampler, DynamicCutSampler):
        limits = _read_limits(sampler.constraint or sampler)
        fields.update(limits, shuffle=bool(sampler.shuffle))
        fields["buffer_size"] = sampler.shuffle_buffer_size
    elif isinstance(sampler, SimpleCutSampler):
        (cuts,) = list_cut_sets(sampler)
        fields.update(_read_limits(sampler.time_constraint), shuffle=bool(sampler.shuffle))
        fields["buffer_size"] = _LAZY_SHUFFLE_ROWS if cuts.is_lazy else max(len(cuts), 1)
    fields["drop_last"] = bool(getattr(sampler, "drop_last", False))
    if isinstance(getattr(sampler, "seed", None), int):
        fields["seed"] = sampler.seed
    return fields


def _read_bucketing_settings(sampler: DynamicBucketingSampler) -> Fields:
    constraint, bins = sampler.constraint, list(sampler.duration_bins)
    fields: Fields = {
        "kind": "bucketing",
        "num_buckets": len(bins) + 1,
        "buffer_size": sampler.buffer_size,
        "sync_buckets": bool(sampler.sync_buckets),
        "shuffle": bool(sampler.shuffle),
    }
    if get_lhotse_class_name(constraint) != "FixedBucketBatchSizeConstraint":
        fields.update(_read_limits(constraint or sampler))
    elif list(constraint.max_seq_len_buckets) == bins:
        fields.update(bucket_batch_sizes=constraint.batch_sizes[: len(bins)], num_buckets=len(bins))
    if has_limit(fields):  # The bins of another constraint need not be seconds.
        fields["bins"] = bins or None
    return fields


def _read_limits(holder: Any) -> Fields:
    """Read the limits of a dynamic sampler or of a TimeConstraint. Another constraint has none."""
    is_sampler = isinstance(holder, DynamicBucketingSampler | DynamicCutSampler)
    if not (is_sampler or get_lhotse_class_name(holder) == "TimeConstraint"):
        return {}
    return {
        "batch_duration": None if holder.max_duration == math.inf else holder.max_duration,
        "batch_size": holder.max_cuts,
        "quadratic_duration": holder.quadratic_duration,
    }


def _sums_durations(sampler: Any) -> bool:
    """Tell whether a sampler's limit is on the sum of the durations, without their padding."""
    state = vars_of(sampler)
    constraint = state.get("constraint") or state.get("time_constraint")
    return bool(getattr(constraint, "concatenate_cuts", False))


def _join_settings(parts: list[Fields], adds_batches: bool) -> Fields:
    """Give the settings of samplers whose batches are merged, or else take turns."""
    first = parts[0]
    fields: Fields = {name: first[name] for name in ("kind", "shuffle", "seed") if name in first}
    fields["drop_last"] = any(part["drop_last"] for part in parts)
    for name in "batch_duration", "batch_size":
        limits = [part[name] for part in parts if part.get(name)]
        if len(limits) == len(parts):
            fields[name] = sum(limits) if adds_batches else max(limits)
    return fields
