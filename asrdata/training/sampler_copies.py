"""Running a user's sampler without leaving a trace on it."""

import contextlib
import copy
import functools
import random
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from lhotse import CutSet
from lhotse.cut import Cut
from lhotse.dataset.sampling.base import CutSampler

from asrdata.errors import UsageError

_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_SHARED = (Cut, type, types.FunctionType, types.ModuleType, torch.nn.Module, torch.Tensor)
_ENDLESS = ("StatelessSampler", "LazyInfiniteApproximateMultiplexer")
_LINKS = {
    "cuts",
    "data",
    "samplers",
    "iterator",
    "iterators",
    "source",
    "data_source",
    "_orig_cuts",
}
_ITERATION_STATE = ("cuts_iter", "_iter")  # what Lhotse's `__iter__` makes afresh


def copy_sampler(sampler: Any) -> Any:
    """Copy a sampler at the start of its epoch. The copy shares only cuts and functions with it.

    Nothing standard will do: `copy.copy` shares the very `__dict__`, pickle fails on lambdas,
    and `deepcopy` fails on a started sampler and would copy every cut of an eager CutSet.
    """
    if any(map(_is_used_up_by_a_pass, _walk_sources(sampler))):
        raise UsageError(
            "The sampler reads from a generator or another iterator, which a scan would use up. "
            "Give it a CutSet, or anything else that can be iterated again."
        )
    return _copy_value(sampler, {})


def looks_endless(sampler: Any) -> bool:
    """Tell whether a sampler reads one of Lhotse's sources that never end."""
    return any(
        type(source).__name__ in _ENDLESS
        or (type(source).__name__ == "LazyRepeater" and source.times is None)
        for source in _walk_sources(sampler)
    )


def _walk_sources(value: Any) -> Iterator[Any]:
    """Yield a sampler, and everything that its cuts pass through."""
    if isinstance(value, list | tuple):
        for item in () if value and isinstance(value[0], Cut) else value:
            yield from _walk_sources(item)
    else:
        yield value
        state = getattr(value, "__dict__", {})
        for link in _LINKS & state.keys():
            yield from _walk_sources(state[link])


def _is_used_up_by_a_pass(source: Any) -> bool:
    return isinstance(source, Iterator) and not hasattr(source, "__dict__")


@contextlib.contextmanager
def preserve_global_generators() -> Iterator[None]:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def _copy_value(value: Any, copies: dict[int, Any]) -> Any:
    if id(value) in copies:
        return copies[id(value)]
    kind = type(value)
    result: Any
    if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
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
    is_eager = isinstance(value, CutSet) and not value.is_lazy
    is_opaque = hasattr(type(value), "__del__") or bool(getattr(type(value), "__slots__", None))
    if is_eager or is_opaque or isinstance(value, _SHARED) or not hasattr(value, "__dict__"):
        return value
    try:
        clone = copies[id(value)] = object.__new__(type(value))
    except TypeError:  # Its class is written in C.
        return value
    for name, item in vars(value).items():
        vars(clone)[name] = None if name in _ITERATION_STATE else _copy_value(item, copies)
    if isinstance(clone, CutSampler):
        # A restored sampler would go on in mid-epoch. Lhotse 2 also defers a fast-forward to there.
        clone.allow_iter_to_reset_state()
        # A thread that fills buckets would outlive a scan that stops early, and block the exit.
        clone.concurrent = False
    return clone
