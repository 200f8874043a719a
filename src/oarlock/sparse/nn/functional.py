"""`paddle.sparse.nn.functional`."""

from __future__ import annotations

from typing import Any

import torch

from oarlock import ops
from oarlock.core.access import unwrap
from oarlock.core.dtypes import wide_type
from oarlock.core.sparse_tensor import SparseTensor, keys_of, summed_into
from oarlock.core.tensor import Tensor, wrap
from oarlock.ops.arguments import axis_index
from oarlock.sparse.creation import checked
from oarlock.sparse.nn.windows import convolve, grid_of, max_pool
from oarlock.sparse.pointwise import of_values
from oarlock.sparse.products import masked_matmul, matmul

__all__ = [
    "attention",
    "conv2d",
    "conv3d",
    "leaky_relu",
    "max_pool3d",
    "relu",
    "relu6",
    "softmax",
    "subm_conv2d",
    "subm_conv2d_igemm",
    "subm_conv3d",
    "subm_conv3d_igemm",
]

relu, relu6 = map(of_values, ("relu", "relu6"))


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> SparseTensor:
    """`leaky_relu` of each entry."""
    return checked(x).like(ops.leaky_relu(x.values(), negative_slope))


def softmax(x: Tensor, axis: int = -1, name: str | None = None) -> SparseTensor:
    """The softmax of the entries along `axis`. An empty cell counts as minus infinity."""
    source, axis = checked(x).coalesce(), axis_index(axis, x.ndim)
    if axis >= (count := checked(x).sparse_rank):
        return source.like(ops.softmax(source.values(), axis - count + 1))
    others = [each for each in range(count) if each != axis]
    keys = keys_of(source.places[others], [x.shape[each] for each in others])
    lines, slots = keys.unique(return_inverse=True)
    values = unwrap(source.values()).to(wide_type(x.dtype.torch_type))
    spread = slots.view(-1, *[1] * x.dense_dim()).expand_as(values)
    lowest = values.new_full((len(lines), *values.shape[1:]), torch.finfo(values.dtype).min)
    powers = (values - lowest.scatter_reduce(0, spread, values.detach(), "amax")[slots]).exp()
    # A line of minus infinities has no weight to share. Any other's total is 1 at least.
    totals = summed_into(powers, slots, len(lines))
    shares = powers / totals.masked_fill(totals == 0, 1)[slots]
    return source.like(wrap(shares.to(x.dtype.torch_type)))


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_mask: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Attention over [batch, heads, length, size], between the pairs that `sparse_mask` has.

    That is [batch * heads, length, length]. A zero in `key_padding_mask`, [batch, length], or in
    `attn_mask`, [length, length], leaves a pair out too.
    """
    queries, keys, values = (each.flatten(0, 1) for each in (query, key, value))
    scores = masked_matmul(queries, keys.transpose([0, 2, 1]), checked(sparse_mask).coalesce())
    (heads, rows, columns), logits = scores.places, unwrap(scores.values()) * key.shape[-1] ** -0.5
    for mask, first in ((key_padding_mask, heads // query.shape[1]), (attn_mask, rows)):
        if mask is not None:
            logits = logits.masked_fill(unwrap(mask)[first, columns] == 0, -torch.inf)
    return matmul(softmax(scores.like(wrap(logits))), values).unflatten(0, query.shape[:2])


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NHWC",
    name: str | None = None,
) -> SparseTensor:
    """A convolution with an entry wherever a window meets one. `weight` is [h, w, in, out]."""
    geometry = stride, padding, dilation
    return convolve(grid_of(x, 2, data_format), weight, bias, geometry, groups, False)


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> SparseTensor:
    """`conv2d`, for volumes."""
    geometry = stride, padding, dilation
    return convolve(grid_of(x, 3, data_format), weight, bias, geometry, groups, False)


def subm_conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NHWC",
    key: str | None = None,
    name: str | None = None,
) -> SparseTensor:
    """`conv2d` at the places of `x` alone. Each window is centred on its place, whatever the stride
    and the padding. `key` is a hint."""
    geometry = stride, padding, dilation
    return convolve(grid_of(x, 2, data_format), weight, bias, geometry, groups, True)


def subm_conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NDHWC",
    key: str | None = None,
    name: str | None = None,
) -> SparseTensor:
    """`subm_conv2d`, for volumes."""
    geometry = stride, padding, dilation
    return convolve(grid_of(x, 3, data_format), weight, bias, geometry, groups, True)


subm_conv2d_igemm, subm_conv3d_igemm = subm_conv2d, subm_conv3d


def max_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> SparseTensor:
    """The largest entry in each window that has any."""
    return max_pool(grid_of(x, 3, data_format), kernel_size, stride, padding, ceil_mode)
