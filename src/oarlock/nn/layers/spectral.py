"""Dividing a weight by its largest singular value, which power iteration estimates.

The weight is read as a matrix whose rows are along `axis`. `u` and `v` are its singular vectors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock import ops
from oarlock.core.dispatch import casting
from oarlock.core.dtypes import DTypeLike
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.common import widened
from oarlock.nn.initializer import Normal
from oarlock.nn.layer import Layer
from oarlock.nn.parameters import ParamAttr
from oarlock.ops.arguments import axis_index


class SpectralNorm(Layer):
    """Normalises the weight that it is given. Each call iterates from the same random vectors."""

    def __init__(
        self,
        weight_shape: Sequence[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._weight_shape = [checked_integer("weight_shape", n, at_least=1) for n in weight_shape]
        self._dim = axis_index(dim, len(weight_shape))
        self._power_iters = checked_integer("power_iters", power_iters, at_least=0)
        self._epsilon = checked_number("eps", eps, at_least=0)
        rows = weight_shape[dim]
        self.weight_u, self.weight_v = (
            self.create_parameter([size], ParamAttr(trainable=False), dtype, False, Normal())
            for size in (rows, math.prod(weight_shape) // rows)
        )

    def forward(self, x: Tensor) -> Tensor:
        u, v = power_iteration(
            x, self.weight_u, self.weight_v, self._dim, self._power_iters, self._epsilon
        )
        return spectrally_normalized(x, u, v, self._dim)


def power_iteration(
    weight: Tensor, u: Tensor, v: Tensor, axis: int, steps: int, epsilon: float
) -> tuple[Tensor, Tensor]:
    """Better singular vectors, through which no gradient flows."""
    with casting(None):
        matrix = _as_matrix(weight.detach(), axis)
        for _ in range(steps):
            v = ops.normalize(widened(u) @ matrix, 2, 0, epsilon)
            u = ops.normalize(matrix @ v, 2, 0, epsilon)
    return u, v


def spectrally_normalized(weight: Tensor, u: Tensor, v: Tensor, axis: int) -> Tensor:
    """`weight / (u @ matrix @ v)`, computed in float32 for a half weight."""
    with casting(None):
        # Backward needs these vectors, although the next call overwrites the originals.
        u, v = widened(u).clone(), widened(v).clone()
        return (widened(weight) / (u @ _as_matrix(weight, axis) @ v)).astype(weight.dtype)


def _as_matrix(weight: Tensor, axis: int) -> Tensor:
    return widened(weight).moveaxis(axis, 0).reshape([0, -1])
