"""What can be told of a CutSet or a sampler from the stages that its cuts pass through.

A stage is a sampler, a CutSet or one of Lhotse's lazy iterators. Nothing is iterated here.
"""

import os
from collections.abc import Iterator
from typing import Any

from lhotse.cut import Cut

from asrdata.runtime import storage

# The attributes under which a stage keeps those that it reads from.
LINKS = (
    *("cuts", "source_cuts", "data_source", "_orig_items", "samplers", "bucket_samplers"),
    *("data", "iterator", "iterators", "source", "sources"),
)
# These give the same cuts in the same order on every pass, if their inputs and functions do.
_REPEATING = frozenset(
    (
        *("CutSet", "LazyManifestIterator", "LazyJsonlIterator", "LazySharIterator"),
        *("LazyFilter", "LazyMapper", "LazyFlattener", "LazySlicer", "LazyRepeater"),
        *("LazyIteratorChain", "LazyIteratorMultiplexer", "LazyIndexedManifestIterator"),
    )
)
_ENDLESS = ("StatelessSampler", "LazyInfiniteApproximateMultiplexer")
# A subclass with only these attributes, such as the sampler that `tune` prints, acts as its base.
_INERT_ATTRIBUTES = frozenset(
    (
        *("state_dict", "__module__", "__doc__", "__parameters__", "__slotnames__"),
        *("__firstlineno__", "__static_attributes__"),
    )
)


def get_lhotse_class_name(stage: Any) -> str | None:
    """Get the name of a stage's class, if that is one of Lhotse's own or acts just as one."""
    stage_class = type(stage)
    if len(stage_class.__bases__) == 1 and _only_saves_otherwise(stage_class):
        stage_class = stage_class.__bases__[0]
    return stage_class.__name__ if stage_class.__module__.startswith("lhotse.") else None


def is_list_of_cuts(value: Any) -> bool:
    return isinstance(value, list | tuple) and (not value or isinstance(value[0], Cut))


def list_inputs(stage: Any) -> list[Any]:
    """List the stages that a stage reads from. The list in an eager CutSet is one stage."""
    state = vars_of(stage)
    inputs: list[Any] = []
    for value in (state.get(link) for link in LINKS):
        if isinstance(value, list | tuple) and not is_list_of_cuts(value):
            inputs += value
        elif value is not None:
            inputs.append(value)
    return inputs


def walk_stages(stage: Any) -> Iterator[Any]:
    """Yield a stage, and all that it reads from."""
    yield stage
    for source in list_inputs(stage):
        yield from walk_stages(source)


def repeats_for_ever(stage: Any) -> bool:
    """Tell whether this very stage is one that never ends."""
    kind = get_lhotse_class_name(stage)
    return kind in _ENDLESS or (kind == "LazyRepeater" and stage.times is None)


def is_endless(stage: Any) -> bool:
    """Tell whether a stage is known to have no end."""
    if repeats_for_ever(stage):
        return True
    inputs = [is_endless(source) for source in list_inputs(stage)]
    ends_with_first = get_lhotse_class_name(stage) == "ZipSampler" or vars_of(stage).get(
        "stop_early"
    )
    return any(inputs) and (all(inputs) or not ends_with_first)


def has_foreign_stage(stage: Any) -> bool:
    """Tell whether some stage is neither Lhotse's nor ours, and so may do anything."""
    return not all(
        get_lhotse_class_name(one) or _is_fixed_source(one) for one in walk_stages(stage)
    )


def explain_changing_order(cuts: Any) -> str | None:
    """Say why a CutSet may give other cuts on each pass. None means that no stage of it does."""
    if is_endless(cuts):
        return "its cuts never end"
    for stage in walk_stages(cuts):
        kind, state = get_lhotse_class_name(stage), vars_of(stage)
        if kind == "LazyShuffler" or state.get("shuffle_iters") or state.get("shuffle_shards"):
            return "its cuts are shuffled anew on each pass"
        if kind not in _REPEATING and not _is_fixed_source(stage):
            return f"its cuts come through a {type(stage).__name__}, whose order may change"
        if state.get("split_for_dataloading") or state.get("slice_length"):
            return "each pass reads only a part of its shards"
        is_seeded = kind == "LazyIteratorMultiplexer" or state.get("shuffle")
        if is_seeded and not isinstance(stage.seed, int):
            return f"its cuts are mixed with the seed {stage.seed!r}"
    return None


def list_read_files(stage: Any) -> Iterator[str]:
    """Yield the local files that the stages read, which no output may replace."""
    for one in walk_stages(stage):
        if _is_ours(one):
            yield from one.corpus.input_paths()
            continue
        state = vars_of(one)
        shard_files = (path for shard in list_shar_shards(one) for path in shard.values())
        for path in state.get("path"), *(state.get("paths") or ()), *shard_files:
            if isinstance(path, str | os.PathLike) and storage.is_file(path):
                yield os.path.abspath(path)


def list_shar_shards(stage: Any) -> list[dict[str, Any]]:
    """List the path of each field in each shard, if the stage reads Shar."""
    return list(stage.shards) if get_lhotse_class_name(stage) == "LazySharIterator" else []


def vars_of(stage: Any) -> dict[str, Any]:
    """Get the attributes of a stage, which may be a list and so have none."""
    state: dict[str, Any] = getattr(stage, "__dict__", {})
    return state


def _only_saves_otherwise(subclass: type) -> bool:
    return "state_dict" in vars(subclass) and vars(subclass).keys() <= _INERT_ATTRIBUTES


def _is_fixed_source(stage: Any) -> bool:
    return is_list_of_cuts(stage) or _is_ours(stage)


def _is_ours(stage: Any) -> bool:
    """Tell whether a stage is the iterator of `read_cuts`, which gives a corpus in its order."""
    return type(stage).__module__.startswith("asrdata.") and "corpus" in vars_of(stage)
