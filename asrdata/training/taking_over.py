"""Turning a Lhotse sampler into the arguments of a `PlannedSampler`."""

from typing import Any

from lhotse import CutSet
from lhotse.dataset.dataloading import get_rank, get_world_size

from asrdata.errors import UsageError
from asrdata.live.copies import copy_for_one_pass, copy_stages
from asrdata.live.samplers import (
    Fields,
    get_filter,
    has_limit,
    list_cut_sets,
    read_settings,
)
from asrdata.live.stages import get_lhotse_class_name, repeats_for_ever, vars_of, walk_stages

_ARGUMENTS = (
    *("batch_duration", "batch_size", "quadratic_duration", "bucket_batch_sizes"),
    *("num_buckets", "shuffle", "seed"),
)
_LIMITS = ("batch_duration", "batch_size", "quadratic_duration", "bucket_batch_sizes", "bins")
_REPLACING_LIMITS = ("budget", "memory_profile")


def take_cuts(sampler: Any) -> CutSet:
    """Give the cuts that reach a sampler, once each and in the same order on every rank."""
    name, cut_sets = type(sampler).__name__, list_cut_sets(sampler)
    if len(cut_sets) != 1 or get_lhotse_class_name(sampler) == "WeightedSimpleCutSampler":
        raise UsageError(
            f"This {name} does not draw evenly from one CutSet, so it cannot be taken over. Give "
            "its CutSets yourself: PlannedSampler([a, b], weights=[...])."
        )
    if any(map(repeats_for_ever, walk_stages(sampler))):
        raise UsageError(
            f"The cuts of this {name} repeat for ever, and an epoch is planned whole. Give them as "
            "they are before they repeat, with the weights of any mux: "
            "PlannedSampler([a, b], weights=[...])."
        )
    cuts = copy_for_one_pass(cut_sets[0])
    cuts = cuts if isinstance(cuts, CutSet) else CutSet(cuts)
    keeps = copy_stages(get_filter(sampler))
    return cuts if keeps is None else cuts.filter(keeps)


def take_settings(sampler: Any, changes: Fields) -> Fields:
    """Give a sampler's limits, order and ranks, with the caller's changes."""
    fields = read_settings(sampler)
    settings = {name: fields[name] for name in _ARGUMENTS if fields.get(name) is not None}
    if "bucket_batch_sizes" in settings:
        settings["bins"] = fields["bins"]
    # A BucketingSampler leaves its ranks to the samplers of its buckets.
    ranked = vars_of(sampler).get("bucket_samplers", [sampler])[0]
    if (ranked.rank, ranked.world_size) != (get_rank(), get_world_size()):
        settings.update(rank=ranked.rank, world_size=ranked.world_size)
    if changes.keys() & set(_REPLACING_LIMITS):
        settings = {name: value for name, value in settings.items() if name not in _LIMITS}
    elif changes.keys() & {"batch_duration", "batch_size"}:
        settings.pop("bucket_batch_sizes", None)
        settings.pop("bins", None)
    elif not has_limit(settings):
        raise UsageError(
            f"This {type(sampler).__name__} has a constraint of its own, which cannot be taken "
            "over. Add a limit, such as batch_duration or budget."
        )
    return {**settings, **changes}
