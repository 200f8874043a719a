"""Random numbers, and dropout."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.signatures import (
    F32,
    I32,
    Bool,
    DType,
    Integers,
    Number,
    Old,
    Str,
    both_ways,
    paddle_op,
    writes,
)


@paddle_op("uniform", "uniform_random", has_place=True)
def _uniform(
    shape: Integers,
    min: Number = -1.0,
    max: Number = 1.0,
    *,
    dtype: DType,
    seed: I32 = 0,
    diag_val: Old = None,
) -> Tensor:
    return ops.uniform(shape, dtype, min, max, seed)


@paddle_op("gaussian", "gaussian_random", has_place=True)
def _gaussian(
    shape: Integers, *, mean: F32 = 0.0, std: F32 = 1.0, seed: I32 = 0, dtype: DType
) -> Any:
    return ops.gaussian(shape, mean, std, seed, dtype)


@paddle_op(has_place=True)
def _randint(shape: Integers, *, low: I32, high: I32, dtype: DType) -> Tensor:
    return ops.randint(low, high, shape, dtype)


@paddle_op(has_place=True)
def _randperm(*, n: I32, dtype: DType) -> Tensor:
    return ops.randperm(n, dtype)


both_ways("bernoulli")
both_ways("poisson")
both_ways("standard_gamma")
both_ways("multinomial", x=Tensor, num_samples=(Number, 1), replacement=(Bool, False))
writes("uniform")(
    lambda shape, low, high, seed, dtype, place: _uniform(shape, low, high, dtype, seed)
)
writes("gaussian")(
    lambda shape, mean, std, dtype, place: _gaussian(shape, dtype=dtype) * std + mean
)
writes("randint")(lambda shape, low, high, dtype, place: _randint(shape, low, high, dtype))
writes("randperm")(lambda n, dtype, place: _randperm(n, dtype))
writes("draw_kept")(lambda shape, p, place: _uniform(shape, 0.0, 1.0, dtypes.float32) >= p)
writes("keep")(lambda x, kept, p, up: ops.where(kept, x / (1 - p) if up and p < 1 else x, 0.0))


@paddle_op(
    "dropout",
    "dropout seed_tensor=Seed p=dropout_prob mode=dropout_implementation",
)
def _dropout(
    x: Tensor,
    seed_tensor: Tensor | None = None,
    p: Number = 0.5,
    *,
    is_test: Bool = False,
    mode: Str = "downgrade_in_infer",
    seed: I32 = 0,
) -> Tensor:
    upscales = mode == "upscale_in_train"
    if is_test:
        return x if upscales else x * (1 - p)
    return ops.dropout(x, p, None, upscales)
