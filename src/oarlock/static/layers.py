"""The layers of `static.nn`: functions that make their own parameters at each call."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from oarlock import ops
from oarlock.core import names
from oarlock.core.dtypes import DTypeLike
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.initializer import Constant
from oarlock.nn.layers import norm
from oarlock.nn.parameters import AttrLike, new_parameter
from oarlock.ops.layouts import is_channels_last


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
    _checked_act(activation)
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
    return activated(total, activation)


def _width(x: Tensor, num_flatten_dims: int) -> int:
    sizes = x.shape[num_flatten_dims:]
    if not sizes or min(sizes) < 0:
        raise ValueError(
            f"fc needs known sizes after the first {num_flatten_dims} axes, got {list(x.shape)}"
        )
    return math.prod(sizes)


def embedding(
    input: Tensor,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: AttrLike = None,
    dtype: DTypeLike = "float32",
) -> Tensor:
    """The rows at the ids `input`, of a new table of `size`. `is_distributed` is a hint."""
    table = new_weight(names.generate("embedding"), size, param_attr, dtype)
    return F.embedding(input, table, padding_idx, sparse=is_sparse)


def prelu(
    x: Tensor,
    mode: str,
    param_attr: AttrLike = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`leaky_relu` with a trained slope for `all`, each `channel` or each `element` of a sample."""
    if mode == "element":
        shape = [1, *(known_size(x, axis) for axis in range(1, x.ndim))]
    elif mode == "channel":
        is_last = is_channels_last(data_format)
        shape = [1, 1, 1, known_size(x, -1)] if is_last else [1, known_size(x, 1), 1, 1]
    elif mode == "all":
        shape = [1]
    else:
        raise ValueError(f"mode must be 'all', 'channel' or 'element', got {mode!r}")
    slopes = new_weight(name or names.generate("prelu"), shape, param_attr, x.dtype, Constant(0.25))
    if mode == "element":
        return ops.where(x > 0, x, x * slopes)
    return F.prelu(x, slopes.flatten(), data_format)


def bilinear_tensor_product(
    x: Tensor,
    y: Tensor,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
) -> Tensor:
    """`F.bilinear` with new parameters, then `F.<act>`."""
    owner = name or names.generate("bilinear_tensor_product")
    weight = new_weight(owner, [size, known_size(x, 1), known_size(y, 1)], param_attr, x.dtype)
    bias = new_parameter(owner, [1, size], bias_attr, x.dtype, True, None)
    return activated(F.bilinear(x, y, weight, bias), act)


def new_weight(
    owner: str, shape: Sequence[int], attr: AttrLike, dtype: DTypeLike, initializer: Any = None
) -> Tensor:
    """A parameter that the layer cannot do without."""
    weight = new_parameter(owner, shape, attr, dtype, False, initializer)
    if weight is None:
        raise ValueError(f"{owner} needs its weight, so that attr cannot be False")
    return weight


def known_size(x: Tensor, axis: int) -> int:
    if not -x.ndim <= axis < x.ndim or x.shape[axis] < 0:
        raise ValueError(f"a parameter's shape needs the size of axis {axis} of {list(x.shape)}")
    return x.shape[axis]


def activated(x: Tensor, name: str | None) -> Tensor:
    """`F.<name>(x)`, or the same by the name of one of Paddle's older ops."""
    return getattr(F, name)(x) if name in F.__all__ else norm.activated(x, _checked_act(name))


def _checked_act(name: str | None) -> str | None:
    if name and name not in (*F.__all__, "hard_sigmoid", "hard_swish"):
        raise ValueError(f"activation must name a function of nn.functional, got {name!r}")
    return name
