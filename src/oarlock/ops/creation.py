"""New tensors of a given shape, and overwriting whole tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

from oarlock.core import dtypes
from oarlock.core.access import become
from oarlock.core.declare import composite, internal_op, op
from oarlock.core.dispatch import active_mode
from oarlock.core.op import Precision, Trait
from oarlock.core.places import device_label, torch_device
from oarlock.core.sizes import could_match
from oarlock.core.symbols import is_at_least, new_size
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Device, DTypeLike, Number, PlaceLike, Scalar, ShapeLike
from oarlock.ops.arguments import integers, number, plain
from oarlock.ops.conversion import assign_out_, clone, to_tensor
from oarlock.ops.fills import fill_number, fill_tensor
from oarlock.ops.sizing import Shape, Shaped, given, is_known, like_first

_Function = TypeVar("_Function", bound=Callable[..., Any])

creating_op = functools.partial(internal_op, precision=Precision.EXEMPT)


def resolved(dtype: DTypeLike | None, device: PlaceLike | None) -> tuple[dtypes.dtype, str]:
    """The last two arguments of an op that creates a tensor, with the defaults filled in."""
    return dtypes.FROM_TORCH[dtypes.torch_dtype(dtype)], device_label(torch_device(device))


def resolved_like(x: Tensor, dtype: DTypeLike | None, device: PlaceLike | None) -> tuple[Any, str]:
    """`resolved`, with the defaults taken from `x`."""
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a Tensor, got {type(x).__name__}")
    return resolved(x.dtype if dtype is None else dtype, device or x.place)


def options(dtype: DTypeLike, place: Device) -> dict[str, Any]:
    """Those two arguments as PyTorch's keywords."""
    return {"dtype": dtypes.torch_dtype(dtype), "device": torch_device(place)}


def takes_spread_shape(function: _Function) -> _Function:
    """Lets `function([2, 3])` be written `function(2, 3)`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and isinstance(args[1], int | np.integer):
            args = (list(args),)
        return function(*args, **kwargs)

    return call  # type: ignore[return-value]


@creating_op(
    ir_name="full",
    legacy="fill_constant",
    sizes=given,
    elements=lambda shape, value: value.elements if isinstance(value, Shaped) else value,
)
def filled(
    shape: ShapeLike, value: torch.Tensor | Scalar, dtype: DTypeLike, place: Device
) -> torch.Tensor:
    return _fill(torch.empty(integers(shape), **options(dtype, place)), value)


@creating_op(ir_name="full_like", legacy="fill_any_like", sizes=like_first)
def filled_like(
    x: torch.Tensor, value: torch.Tensor | Scalar, dtype: DTypeLike, place: Device
) -> torch.Tensor:
    return _fill(torch.empty(x.shape, **options(dtype, place)), value)


def _fill(x: torch.Tensor, value: torch.Tensor | Scalar) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return x.copy_(fill_tensor(value.detach().reshape(()), x.dtype, x.device))
    return x.fill_(fill_number(value, x.dtype))


@composite(method=False)
def full(
    shape: ShapeLike,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """A tensor of one value. An int, like a float, gives the default floating type."""
    value = float(fill_value) if isinstance(fill_value, str) else plain(fill_value)
    if dtype is None and isinstance(value, bool | complex):
        dtype = dtypes.bool if isinstance(value, bool) else dtypes.complex128
    return filled(plain(shape), value, *resolved(dtype, device))


@composite(method=False)
def full_like(
    x: Tensor,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """A tensor of one value, with the shape and by default the dtype and device of `x`."""
    return filled_like(x, plain(fill_value), *resolved_like(x, dtype, device))


@composite(function=False, method=False)
def fill_constant(
    shape: ShapeLike,
    dtype: DTypeLike,
    value: Any,
    force_cpu: bool = False,
    *,
    place: PlaceLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`full`, under its older name."""
    return full(shape, value, dtype, device="cpu" if force_cpu else place)


def _declare_constant(label: str, value: int, contents: str) -> None:
    """Declares `<label>`, `<label>_like` and the method `new_<label>`."""

    def of_shape(
        shape: ShapeLike,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        *,
        device: PlaceLike | None = None,
    ) -> Tensor:
        return filled(plain(shape), value, *resolved(dtype, device))

    def like(
        x: Tensor,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        *,
        device: PlaceLike | None = None,
    ) -> Tensor:
        return full_like(x, value, dtype, device=device)

    def new(
        x: Tensor,
        size: ShapeLike,
        *sizes: int,
        dtype: DTypeLike | None = None,
        device: PlaceLike | None = None,
    ) -> Tensor:
        return new_full(x, [size, *sizes] if sizes else size, value, dtype=dtype, device=device)

    for function, name, likeness in (
        (of_shape, label, ""),
        (like, f"{label}_like", ", like `x` in shape and by default in dtype and device"),
        (new, f"new_{label}", ", by default like `x` in dtype and device"),
    ):
        function.__name__ = function.__qualname__ = name
        function.__doc__ = f"A tensor of {contents}{likeness}."
    composite(method=False)(takes_spread_shape(of_shape))
    composite(method=False)(like)
    composite(function=False)(new)


_declare_constant("zeros", 0, "zeros")
_declare_constant("ones", 1, "ones")
# Zeros keep a run repeatable even if it reads what it never wrote.
_declare_constant("empty", 0, "unspecified values")


@composite(function=False)
def new_full(
    x: Tensor,
    size: ShapeLike,
    fill_value: Any,
    *,
    dtype: DTypeLike | None = None,
    device: PlaceLike | None = None,
) -> Tensor:
    """A tensor of one value, by default like `x` in dtype and device."""
    return filled(plain(size), plain(fill_value), *resolved_like(x, dtype, device))


def _steps_shape(start: Any, end: Any, step: Any) -> Shape:
    is_count = start == 0 and step == 1 and not is_known(end) and is_at_least(end, 0)
    return (end if is_count else new_size(),)


@creating_op(ir_name="arange", legacy="range", sizes=_steps_shape)
def stepped(
    start: Number, end: Number, step: Number, dtype: DTypeLike, place: Device
) -> torch.Tensor:
    wanted = dtypes.torch_dtype(dtype)
    # For an integer result, Paddle rounds the bounds and not the elements.
    start, end, step = (
        number(n) if wanted.is_floating_point else int(n) for n in (start, end, step)
    )
    if step == 0:
        raise ValueError("step must not be 0")
    if (end - start) * step < 0:
        end = start
    computed = dtypes.wide_type(wanted) if wanted.is_floating_point else None
    if computed is torch.float32 and any(each % 1 for each in (start, end, step)):
        # Paddle counts in float32, where (0.8 - 0.5) / 0.1 is 3 and not just over it.
        count = math.ceil((np.float32(end) - np.float32(start)) / np.float32(step))
        end = start + max(count - 0.5, 0) * step
    return torch.arange(start, end, step, dtype=computed, device=torch_device(place)).to(wanted)


@composite(method=False)
def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """The numbers from `start` up to but not including `end`: int64 if all three are integers."""
    bounds = [plain(each) for each in ((0, start, step) if end is None else (start, end, step))]
    if dtype is None and not any(
        each.dtype.is_floating_point if isinstance(each, Tensor) else isinstance(each, float)
        for each in bounds
    ):
        dtype = dtypes.int64
    return stepped(*bounds, *resolved(dtype, device))


@creating_op(ir_name="linspace", sizes=lambda start, num: (int(num) if is_known(num) else num,))
def spaced(
    start: Number, stop: Number, num: Number, dtype: DTypeLike, place: Device
) -> torch.Tensor:
    wanted = dtypes.torch_dtype(dtype)
    computed = dtypes.wide_type(wanted) if wanted.is_floating_point else torch.float64
    bounds = number(start), number(stop), int(num)
    return torch.linspace(*bounds, dtype=computed, device=torch_device(place)).to(wanted)


@composite(method=False)
def linspace(
    start: Any,
    stop: Any,
    num: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, inclusive."""
    return spaced(plain(start), plain(stop), plain(num), *resolved(dtype, device))


@creating_op(ir_name="eye", sizes=lambda rows, columns: (rows, columns))
def unit_matrix(rows: Number, columns: Number, dtype: DTypeLike, place: Device) -> torch.Tensor:
    return torch.eye(number(rows), number(columns), **options(dtype, place))


@composite(method=False)
def eye(
    num_rows: Any,
    num_columns: Any = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    columns = num_rows if num_columns is None else num_columns
    return unit_matrix(plain(num_rows), plain(columns), *resolved(dtype, device))


@op(writes=("x",), traits=Trait.ONLY_WRITES, function=False)
def fill_(x: torch.Tensor, value: torch.Tensor | Scalar) -> torch.Tensor:
    """Sets every element to `value`."""
    return _fill(x, value)


@composite(function=False)
def zero_(x: Tensor) -> Tensor:
    """Sets every element to zero."""
    return fill_(x, 0)


@op(writes=("x",), traits=Trait.ONLY_WRITES, function=False)
def fill_diagonal_(
    x: torch.Tensor, value: Scalar, offset: int = 0, wrap: bool = False
) -> torch.Tensor:
    """Sets a diagonal to `value`. With `wrap`, the diagonal of a tall matrix starts over."""
    if offset == 0:
        return x.fill_diagonal_(fill_number(value, x.dtype), wrap)
    # Paddle's offset moves the elements of the main diagonal along their rows.
    main = torch.zeros_like(x, dtype=torch.bool).fill_diagonal_(True, wrap)
    sources = torch.arange(x.shape[-1], device=x.device) - offset
    moved = main.roll(offset, -1) & (sources >= 0) & (sources < x.shape[-1])
    return x.masked_fill_(moved, fill_number(value, x.dtype))


@composite(function=False)
def copy_(x: Tensor, other: Tensor, blocking: bool = True, non_blocking: bool = False) -> Tensor:
    """Stores `other`, broadcast and converted, in `x`. Copies always block.

    Eagerly, `x` takes the shape of an `other` that does not broadcast to it.
    """
    if isinstance(other, Tensor) and not active_mode().is_recording:
        pairs = zip(reversed(other.shape), reversed(x.shape), strict=False)
        extra = other.shape[: max(other.ndim - x.ndim, 0)]
        if math.prod(extra) != 1 or any(given not in (1, held) for given, held in pairs):
            become(x, clone(other.astype(x.dtype).to(x.place)))
            return x
    return assign_out_(x, other)


@composite(method=False)
def assign(x: Any, output: Tensor | None = None) -> Tensor:
    """A copy of a tensor, array, list or number: new, or stored in `output`.

    An `output` of another shape takes the copy's shape and dtype. Python's floats become
    float64, as in Paddle.
    """
    source = x if isinstance(x, Tensor) else to_tensor(np.array([x] if np.isscalar(x) else x))
    if output is None:
        return clone(source) if source is x else source
    if not could_match(output.shape, source.shape):
        become(output, clone(source))
        return output
    return assign_out_(output, source)
