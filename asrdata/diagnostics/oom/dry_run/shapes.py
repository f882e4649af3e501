"""Tensors that have a shape but no memory, and operations on them.

Torch's meta kernels give the shape of each result. Many of them are written in Python and take a
millisecond, so their answers are remembered: a model's layers ask the same questions again. That
makes this several times as fast as torch's own fake tensors, to which the tests hold it.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, NoReturn
from unittest import mock

import torch
from torch import Tensor

from asrdata.diagnostics.oom.dry_run.obstacles import stop_dry_run
from asrdata.diagnostics.oom.tensor_memory import list_tensors

aten = torch.ops.aten

_CPU = torch.device("cpu")
_CAN_REFUSE_POINTERS = torch.__version__ >= "2.4"
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# Their results share the input's memory, although their schemas do not say so.
_UNDECLARED_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)


class ShapeTensor(Tensor):
    """A tensor whose storage has a size, but no memory and so no values."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return run_on_shapes(func, args, kwargs or {})

    def __repr__(self) -> str:  # type: ignore[override]
        return f"ShapeTensor({tuple(self.shape)}, {self.dtype})"

    def tolist(self) -> NoReturn:
        stop_dry_run("tolist(), which needs the values of a large tensor")

    def numpy(self, *, force: bool = False) -> NoReturn:
        stop_dry_run("numpy(), which needs the values of a large tensor")


class Layout(NamedTuple):
    """All that is known of a tensor without values."""

    shape: Sequence[int]
    strides: Sequence[int] | None  # None stands for contiguous
    dtype: torch.dtype

    def make_tensor(self, device: torch.device) -> Tensor:
        tensor = Tensor._make_wrapper_subclass(
            ShapeTensor, self.shape, self.strides, dtype=self.dtype, device=device
        )
        if _CAN_REFUSE_POINTERS:  # An extension then gets an exception, and not a null pointer.
            torch._C._set_throw_on_mutable_data_ptr(tensor)
        return tensor


class Traits(NamedTuple):
    """What an operator does with memory and with values."""

    is_composite: bool  # it only calls other operators
    is_view: bool  # it changes or makes a layout, and touches no values
    is_in_place: bool
    out_names: tuple[str, ...]  # the arguments that it writes its results to
    takes_device: bool
    shape_depends_on_values: bool
    runs_on_cpu: bool


class _Constant(NamedTuple):
    """An argument that is no tensor. Its type keeps 1, 1.0 and True apart in the cache."""

    kind: type
    value: Any


@functools.cache
def find_traits(func: Any) -> Traits:
    arguments, tags = func._schema.arguments, func.tags
    is_view = func.is_view or torch.Tag.inplace_view in tags
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, func.name())
    return Traits(
        is_composite=has_kernel(_COMPOSITE) and not has_kernel("CPU"),
        is_view=is_view or func.overloadpacket in _UNDECLARED_VIEWS,
        is_in_place=func._schema.is_mutable and func._schema.name.endswith("_"),
        out_names=tuple(argument.name for argument in arguments if argument.is_out),
        takes_device=any(each.name == "device" and each.kwarg_only for each in arguments),
        shape_depends_on_values=(
            torch.Tag.dynamic_output_shape in tags or torch.Tag.data_dependent_output in tags
        ),
        runs_on_cpu=torch._C._dispatch_has_computed_kernel_for_dispatch_key(func.name(), "CPU"),
    )


def run_on_shapes(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Give the results of an operation their shapes, and compute nothing."""
    traits = find_traits(func)
    if traits.is_composite:  # These come this far only in inference mode.
        return func._op_dk(_COMPOSITE, *args, **kwargs)
    if traits.is_view:
        return _make_views(func, args, kwargs)
    if traits.is_in_place:
        return args[0] if func._schema.returns else None
    if func is aten._pack_padded_sequence.default:  # It reads only the lengths, and then slices.
        return func._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
    if func is aten.index.Tensor:
        args = args[0], _replace_masks(args[1])
    layouts = infer_layouts(func, args, kwargs)
    if traits.out_names:
        return _resize_outputs([kwargs[name] for name in traits.out_names], layouts)
    device = kwargs.get("device") or _find_device(args)
    return _build(layouts, lambda layout: layout.make_tensor(device))


def infer_layouts(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Describe the results of an operation, with a `Layout` for each tensor."""
    names, values = tuple(kwargs), _describe(list(kwargs.values()))
    return _run_meta_kernel(func, _describe(args), names, values, torch.get_default_dtype())


def protect_real_tensors() -> AbstractContextManager[Any]:
    """Keep `weight.data = ...` from leaving a real tensor without memory, inside the block."""
    data: Any = Tensor.data

    def set_data(tensor: Tensor, new: Tensor) -> None:
        if isinstance(tensor, ShapeTensor) or not isinstance(new, ShapeTensor):
            data.__set__(tensor, new)
        elif (tensor.shape, tensor.dtype) != (new.shape, new.dtype):
            stop_dry_run("an assignment to .data that changes a tensor's shape or type")

    return mock.patch.object(Tensor, "data", property(data.__get__, set_data))


def list_layouts(description: Any) -> list[Layout]:
    if isinstance(description, Layout):
        return [description]
    if isinstance(description, _Constant):
        return []
    return [layout for part in description for layout in list_layouts(part)]


@functools.lru_cache(maxsize=20_000)
def _run_meta_kernel(
    func: Any, args: Any, names: tuple[str, ...], values: Any, _default_dtype: torch.dtype
) -> Any:
    def make_meta_tensor(layout: Any) -> Tensor:
        return torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device="meta")

    kwargs = dict(zip(names, _build(values, make_meta_tensor), strict=True))
    kwargs.pop("pin_memory", None)
    if find_traits(func).takes_device:
        kwargs["device"] = torch.device("meta")
    return _describe(func(*_build(args, make_meta_tensor), **kwargs))


def _describe(value: Any) -> Any:
    """Turn arguments or results into something that can be hashed, and holds no tensor."""
    if isinstance(value, list | tuple):
        return tuple([_describe(item) for item in value])
    if isinstance(value, Tensor):
        return Layout(value.shape, value.stride(), value.dtype)
    return _Constant(type(value), value)


def _build(description: Any, make_tensor: Callable[[Layout], Tensor]) -> Any:
    """Undo `_describe`, with new tensors."""
    if isinstance(description, Layout):
        return make_tensor(description)
    if isinstance(description, _Constant):
        return description.value
    return tuple([_build(item, make_tensor) for item in description])


def _make_views(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run the real kernel, which reads no values, so that views share their base's storage."""
    if func.overloadpacket is aten.set_ and not isinstance(args[0], ShapeTensor):
        stop_dry_run("set_(), which would leave a tensor without its values")
    with torch._C._DisableTorchDispatch():
        views = func(*args, **kwargs)
        if views is args[0] or not isinstance(args[0], ShapeTensor):
            return views
        if isinstance(views, Tensor):
            return Tensor._make_subclass(ShapeTensor, views)
        return [Tensor._make_subclass(ShapeTensor, view) for view in views]


def _replace_masks(indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """Turn masks that have values into positions, from which the result's shape follows."""
    positions: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype != torch.bool or isinstance(index, ShapeTensor):
            positions.append(index)
        else:
            positions += index.nonzero().unbind(1)
    return positions


def _resize_outputs(outputs: list[Any], layouts: Any) -> Any:
    for output, layout in zip(list_tensors(outputs), list_layouts(layouts), strict=False):
        if output.shape != layout.shape:
            output.resize_(layout.shape)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _find_device(args: Sequence[Any]) -> torch.device:
    return next((tensor.device for tensor in list_tensors(args) if not tensor.is_cpu), _CPU)
