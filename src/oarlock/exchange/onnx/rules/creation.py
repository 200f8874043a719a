"""New tensors, and assertions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.creation import stored_as
from oarlock.exchange.onnx.builder import Builder, Wire, computed_in, rewrites, translates
from oarlock.exchange.signatures import Unwritable

_MOST_STORED_COPIES = 64


@translates("full")
def _full(g: Builder, shape: Any, value: float, dtype: dtypes.dtype) -> Wire:
    value, dtype = stored_as(value, dtype), computed_in(dtype)
    if math.prod(shape) <= _MOST_STORED_COPIES:
        return g.constant(np.full(shape, value), dtype)
    return g.Expand(g.constant(value, dtype), shape)


@translates("assign_value")
def _assign_value(g: Builder, shape: Any, dtype: dtypes.dtype, values: Any) -> Wire:
    return g.constant(np.reshape([stored_as(x, dtype) for x in values], shape), computed_in(dtype))


@translates("arange")
def _arange(g: Builder, dtype: dtypes.dtype, **ends: Any) -> Wire:
    if not dtype.is_floating_point:
        return g.Range(*(g.scalar(x, dtype) for x in ends.values()))
    # ONNX Runtime would count in float64, where 1 over float32's 0.04 is just above 25.
    wide = dtypes.float64 if dtype is dtypes.float64 else dtypes.float32
    start, end, step = (g.scalar(x, wide) for x in ends.values())
    count = g.cast(g.Ceil(g.Div(g.Sub(end, start), step)), dtypes.int64)
    steps = g.Range(g.constant(0, dtypes.int64), count, g.constant(1, dtypes.int64))
    return g.cast(g.Add(g.Mul(g.cast(steps, wide), step), start), computed_in(dtype))


@rewrites("one_hot")
def _one_hot(x: Tensor, num_classes: Any, **_: Any) -> Tensor:
    ids = x.astype(dtypes.int64)
    ops.require((ids >= 0) & (ids < num_classes), "ValueError", "a class is out of range")
    return (ids.unsqueeze(-1) == ops.arange(num_classes)).astype(dtypes.float32)


def _template(g: Builder, shape: Any, dtype: dtypes.dtype) -> Wire:
    wide = dtypes.float64 if dtype is dtypes.float64 else dtypes.float32
    return g.Expand(g.constant(0, wide), g.integers(shape))


@translates("uniform")
def _uniform(g: Builder, shape: Any, min: Any, max: Any, dtype: Any, seed: int, **_: Any) -> Wire:
    if seed:
        raise Unwritable("it has a seed of its own")
    unit = g.RandomUniformLike(_template(g, shape, dtype))
    low, high = g.scalar(min, unit.dtype), g.scalar(max, unit.dtype)
    return g.Add(g.Mul(unit, g.Sub(high, low)), low)


@translates("gaussian")
def _gaussian(g: Builder, shape: Any, mean: float, std: float, dtype: Any, **_: Any) -> Wire:
    return g.RandomNormalLike(_template(g, shape, dtype), mean=float(mean), scale=float(std))


rewrites("randint")(
    lambda shape, low, high, dtype: ops.uniform(shape, "float64", low, high).floor().astype(dtype)
)
rewrites("randperm")(lambda n, dtype: ops.uniform([n], "float64").argsort().astype(dtype))
rewrites("bernoulli")(lambda x: (ops.uniform(ops.sizes_of(x), "float32", 0, 1) < x).astype(x.dtype))


@rewrites("multinomial")
def _multinomial(x: Tensor, num_samples: Any, replacement: bool) -> Tensor:
    """Each class waits for an exponential time, at a rate of its weight, and the first ones win."""
    rates = x.astype(dtypes.float64)
    if replacement:
        *rows, classes = ops.sizes_of(x)
        rates = rates.unsqueeze(-2).expand([*rows, num_samples, classes])
    speeds = rates / -ops.uniform(ops.sizes_of(rates), "float64", 0, 1).log()
    return speeds.argmax(-1) if replacement else speeds.topk(num_samples)[1]


@rewrites("gumbel_softmax")
def _gumbel_softmax(x: Tensor, temperature: float, hard: bool, axis: int) -> Tensor:
    waits = -ops.uniform(ops.sizes_of(x), "float64", 0, 1).log()
    soft = ops.softmax((x - waits.log().astype(x.dtype)) / temperature, axis)
    if not hard:
        return soft
    return ops.one_hot(soft.argmax(axis), ops.sizes_of(x)[axis]).moveaxis(-1, axis)


@translates("assert")
def _assert(g: Builder, cond: Wire, oarlock_message: str, **_: Any) -> list[Wire]:
    """ONNX has no assertion, but an index out of range is an error, which names its node."""
    index = g.cast(g.Not(g.scalar(cond, dtypes.bool)), dtypes.int64)
    name = f"{oarlock_message} ({index.name})"
    g.assertions.append(g.Gather(g.integers([0]), index, name=name))
    return []
