"""Copies of a user's sampler or CutSet, which can be run without leaving a trace on it."""

import copy
import functools
import random
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from lhotse.cut import Cut
from lhotse.dataset.sampling.base import CutSampler
from lhotse.lazy import LazyIteratorChain

from asrdata.data.sources import Corpus
from asrdata.errors import UsageError
from asrdata.live.generators import is_generator
from asrdata.live.stages import (
    LINKS,
    get_lhotse_class_name,
    is_list_of_cuts,
    list_inputs,
    repeats_for_ever,
    vars_of,
    walk_stages,
)

_SHARED = (type, types.FunctionType, types.ModuleType, torch.nn.Module, torch.Tensor, Corpus)
_ITERATION_STATE = ("cuts_iter", "_iter", "_bucketer")  # what Lhotse's `__iter__` makes afresh
_SHUFFLING_FLAGS = ("shuffle_iters", "shuffle_shards", "split_for_dataloading", "slice_length")


def copy_stages(stage: Any, stand_ins: Mapping[int, Any] | None = None) -> Any:
    """Copy a sampler at the start of its epoch, or a CutSet. Functions and data stay shared.

    `stand_ins` maps the `id` of an object in it to what the copy gets in its place.

    Nothing standard will do: `copy.copy` shares the very `__dict__`, pickle fails on lambdas,
    and `deepcopy` fails on a started sampler.
    """
    if any(map(_is_used_up_by_a_pass, walk_stages(stage))):
        raise UsageError(
            "The cuts come from a generator or another iterator, which reading would use up. "
            "Give a CutSet of a file or a list, or of anything else that can be iterated again."
        )
    return _copy_value(stage, dict(stand_ins or {}))


def copy_for_one_pass(cuts: Any) -> Any:
    """Copy a CutSet so that it gives all of its cuts once, and in one order on every rank."""
    return _remove_shuffling(copy_stages(cuts))


def _remove_shuffling(stage: Any) -> Any:
    """Take the shuffling and the endless repeating out of a copy, and return what is left."""
    if is_list_of_cuts(stage):
        return stage
    if isinstance(stage, list | tuple):
        return type(stage)(map(_remove_shuffling, stage))
    state, kind = vars_of(stage), get_lhotse_class_name(stage)
    for link in state.keys() & LINKS:
        state[link] = _remove_shuffling(state[link])
    if kind == "LazyShuffler" or repeats_for_ever(stage):
        return LazyIteratorChain(*list_inputs(stage))
    for flag in _SHUFFLING_FLAGS:
        if state.get(flag):
            state[flag] = None
    if kind == "LazyIteratorMultiplexer":
        stage.seed = stage.seed if isinstance(stage.seed, int) else 0
    return stage


def _is_used_up_by_a_pass(stage: Any) -> bool:
    return isinstance(stage, Iterator) and not hasattr(stage, "__dict__")


def _copy_value(value: Any, copies: dict[int, Any]) -> Any:
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, Cut):
        return _copy_cut(value)
    kind = type(value)
    result: Any
    if is_generator(value):
        result = copy.deepcopy(value)
    elif kind in (list, tuple, deque, set):
        result = kind(_copy_value(item, copies) for item in value)
    elif kind is dict:
        result = {key: _copy_value(item, copies) for key, item in value.items()}
    elif kind is functools.partial:
        parts = value.func, value.args, value.keywords
        function, arguments, keywords = (_copy_value(part, copies) for part in parts)
        result = functools.partial(function, *arguments, **keywords)
    elif kind is types.MethodType:
        result = types.MethodType(value.__func__, _copy_value(value.__self__, copies))
    else:
        return _copy_object(value, copies)
    copies[id(value)] = result
    return result


def _copy_object(value: Any, copies: dict[int, Any]) -> Any:
    is_opaque = hasattr(type(value), "__del__") or bool(getattr(type(value), "__slots__", None))
    is_shared = isinstance(value, (*_SHARED, random.SystemRandom))
    if is_opaque or is_shared or not hasattr(value, "__dict__"):
        return value
    try:
        clone = copies[id(value)] = object.__new__(type(value))
    except TypeError:  # Its class is written in C.
        return value
    for name, item in vars(value).items():
        vars(clone)[name] = None if name in _ITERATION_STATE else _copy_value(item, copies)
    if get_lhotse_class_name(clone) and "_restored" in vars(clone):
        clone._restored = False  # In Lhotse 2, iterators too can be set to go on in mid-pass.
    if isinstance(clone, CutSampler):
        # A restored sampler would go on in mid-epoch. Lhotse 2 also defers a fast-forward to there.
        clone.allow_iter_to_reset_state()
        # A thread that fills buckets would outlive a scan that stops early, and block the exit.
        clone.concurrent = False
    return clone


def _copy_cut(cut: Any) -> Any:
    """Copy the parts of a cut that get written to: a sampler notes its rank in `custom`."""
    clone = _copy_attributes(cut)
    state = vars(clone)
    if state.get("custom") is not None:
        state["custom"] = dict(state["custom"])
    if "supervisions" in state:
        state["supervisions"] = list(map(_copy_attributes, state["supervisions"]))
    if "tracks" in state:
        state["tracks"] = list(map(_copy_attributes, state["tracks"]))
        for track in state["tracks"]:
            track.cut = _copy_cut(track.cut)
    return clone


def _copy_attributes(value: Any) -> Any:
    clone = object.__new__(type(value))
    vars(clone).update(vars(value))
    return clone
