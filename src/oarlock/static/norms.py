"""The norms of `static.nn`, which make their own parameters at each call."""

from __future__ import annotations

import math
from typing import Any

from oarlock import ops
from oarlock.core import dtypes, names
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.initializer import Constant, Normal
from oarlock.nn.layers.spectral import power_iteration, spectrally_normalized
from oarlock.nn.parameters import AttrLike, ParamAttr, new_parameter
from oarlock.ops.arguments import axis_index
from oarlock.ops.layouts import is_channels_last
from oarlock.static.layers import activated, known_size, new_weight


def _wide(x: Tensor) -> dtypes.dtype:
    return dtypes.FROM_TORCH[dtypes.wide_type(x.dtype.torch_type)]


def _scale_and_shift(
    owner: str, x: Tensor, size: int, scale: AttrLike, shift: AttrLike
) -> tuple[Tensor | None, Tensor | None]:
    return (
        new_parameter(owner, [size], scale, _wide(x), False, Constant(1.0)),
        new_parameter(owner, [size], shift, _wide(x), True, None),
    )


def batch_norm(
    input: Tensor,
    act: str | None = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Tensor:
    """Batch norm, then `F.<act>`. `in_place` is a hint, and the input is never overwritten."""
    owner = name or names.generate("batch_norm")
    size = known_size(input, -1 if is_channels_last(data_layout) else 1)
    affine = _scale_and_shift(owner, input, size, param_attr, bias_attr)
    options = {"trainable": False, "do_model_average": do_model_average_for_mean_and_var}
    mean, variance = (
        new_weight(owner, [size], attr, _wide(input))
        for key, start in ((moving_mean_name, 0.0), (moving_variance_name, 1.0))
        for attr in [ParamAttr(key, Constant(start), **options)]
    )
    settings: Any = *affine, not is_test, momentum, epsilon, data_layout, use_global_stats or None
    return activated(F.batch_norm(input, mean, variance, *settings), act)


def layer_norm(
    input: Tensor,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Layer norm over the axes from `begin_norm_axis` on, then `F.<act>`."""
    axes = range(axis_index(begin_norm_axis, input.ndim), input.ndim)
    sizes, owner = [known_size(input, each) for each in axes], name or names.generate("layer_norm")
    attrs = param_attr if scale else False, bias_attr if shift else False
    affine = _scale_and_shift(owner, input, math.prod(sizes), *attrs)
    return activated(ops.layer_norm(input, sizes, *affine, epsilon), act)


def group_norm(
    input: Tensor,
    groups: int,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Group norm, then `F.<act>`. As in Paddle, it has only the parameters that get an attr."""
    owner = name or names.generate("group_norm")
    size = known_size(input, -1 if is_channels_last(data_layout) else 1)
    affine = _scale_and_shift(owner, input, size, param_attr or False, bias_attr or False)
    return activated(ops.group_norm(input, groups, epsilon, *affine, data_layout), act)


def instance_norm(
    input: Tensor,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    name: str | None = None,
) -> Tensor:
    """Instance norm. As in Paddle, it has a scale and a shift only if given both attrs."""
    attrs = (param_attr, bias_attr) if param_attr and bias_attr else (False, False)
    owner = name or names.generate("instance_norm")
    affine = _scale_and_shift(owner, input, known_size(input, 1), *attrs)
    return ops.instance_norm(input, *affine, epsilon)


def spectral_norm(
    weight: Tensor, dim: int = 0, power_iters: int = 1, eps: float = 1e-12, name: str | None = None
) -> Tensor:
    """`weight` over its largest singular value. Each run iterates from the same random vectors."""
    owner, axis = name or names.generate("spectral_norm"), axis_index(dim, weight.ndim)
    sizes = [known_size(weight, each) for each in range(weight.ndim)]
    u, v = (
        new_weight(owner, [size], ParamAttr(trainable=False), weight.dtype, Normal())
        for size in (sizes.pop(axis), math.prod(sizes))
    )
    u, v = power_iteration(weight, u, v, axis, power_iters, eps)
    return spectrally_normalized(weight, u, v, axis)
