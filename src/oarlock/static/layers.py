"""The layers of `static.nn`: functions that make their own parameters at each call."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from oarlock.core import names
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.parameters import AttrLike, new_parameter


def fc(
    x: Tensor | Sequence[Tensor],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: AttrLike | Sequence[AttrLike] = None,
    bias_attr: AttrLike = None,
    activation: str | None = None,
    name: str | None = None,
) -> Tensor:
    """A linear layer over all but the first `num_flatten_dims` axes, then `F.<activation>`.

    Several inputs get a weight each, and their products are added.
    """
    inputs = [x] if isinstance(x, Tensor) else list(x)
    attrs: Any = (
        weight_attr if isinstance(weight_attr, list | tuple) else [weight_attr] * len(inputs)
    )
    if not inputs or len(attrs) != len(inputs) or any(each is False for each in attrs):
        raise ValueError("fc needs at least one input, and a weight for each")
    if activation is not None and activation not in F.__all__:
        raise ValueError(f"activation must name a function of nn.functional, got {activation!r}")
    widths = [_width(each, num_flatten_dims) for each in inputs]

    owner, dtype = name or names.generate("fc"), inputs[0].dtype
    weights: list[Any] = [
        new_parameter(owner, [width, size], attr, dtype, False, None)
        for width, attr in zip(widths, attrs, strict=True)
    ]
    products = map(operator.matmul, (each.flatten(num_flatten_dims) for each in inputs), weights)
    total = functools.reduce(operator.add, products)
    if (bias := new_parameter(owner, [size], bias_attr, dtype, True, None)) is not None:
        total = total + bias
    return total if activation is None else getattr(F, activation)(total)


def _width(x: Tensor, num_flatten_dims: int) -> int:
    sizes = x.shape[num_flatten_dims:]
    if not sizes or min(sizes) < 0:
        raise ValueError(
            f"fc needs known sizes after the first {num_flatten_dims} axes, got {list(x.shape)}"
        )
    return math.prod(sizes)
