"""Runs one float8 layer, forward and backward."""

import numpy as np

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import ops


def operands(shape, width, seed=0):
    """Rows and columns differ widely in size, so that each tile needs its own scale."""
    random = np.random.default_rng(seed)

    def drawn(*shape):
        spread = np.exp(2 * random.normal(size=(*shape[:-1], 1)) + random.normal(size=shape[-1]))
        return (random.normal(size=shape) * spread).astype("float32")

    return drawn(*shape), drawn(shape[-1], width), drawn(width), drawn(*shape[:-1], width) * 1e-7


def in_bfloat16(arrays):
    return [paddle.to_tensor(each).astype("bfloat16").astype("float32").numpy() for each in arrays]


def run(mode, layer, x, weight, bias, seed):
    def step(x, weight, bias, seed):
        y = layer(x, weight, bias)
        return [y, *paddle.grad(y, [x, weight, bias], seed.astype(y.dtype))]

    tensors = [paddle.to_tensor(each, stop_gradient=False) for each in (x, weight, bias)]
    step = step if mode == "eager" else paddle.jit.to_static(step, full_graph=True)
    return [each.astype("float32").numpy() for each in step(*tensors, paddle.to_tensor(seed))]


def in_float32(recipe, is_transposed=False):
    def layer(x, weight, bias):
        weight = weight.t().clone() if is_transposed else weight
        return ops.float8_linear(x, weight, bias, is_transposed, recipe, "float32")

    return layer


def under_auto_cast(recipe, dtype="bfloat16"):
    return paddle.amp.auto_cast(dtype=dtype, float8=recipe)(F.linear)


def assert_close(found, expected, tolerance=2e-6):
    """By rows, so that a faint one counts as much as any."""
    for ours, theirs in zip(found, expected, strict=True):
        size = np.abs(theirs).max(-1, keepdims=True, initial=0)
        assert ours.shape == theirs.shape
        assert np.all(np.abs(ours - theirs) <= tolerance * size)
