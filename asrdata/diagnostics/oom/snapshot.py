"""Putting a training script's state back after we have run steps on it.

The step is an opaque callable, so we look for what it might change among all live objects.
"""

import copy
import functools
import gc
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils._pytree import tree_map_only

from asrdata.diagnostics.oom.dry_run.shapes import ShapeTensor

Restore = Callable[[], None]

_STATEFUL_TYPES = (torch.nn.Module, Optimizer, LRScheduler, torch.amp.GradScaler)
# A tensor too, since the step may replace a cached one.
_PLAIN_ATTRIBUTES = (bool, int, float, type(None), torch.Tensor)


def take_snapshot() -> Restore:
    """Copy all models and optimizers to the CPU, and return a function that puts them back."""
    gc.collect()
    owners = [item for item in gc.get_objects() if issubclass(type(item), _STATEFUL_TYPES)]
    tensors = {id(tensor): tensor for owner in owners for tensor in _list_tensors(owner)}
    restores = [*map(_save_tensor, tensors.values()), *map(_save_owner, owners)]

    def restore() -> None:
        for restore_one in restores:
            restore_one()

    return restore


def _list_tensors(owner: Any) -> list[torch.Tensor]:
    if isinstance(owner, Optimizer):
        found = [parameter for group in owner.param_groups for parameter in group["params"]]
    else:
        found = [
            *vars(owner).get("_parameters", {}).values(),
            *vars(owner).get("_buffers", {}).values(),
        ]
    return [
        tensor
        for tensor in found
        if tensor is not None
        and not tensor.is_sparse
        and not (torch.nn.parameter.is_lazy(tensor) or tensor.is_meta)
    ]


def _save_tensor(tensor: torch.Tensor) -> Restore:
    value, requires_grad = _StoredTensor(tensor), tensor.requires_grad
    gradient = _StoredTensor(tensor.grad) if tensor.is_leaf and tensor.grad is not None else None

    def restore() -> None:
        if tensor.is_leaf and not tensor.is_inference():
            if not torch.equal(tensor.detach().cpu(), value.values):
                # Through .data, so that a graph of the caller's that uses it stays valid.
                tensor.data.copy_(value.values)
            tensor.requires_grad_(requires_grad)
            tensor.grad = gradient.values.to(tensor, copy=True) if gradient else None

    return restore


def _save_owner(owner: Any) -> Restore:
    if isinstance(owner, Optimizer):
        state = {
            key: tree_map_only(torch.Tensor, _StoredTensor, values)
            for key, values in owner.state.items()
        }
        groups = [copy.deepcopy(_get_group_settings(group)) for group in owner.param_groups]
        return functools.partial(_restore_optimizer, owner, state, groups)
    if isinstance(owner, torch.nn.Module):
        return _save_module(owner)
    saved = {name: _copy_value(value) for name, value in vars(owner).items()}
    return lambda: vars(owner).update({name: _copy_value(value) for name, value in saved.items()})


def _save_module(module: torch.nn.Module) -> Restore:
    """Save its mode and counters, and its buffers in case the step binds a new tensor to a name."""
    attributes = dict(vars(module))
    plain = {
        name: value for name, value in attributes.items() if isinstance(value, _PLAIN_ATTRIBUTES)
    }
    buffers = dict(attributes.get("_buffers", {}))
    contents = {
        name: copy.copy(value) for name, value in attributes.items() if type(value) in (list, dict)
    }

    def restore() -> None:
        _restore_module(module, plain, buffers)
        _undo_shape_caches(module, attributes, contents)

    return restore


def _undo_shape_caches(
    module: torch.nn.Module, attributes: dict[str, Any], contents: dict[str, Any]
) -> None:
    """Undo what a module has cached in a dry run. Training on it would compute only shapes."""
    for name, value in list(vars(module).items()):
        if not _holds_shapes(value):
            continue
        if name in attributes:
            vars(module)[name] = copy.copy(contents[name]) if name in contents else attributes[name]
        else:
            del vars(module)[name]


def _holds_shapes(value: Any, depth: int = 2) -> bool:
    """Look for a tensor without values, as deep as in a dict of tuples."""
    if type(value) not in (list, tuple, dict):
        return type(value) is ShapeTensor
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and any(_holds_shapes(item, depth - 1) for item in items)


class _StoredTensor:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.values, self.device = tensor.detach().to("cpu", copy=True), tensor.device

    def load(self) -> torch.Tensor:
        return self.values.to(self.device, copy=True)


def _restore_optimizer(optimizer: Optimizer, state: dict[Any, Any], groups: list[Any]) -> None:
    optimizer.state.clear()
    optimizer.state.update(
        {k: tree_map_only(_StoredTensor, _StoredTensor.load, v) for k, v in state.items()}
    )
    for group, settings in zip(optimizer.param_groups, groups, strict=False):
        group.update(copy.deepcopy(settings))


def _restore_module(module: Any, attributes: dict[str, Any], buffers: dict[str, Any]) -> None:
    vars(module).update(attributes)
    for name, buffer in buffers.items():
        now = module._buffers[name]
        moved = buffer is not None and now is not None and now.device != buffer.device
        module._buffers[name] = buffer.to(now.device) if moved else buffer


def _get_group_settings(group: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in group.items() if name != "params"}


def _copy_value(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.clone()
    return copy.copy(value) if isinstance(value, list | dict) else value
