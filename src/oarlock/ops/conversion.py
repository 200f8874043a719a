"""Making tensors from data, and changing their dtype, device or contents."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from oarlock.core import dtypes
from oarlock.core.access import become, cut_for_good, read_contents
from oarlock.core.arrays import from_data
from oarlock.core.declare import composite, internal_op, op
from oarlock.core.deferred_errors import raise_deferred
from oarlock.core.dispatch import active_mode
from oarlock.core.float8 import converted
from oarlock.core.methods import OpMethods
from oarlock.core.op import Effect, Precision, Trait
from oarlock.core.places import Place, device_label, is_place_name, torch_device
from oarlock.core.row_major import row_major_copy
from oarlock.core.sizes import could_match
from oarlock.core.storage_scale import with_scale_of
from oarlock.core.tensor import Tensor, wrap
from oarlock.core.transfers import sent
from oarlock.core.typing import DTypeLike, PlaceLike
from oarlock.ops.assembly import stack
from oarlock.ops.fills import fill_number, is_beyond
from oarlock.ops.sizing import Stated, like_first


@op(
    precision=Precision.EXEMPT,
    traits=Trait.KEEPS_ROWS,
    sizes=like_first,
    elements=lambda x: x.elements,
    formula=lambda x, dtype: x,
    gradient=lambda g, out, x, *rest: {"x": lambda: g},
)
def cast(x: torch.Tensor, dtype: DTypeLike) -> torch.Tensor:
    """A copy of `x` in `dtype`."""
    return converted(x, dtypes.as_dtype(dtype).torch_type, copy=True)


@composite()
def cast_(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`cast`, applied to the tensor itself."""
    become(x, astype(x, dtype))
    return x


@op(
    ir_name="assign",
    precision=Precision.EXEMPT,
    traits=Trait.KEEPS_ROWS | Trait.REARRANGES,
    sizes=like_first,
    gradient=lambda g, out, x, *rest: {"x": lambda: g},
)
def clone(x: torch.Tensor) -> torch.Tensor:
    """A copy of `x` that gradients flow through."""
    return with_scale_of(x, row_major_copy(x))


@op(
    ir_name="share_data",
    precision=Precision.EXEMPT,
    effect=Effect.VIEW,
    function=False,
    traits=Trait.REARRANGES,
    sizes=like_first,
)
def detach(x: torch.Tensor) -> torch.Tensor:
    """The same memory, with `stop_gradient=True`."""
    return x.detach()


@composite(function=False)
def detach_(x: Tensor) -> Tensor:
    """Cuts `x` itself from the graph."""
    cut_for_good(x)
    return x


@internal_op(precision=Precision.EXEMPT, stated=lambda x: Stated(x.shape, x.dtype))
def memcpy(x: torch.Tensor, place: str) -> torch.Tensor:
    device = torch_device(place)
    if device.type == "cpu":
        raise_deferred(x.device)
    return with_scale_of(x, sent(x, device))


@internal_op(writes=("x",), traits=Trait.ONLY_WRITES)
def assign_out_(x: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """Stores `source`, broadcast and converted, in `x`. Gradients flow to `source`."""
    values = converted(source, x.dtype) if x.dtype in dtypes.FLOAT8_TYPES else source
    return with_scale_of(source, x.copy_(values))


@composite(function=False)
def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x` in `dtype`: `x` itself if it already is."""
    wanted = dtypes.as_dtype(dtype)
    return x if x.dtype is wanted else cast(x, wanted)


@composite(function=False)
def type_as(x: Tensor, other: Tensor) -> Tensor:
    """`x` in the dtype of `other`."""
    return astype(x, other.dtype)


def _converter(dtype: dtypes.dtype) -> Callable[[Tensor], Tensor]:
    def convert(x: Tensor) -> Tensor:
        return astype(x, dtype)

    convert.__doc__ = f"The tensor in `{dtype}`."
    return convert


# These stay out of the stubs, where a method called `float` would hide the type.
for _name, _dtype in {
    **{
        each.label: each
        for kind, each in dtypes.FROM_TORCH.items()
        if kind not in dtypes.FLOAT8_TYPES
    },
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "half": dtypes.float16,
    "float": dtypes.float32,
    "double": dtypes.float64,
    "cfloat": dtypes.complex64,
    "cdouble": dtypes.complex128,
}.items():
    setattr(OpMethods, _name, _converter(_dtype))


@composite(method=False)
def to_tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    place: PlaceLike | None = None,
    stop_gradient: bool = True,
) -> Tensor:
    """A new tensor holding a copy of a number, nested list, NumPy array or tensor.

    Arrays keep their dtype, and uint16 means bfloat16. Python floats take the default dtype.

    Python ints become int64. The tensor goes to `place`, by default the current device, and gets a
    gradient only with `stop_gradient=False`.

    >>> paddle.to_tensor([1.5]).dtype, paddle.to_tensor(np.ones(1)).dtype
    (paddle.float32, paddle.float64)
    """
    mode = active_mode()
    if mode.is_recording and _holds_tensors(data):
        tensor = detach(_stacked_by_ops(data, _chosen_type(data, dtype)))
    else:
        tensor = mode.constant(host_tensor(data, dtype, place))
    if not stop_gradient:
        tensor.stop_gradient = False
    return tensor


def host_tensor(
    data: Any, dtype: DTypeLike | None = None, place: PlaceLike | None = None
) -> Tensor:
    """`to_tensor` for data that is at hand. The result is an eager tensor in every mode."""
    if isinstance(data, Tensor):
        place = place or data.place
    if _holds_tensors(data):
        values = _stacked(data, _chosen_type(data, dtype))
    elif type(data) in (int, float) and dtype is not None:
        chosen = dtypes.torch_dtype(dtype)
        values = from_data(fill_number(data, chosen) if is_beyond(data, chosen) else data, dtype)
    else:
        values = from_data(data, dtype)
    values = sent(values, torch_device(place))
    return wrap(with_scale_of(read_contents(data), values) if isinstance(data, Tensor) else values)


def _holds_tensors(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(_holds_tensors(each) for each in data if type(each) not in (int, float))
    return isinstance(data, Tensor | torch.Tensor)


def _chosen_type(data: Any, dtype: DTypeLike | None) -> torch.dtype:
    """`dtype`, or else the common one. It is found first, so that no number is rounded twice."""
    if dtype is not None:
        return dtypes.torch_dtype(dtype)
    if isinstance(data, Tensor | torch.Tensor):
        return dtypes.torch_dtype(data.dtype)
    if not _holds_tensors(data):
        return from_data(data).dtype
    return functools.reduce(torch.promote_types, [_chosen_type(each, None) for each in data])


def _stacked_by_ops(data: Any, dtype: torch.dtype) -> Tensor:
    if isinstance(data, Tensor):
        return astype(clone(data), dtype)
    if isinstance(data, list | tuple) and _holds_tensors(data):
        return stack([_stacked_by_ops(each, dtype) for each in data])
    return active_mode().constant(host_tensor(_stacked(data, dtype)))


def _stacked(data: Any, dtype: torch.dtype) -> torch.Tensor:
    if isinstance(data, Tensor):
        data = read_contents(data)
    if isinstance(data, torch.Tensor):
        return converted(data.detach().clone(memory_format=torch.contiguous_format), dtype)
    if isinstance(data, np.ndarray):
        return converted(from_data(data), dtype)  # In two steps, since uint16 means bfloat16.
    if not _holds_tensors(data):
        return from_data(data, dtype)
    rows = [_stacked(each, dtype).cpu() for each in data]
    if any(row.shape != rows[0].shape for row in rows):
        raise ValueError(f"cannot make a tensor from rows of shapes {[[*r.shape] for r in rows]}")
    return torch.stack(rows)


@composite(function=False)
def set_value(x: Tensor, value: Any) -> None:
    """Overwrites `x`, unseen by autograd, with values of the same shape.

    Floating values are converted to `x`'s floating type. Any other change of dtype is an error.
    """
    active_mode().overwrite(x, checked_value(x, value))


def checked_value(x: Tensor, value: Any) -> Tensor:
    """`value` as a tensor that `x.set_value` accepts, or the error that it would raise."""
    if isinstance(value, Tensor):
        source = value
    else:
        has_dtype = isinstance(value, np.ndarray | np.generic | torch.Tensor)
        source = host_tensor(value, None if has_dtype else x.dtype, x.place)
    if not could_match(source.shape, x.shape):
        raise ValueError(
            f"{x.name} has shape {list(x.shape)}, but the value has shape {list(source.shape)}"
        )
    if x.dtype.torch_type in dtypes.FLOAT8_TYPES:
        if source.dtype is dtypes.int8:  # Paddle's pickles hold the bits.
            return wrap(read_contents(source).view(x.dtype.torch_type))
        source = astype(source, x.dtype) if source.dtype.is_floating_point else source
    both_floating = source.dtype.is_floating_point and x.dtype.is_floating_point
    if source.dtype is not x.dtype and not both_floating:
        raise TypeError(f"{x.name} is {x.dtype}, but the value is {source.dtype}")
    return source


@composite(function=False)
def to(
    x: Tensor,
    *args: Any,
    device: PlaceLike | None = None,
    dtype: DTypeLike | None = None,
    other: Tensor | None = None,
    blocking: bool | None = None,
    non_blocking: bool | None = None,
    copy: bool = False,
) -> Tensor:
    """`x` on a device, in a dtype, or both; a tensor stands for its own."""
    for arg in (*args, other):
        if isinstance(arg, Tensor):
            device, dtype = arg.place, arg.dtype
        elif isinstance(arg, Place | torch.device) or (isinstance(arg, str) and is_place_name(arg)):
            device = arg
        elif arg is not None and not isinstance(arg, bool):
            dtype = arg
    moved = x if device is None else memcpy(x, device_label(torch_device(device)))
    result = moved if dtype is None else astype(moved, dtype)
    return clone(x) if copy and result is x else result


@composite(function=False)
def cpu(x: Tensor) -> Tensor:
    """`x` on the CPU."""
    return memcpy(x, "cpu")


@composite(function=False)
def cuda(x: Tensor, device_id: int | None = None, blocking: bool = True) -> Tensor:
    """`x` on a GPU."""
    return memcpy(x, device_label(torch_device("gpu" if device_id is None else f"gpu:{device_id}")))
