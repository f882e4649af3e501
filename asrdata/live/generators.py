"""The random generators that running a sampler may draw from, and putting them back."""

import contextlib
import functools
import pickle
import random
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from asrdata.live.stages import vars_of, walk_stages

_FUNCTION_ATTRIBUTES = ("fn", "apply_fn", "predicate", "_filter_fn", "_transforms", "cut_map_fns")
_SEARCH_DEPTH = 6


def is_generator(value: Any) -> bool:
    """Tell whether a value is a random generator that has a state."""
    kinds = random.Random, np.random.Generator, np.random.RandomState
    return isinstance(value, kinds) and not isinstance(value, random.SystemRandom)


class SavedGenerators:
    """The states of the global generators, and of those that a sampler's functions refer to.

    A copy of a sampler has its own generators, but shares those in a closure or a module.
    """

    def __init__(self, stage: Any = None, *more_functions: Any) -> None:
        functions = [
            vars_of(one).get(name) for one in walk_stages(stage) for name in _FUNCTION_ATTRIBUTES
        ]
        self._generators = [random, np.random, *_find_generators([*functions, *more_functions])]
        self._states = list(map(_get_state, self._generators))
        self._torch_state = torch.get_rng_state()

    def have_moved(self) -> bool:
        """Tell whether any of them has been drawn from since."""
        states = list(map(_get_state, self._generators))
        is_same = pickle.dumps(states) == pickle.dumps(self._states)  # Some hold arrays.
        return not (is_same and torch.equal(torch.get_rng_state(), self._torch_state))

    def restore(self) -> None:
        for generator, state in zip(self._generators, self._states, strict=True):
            _set_state(generator, state)
        torch.set_rng_state(self._torch_state)


@contextlib.contextmanager
def preserve_generators(stage: Any = None, *more_functions: Any) -> Iterator[SavedGenerators]:
    """Put back the global generators afterwards, and those of a sampler's or CutSet's functions."""
    saved = SavedGenerators(stage, *more_functions)
    try:
        yield saved
    finally:
        saved.restore()


def _find_generators(functions: list[Any]) -> list[Any]:
    """Follow references from some functions for a few steps, and list the generators on the way."""
    seen: dict[int, Any] = {}
    values = functions
    for _ in range(_SEARCH_DEPTH):
        new = {id(value): value for value in values if id(value) not in seen}
        seen |= new
        values = [reference for value in new.values() for reference in _list_references(value)]
    return list(filter(is_generator, seen.values()))


def _list_references(value: Any) -> list[Any]:
    """List what a function can reach by name, or what an object that it uses holds."""
    if isinstance(value, types.FunctionType):
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable is not yet assigned.
                named.append(cell.cell_contents)
        return [*named, *(value.__defaults__ or ())]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return [value.__self__, getattr(value, "__func__", None)]
    if isinstance(value, list):
        return value if value and callable(value[0]) else []
    is_library = isinstance(value, type | types.ModuleType | torch.nn.Module)
    return [] if is_library else list(vars_of(value).values())


def _get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    return generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif generator is random or isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
