"""What size rules work with, and the rules that many ops share.

A rule takes its op's first argument, and then by name any others that it needs. A rule with
`*args` gets them all. A tensor comes as a `Shaped`, and a number that a tensor holds as an
`Expression`. The rule gives one shape for every result, or a list with a shape for each. It need
not check its arguments, as the kernel has accepted their like. What it cannot prove is a new size.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oarlock.core import dtypes
from oarlock.core.symbols import Expression, Extent, greatest, least, new_integer, new_size

Shape: TypeAlias = tuple[Extent, ...]


@dataclass(frozen=True, eq=False)
class Shaped:
    """A tensor, as far as it is known while recording. `elements` are those of a small integer one,
    in an array of objects."""

    shape: Shape
    dtype: dtypes.dtype
    elements: np.ndarray | None = None
    is_sparse: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Extent:
        return element_count(self.shape)


class Stated(NamedTuple):
    """A result's whole type, for an op whose kernel cannot be asked."""

    shape: Shape
    dtype: dtypes.dtype
    is_sparse: bool = False


def element_count(sizes: Iterable[Extent]) -> Extent:
    return math.prod(sizes)


def operands_in(arguments: Any) -> Iterator[Shaped]:
    if isinstance(arguments, Shaped):
        yield arguments
    elif isinstance(arguments, list | tuple):
        for each in arguments:
            yield from operands_in(each)


def numbers_in(argument: Any) -> list[Any]:
    """A number, a tensor or a list of either, as a flat list."""
    if isinstance(argument, list | tuple):
        return [number for each in argument for number in numbers_in(each)]
    if not isinstance(argument, Shaped):
        return [argument]
    if argument.elements is not None:
        return list(argument.elements.flat)
    # One of unknown length stands where the kernel wants a single number.
    count = argument.numel
    return [new_integer() for _ in range(count if isinstance(count, int) else 1)]


def is_known(*sizes: Any) -> bool:
    return not any(isinstance(each, Expression) for each in sizes)


def agreed(*sizes: Extent) -> Extent:
    """The best known of sizes that the kernel requires to be equal."""
    return next((each for each in sizes if is_known(each)), sizes[0])


def broadcast_of(*shapes: Shape) -> Shape:
    def size(column: Sequence[Extent]) -> Extent:
        longer = list(dict.fromkeys(each for each in column if each != 1)) or [1]
        # Either of two unknown sizes may be the one that is stretched.
        return agreed(*longer) if len(longer) == 1 or any(map(is_known, longer)) else new_size()

    columns = itertools.zip_longest(*(each[::-1] for each in shapes), fillvalue=1)
    return tuple(map(size, columns))[::-1]


def with_size(shape: Shape, axis: int, *sizes: Extent) -> Shape:
    """`shape` with `sizes`, which may be none, in the place of one axis."""
    axis %= max(len(shape), 1)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def ceil_divided(size: Extent, step: int) -> Extent:
    return (size + (step - 1)) // step


def spatial(shape: Shape, channels_last: bool) -> Shape:
    return shape[1:-1] if channels_last else shape[2:]


def images_like(
    x: Shaped, sizes: Iterable[Extent], channels_last: bool, channels: Extent | None = None
) -> Shape:
    """The shape of `x` with other spatial sizes, and perhaps other channels."""
    channels = x.shape[-1 if channels_last else 1] if channels is None else channels
    return (x.shape[0], *sizes, channels) if channels_last else (x.shape[0], channels, *sizes)


# Rules


def like_first(x: Shaped) -> Shape:
    return x.shape


def broadcast(*args: Any) -> Shape:
    return broadcast_of(*(each.shape for each in operands_in(args)))


def given(shape: Sequence[Extent]) -> Shape:
    return tuple(shape)


def reduced_shape(x: Shaped, axis: int | Sequence[int] | None, keepdim: bool) -> Shape:
    axes = {each % max(x.ndim, 1) for each in ([] if axis is None else numbers_in(axis))}
    axes = axes or set(range(x.ndim))
    return tuple(
        1 if at in axes else n for at, n in enumerate(x.shape) if keepdim or at not in axes
    )


def running(x: Shaped, axis: int | None) -> Shape:
    """For a running total, which flattens its operand if it is given no axis."""
    return (x.numel,) if axis is None else x.shape


def per_row(x: Shaped) -> Shape:
    return x.shape[:-1]


def on_elements(function: Callable[..., Any]) -> Callable[..., Any]:
    """The `elements` rule of integer arithmetic, through which sizes are computed from others."""

    def rule(*args: Any) -> Any:
        operands = [each.elements if isinstance(each, Shaped) else each for each in args]
        return (
            function(*operands) if all(isinstance(x, np.ndarray | int) for x in operands) else None
        )

    return rule


def diagonal_shape(x: Shaped, offset: int, axis1: int, axis2: int) -> Shape:
    rows, columns = x.shape[axis1] + min(offset, 0), x.shape[axis2] - max(offset, 0)
    length = greatest(least(rows, columns), 0)
    return (*reduced_shape(x, [axis1, axis2], False), length)
