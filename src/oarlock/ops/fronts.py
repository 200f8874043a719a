"""The public forms of ops whose kernels take fewer arguments than Paddle 3.3's functions do.

Most of the additions come from PyTorch, and so does a second order of arguments for a few.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from oarlock.core.declare import DECLARED, front
from oarlock.core.errors import warn
from oarlock.core.keywords import overloaded
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axes, DTypeLike, Scalar
from oarlock.ops import activations, arithmetic, assembly, gathering, reductions, sorting, views
from oarlock.ops.statistics import corrected_var

_DIVISIONS = {
    None: arithmetic.divide,
    "floor": arithmetic.floor_divide,
    "trunc": arithmetic.trunc_divide,
}


def _times(alpha: Scalar, y: Tensor | Scalar) -> Tensor | Scalar:
    return y if alpha == 1 else y * alpha


def _converted(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    return x if dtype is None else x.astype(dtype)


@front()
def add(x: Tensor, y: Tensor | Scalar, name: str | None = None, *, alpha: Scalar = 1) -> Tensor:
    """`x + alpha * y`, with broadcasting."""
    return arithmetic.add(x, _times(alpha, y))


@front()
def add_(x: Tensor, y: Tensor | Scalar, name: str | None = None, *, alpha: Scalar = 1) -> Tensor:
    """`add`, stored in `x`."""
    return DECLARED["add_"](x, _times(alpha, y))


@front(aliases=("sub",))
def subtract(
    x: Tensor, y: Tensor | Scalar, name: str | None = None, *, alpha: Scalar = 1
) -> Tensor:
    """`x - alpha * y`, with broadcasting."""
    return arithmetic.subtract(x, _times(alpha, y))


@front(aliases=("sub_",))
def subtract_(
    x: Tensor, y: Tensor | Scalar, name: str | None = None, *, alpha: Scalar = 1
) -> Tensor:
    """`subtract`, stored in `x`."""
    return DECLARED["subtract_"](x, _times(alpha, y))


@front()
def scale(
    x: Tensor,
    scale: float | Tensor = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`x * scale + bias`, or else `(x + bias) * scale`, and then the activation named `act`."""
    if act is not None and act not in DECLARED:
        raise ValueError(f"act must name an activation, got {act!r}")
    scaled = arithmetic.scale(x, scale, bias, bias_after_scale)
    return scaled if act is None else DECLARED[act](scaled)


@front()
def scale_(
    x: Tensor,
    scale: float | Tensor = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`scale`, stored in `x`. As in Paddle, `act` is not applied."""
    if act is not None:
        warn(f"scale_ does not apply act={act!r}, as in Paddle: use scale")
    return DECLARED["scale_"](x, scale, bias, bias_after_scale)


@front(aliases=("div",))
def divide(
    x: Tensor, y: Tensor | Scalar, name: str | None = None, *, rounding_mode: str | None = None
) -> Tensor:
    """`x / y` with broadcasting: true division, or rounded by 'floor' or 'trunc'."""
    if rounding_mode not in _DIVISIONS:
        raise ValueError(f"rounding_mode must be None, 'floor' or 'trunc', got {rounding_mode!r}")
    return _DIVISIONS[rounding_mode](x, y)


@front(aliases=("div_",))
def divide_(
    x: Tensor, y: Tensor | Scalar, name: str | None = None, *, rounding_mode: str | None = None
) -> Tensor:
    """`divide`, stored in `x`."""
    if rounding_mode is None:
        return DECLARED["divide_"](x, y)
    return x.copy_(divide(x, y, rounding_mode=rounding_mode))


@front()
def pow(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor:
    """`x ** y` with broadcasting, except that integers to a power such as 2.0 stay integers."""
    if (
        isinstance(y, float)
        and y.is_integer()
        and y >= 0
        and isinstance(x, Tensor)
        and x.is_integer()
    ):
        y = int(y)
    return arithmetic.pow(x, y)


def _sum_with_dtype_last(
    x: Tensor, axis: Axes, keepdim: bool, dtype: DTypeLike | None = None
) -> Tensor:
    return reductions.sum(x, axis, dtype, keepdim)


front()(
    overloaded(_sum_with_dtype_last, lambda args, _: len(args) > 2 and type(args[2]) is bool)(
        reductions.sum
    )
)


@front()
def mean(
    x: Tensor,
    axis: Axes = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The mean over `axis`. That of integers is an integer, rounded towards zero."""
    return reductions.mean(_converted(x, dtype), axis, keepdim)


@front()
def var(
    x: Tensor,
    axis: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    correction: float = 1,
) -> Tensor:
    """The variance over `axis`, divided by `n - correction`, or by `n` if not `unbiased`."""
    if correction == 1:
        return reductions.var(x, axis, unbiased, keepdim)
    if unbiased is not None:
        raise ValueError("give unbiased or correction, not both")
    return corrected_var(x, axis, correction, keepdim)


@front()
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Axes = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The vector `p`-norm over one axis or all, or the matrix norm over two.

    `p` defaults to 2, which over two axes is the spectral norm. `'fro'` is the root of the sum of
    squares over any axes.
    """
    return reductions.norm(_converted(x, dtype), p, axis, keepdim)


@front()
def softmax(input: Tensor, dim: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to one along `dim`: by default 0 for ranks 0, 1 and 3, else 1."""
    if dim is None:
        dim = 0 if input.ndim in (0, 1, 3) else 1
    return activations.softmax(input, dim, dtype)


class TopKRetType(NamedTuple):
    values: Tensor
    indices: Tensor


@front()
def topk(
    x: Tensor,
    k: int | Tensor,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest `values` along `axis`, by default the last, and `indices`.

    >>> values, indices = paddle.topk(paddle.to_tensor([3, 9, 5]), 2)
    >>> values.tolist(), indices.tolist()
    ([9, 5], [1, 2])
    """
    return TopKRetType(*sorting.topk(x, k, axis, largest, sorted))


@front(method=False)
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the last axis of `sorted_sequence` to keep it in order.

    With `sorter`, it is those indices that put the sequence in order.
    """
    if side not in (None, "left", "right"):
        raise ValueError(f"side must be 'left' or 'right', got {side!r}")
    if sorter is not None:
        sorted_sequence = gathering.take_along_axis(sorted_sequence, sorter, -1)
    return sorting.searchsorted(sorted_sequence, values, out_int32, right or side == "right")


@front()
def repeat_interleave(
    x: Tensor,
    repeats: int | Tensor,
    axis: int | None = None,
    name: str | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Each slice along `axis`, or each element of the flattened tensor, repeated in place."""
    result = assembly.repeat_interleave(x, repeats, axis)
    if output_size is not None and result.shape[axis or 0] not in (output_size, -1):
        raise ValueError(f"output_size is {output_size}, not {result.shape[axis or 0]}")
    return result


def _swapped(input: Tensor, dim0: int, dim1: int) -> Tensor:
    return views.transpose(input, dim0, dim1)


front(aliases=("swapaxes", "swapdims"))(
    overloaded(_swapped, lambda _, keywords: "dim1" in keywords or "axis1" in keywords)(
        views.transpose
    )
)


# PyTorch's order puts the axis before the index.


def _axis_comes_first(args: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    return isinstance(args[1], int) if len(args) > 1 else "dim" in keywords


def _index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return gathering.index_select(input, index, dim)


def _gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return gathering.take_along_axis(input, index, dim, broadcast=False)


def _declare_writers(suffix: str) -> None:
    """Declares `scatter` and `index_add`, or their in-place twins."""
    put_along_axis, add_slices = DECLARED[f"put_along_axis{suffix}"], DECLARED[f"index_add{suffix}"]

    def scatter_elements(
        input: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor | Scalar | None = None,
        reduce: str | None = None,
        value: Scalar | None = None,
    ) -> Tensor:
        if (src is None) == (value is None):
            raise TypeError("scatter needs one of src and value")
        source = value if src is None else src
        return put_along_axis(input, index, source, dim, reduce or "assign", broadcast=False)

    def index_add(
        x: Tensor,
        index: Tensor,
        axis: int,
        value: Tensor,
        alpha: Scalar = 1,
        name: str | None = None,
    ) -> Tensor:
        """`x` with `alpha` times the slices of `value` added to those that `index` names."""
        return add_slices(x, index, axis, _times(alpha, value))

    def add_along(
        input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
    ) -> Tensor:
        return index_add(input, index, dim, source, alpha)

    index_add.__name__ = index_add.__qualname__ = f"index_add{suffix}"
    front()(overloaded(add_along, _axis_comes_first)(index_add))
    front()(overloaded(scatter_elements, _axis_comes_first)(DECLARED[f"scatter{suffix}"]))


front()(overloaded(_index_select, _axis_comes_first)(gathering.index_select))
front()(overloaded(_gather, _axis_comes_first)(gathering.gather))
_declare_writers("")
_declare_writers("_")
