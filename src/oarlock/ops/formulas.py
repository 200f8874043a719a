"""New tensors that follow a formula: ranges, triangles' indices and window functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core import dtypes
from oarlock.core.declare import composite
from oarlock.core.places import torch_device
from oarlock.core.symbols import new_size
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Device, DTypeLike, Number, PlaceLike
from oarlock.ops.arguments import number, plain
from oarlock.ops.creation import creating_op, options, resolved
from oarlock.ops.sizing import is_known

_WINDOWS = {
    "bartlett": torch.bartlett_window,
    "blackman": torch.blackman_window,
    "hamming": torch.hamming_window,
    "hann": torch.hann_window,
    "kaiser": torch.kaiser_window,
}


@creating_op(ir_name="logspace", sizes=lambda start, num: (int(num) if is_known(num) else num,))
def powers(
    start: Number, stop: Number, num: Number, base: Number, dtype: DTypeLike, place: Device
) -> torch.Tensor:
    wanted = options(dtype, place)
    exponents = torch.linspace(*map(number, (start, stop, num)), dtype=torch.float64, device="cpu")
    return (number(base) ** exponents).to(**wanted)


@composite(method=False)
def logspace(
    start: Any,
    stop: Any,
    num: Any,
    base: Any = 10.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`base ** linspace(start, stop, num)`."""
    return powers(*map(plain, (start, stop, num, base)), *resolved(dtype, None))


@creating_op(ir_name="range_v2")
def stepped_to_end(
    start: Any, end: Any, step: Any, dtype: DTypeLike, place: Device
) -> torch.Tensor:
    wanted = dtypes.torch_dtype(dtype)
    computed = dtypes.wide_type(wanted) if wanted.is_floating_point else torch.int64
    # As in Paddle, the result's precision decides whether a step such as 0.1 reaches the end.
    bounds = [number(each) for each in (start, end, step)]
    first, last, stride = torch.tensor(bounds, dtype=computed, device="cpu")
    if stride == 0:
        raise ValueError("step must not be 0")
    steps = (last - first) / stride if wanted.is_floating_point else (last - first) // stride
    counts = torch.arange(max(int(steps + 1), 0), dtype=computed, device=torch_device(place))
    return (counts * stride.item() + first.item()).to(wanted)


@composite(method=False)
def range(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    device: PlaceLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`arange` that includes `end`, by default in the default floating type."""
    bounds = (0, start, step) if end is None else (start, end, step)
    return stepped_to_end(*map(plain, bounds), *resolved(dtype, device))


@creating_op(sizes=lambda upper: (2, new_size()))
def triangle_indices(
    upper: bool, rows: Number, columns: Number, offset: int, dtype: DTypeLike, place: Device
) -> torch.Tensor:
    find = torch.triu_indices if upper else torch.tril_indices
    return find(number(rows), number(columns), offset, **options(dtype, place))


@composite(method=False)
def tril_indices(row: int, col: int | None, offset: int = 0, dtype: DTypeLike = "int64") -> Tensor:
    """The rows, and under them the columns, of the elements that `tril` keeps."""
    return triangle_indices(False, row, row if col is None else col, offset, *resolved(dtype, None))


@composite(method=False)
def triu_indices(
    row: int, col: int | None = None, offset: int = 0, dtype: DTypeLike = "int64"
) -> Tensor:
    """The rows, and under them the columns, of the elements that `triu` keeps."""
    return triangle_indices(True, row, row if col is None else col, offset, *resolved(dtype, None))


@creating_op()
def window_function(
    kind: str, arguments: Sequence[Any], dtype: DTypeLike, place: Device
) -> torch.Tensor:
    values = _WINDOWS[kind](*arguments, dtype=torch.float64, device="cpu")
    return values.to(**options(dtype, place))


def _declare_window(kind: str) -> None:
    def window(
        window_length: int,
        periodic: bool = True,
        *,
        dtype: DTypeLike = "float32",
        device: PlaceLike | None = None,
    ) -> Tensor:
        return window_function(kind, [window_length, periodic], *resolved(dtype, device))

    window.__name__ = window.__qualname__ = f"{kind}_window"
    window.__doc__ = f"The {kind.title()} window. A periodic one lacks the last of one more point."
    composite(method=False)(window)


for _kind in ("bartlett", "blackman", "hann"):
    _declare_window(_kind)


@composite(method=False)
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: DTypeLike = "float32",
    device: PlaceLike | None = None,
) -> Tensor:
    """`alpha - beta * cos(t)`, for `t` from 0 to 2 pi."""
    arguments = [window_length, periodic, alpha, beta]
    return window_function("hamming", arguments, *resolved(dtype, device))


@composite(method=False)
def kaiser_window(
    window_length: int,
    periodic: bool = True,
    beta: float = 12.0,
    *,
    dtype: DTypeLike = "float32",
    device: PlaceLike | None = None,
) -> Tensor:
    """The Kaiser window, which narrows as `beta` grows."""
    return window_function("kaiser", [window_length, periodic, beta], *resolved(dtype, device))
