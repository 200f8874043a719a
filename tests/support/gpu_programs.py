"""Small programs that between them reach every form of the GPU's kernels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import oarlock as paddle

F, fused = paddle.nn.functional, paddle.incubate.nn.functional


class Program(NamedTuple):
    function: Callable
    inputs: list  # A shape for normal numbers, or an array.
    dtype: str = "float32"
    library: tuple = ()  # The ops that PyTorch's kernels allocate for.

    def arrays(self):
        return [
            np.random.default_rng(at).standard_normal(x) if isinstance(x, list) else x
            for at, x in enumerate(self.inputs)
        ]


def functions(x):
    positive = x * x + 0.1
    return (x.tanh() + x.erf()) * positive.log() - F.gelu(x) / positive.sqrt() + F.silu(-x)


def batch_norm(x, weight, bias, data_format="NCHW"):
    wide = "float64" if x.dtype == paddle.float64 else "float32"
    mean, variance = paddle.full(weight.shape, 0.5, wide), paddle.full(weight.shape, 2.0, wide)
    result = F.batch_norm(x, mean, variance, weight, bias, True, data_format=data_format)
    return result + (mean * variance).mean().astype(x.dtype)


def layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def rotary(x, cos, sin):
    first, second = x.chunk(2, axis=-1)
    return x * cos.detach() + paddle.concat([-second, first], -1) * sin.detach() + (cos * sin).sum()


def plain_rms_norm(x, y, weight):
    wide = (x + y).astype("float32")
    wide = wide * paddle.rsqrt((wide * wide).mean(-1, keepdim=True) + 1e-6)
    return wide.astype(x.dtype) * weight


def ids(count, limit):
    return np.random.default_rng(0).integers(limit, size=count)


CONVOLUTION = ("conv2d", "conv2d_backward")
# One id fills several chunks, and begins inside one.
CROWDED = np.where(np.arange(270) % 40, 5, ids(270, 9))

PROGRAMS = {
    "functions": Program(functions, [[1100]]),
    "gelu": Program(lambda x, b: F.gelu(x + b, True), [[24, 192], [192]], "bfloat16"),
    "odd rows": Program(lambda x, a, b: F.relu(x * a - b), [[9, 5, 7], [7], [5, 1]], "float16"),
    "turned": Program(lambda x, y: x.transpose([0, 2, 1]) * y, [[2, 70, 33], [2, 33, 70]]),
    "parts": Program(lambda x: paddle.concat([-x[..., 3:], x[..., :3]], -1), [[3, 5, 20]]),
    "row sums": Program(lambda x: x.sum([1, 2]) + x[:, 0, 0], [[70, 5, 3]]),
    "column sums": Program(lambda x: x.mean(0), [[150, 130]], "bfloat16"),
    "middle sums": Program(lambda x: x.sum(1), [[3, 300, 20]], "float16"),
    "whole sum": Program(lambda x: (x * x).sum(), [[90, 70]]),
    "long sums": Program(lambda x: x.sum(1), [[1, 32768 + 5]]),
    "softmax": Program(F.softmax, [[7, 3, 21]], "float16"),
    "long softmax": Program(F.softmax, [[2, 8300]]),
    "layer norm": Program(layer_norm, [[11, 768], [768], [768]], "bfloat16"),
    "long layer norm": Program(layer_norm, [[3, 8200], [8200], [8200]]),
    "rms norm": Program(lambda x, w: fused.fused_rms_norm(x, w, None, 1e-6, 1)[0], [[9, 40], [40]]),
    "batch norm": Program(
        lambda *x: batch_norm(*x, "NHWC"), [[4, 9, 5, 24], [24], [24]], "bfloat16"
    ),
    "planar batch norm": Program(batch_norm, [[3, 5, 9, 5], [5], [5]]),
    "group norm": Program(
        lambda x, w, b: F.group_norm(x, 3, 1e-3, w, b), [[2, 12, 45], [12], [12]]
    ),
    "tall group norm": Program(lambda x: F.instance_norm(x, data_format="NHWC"), [[1, 20, 15, 17]]),
    "plain rms norm": Program(plain_rms_norm, [[2, 3, 64], [2, 3, 64], [64]], "bfloat16"),
    "rotary": Program(rotary, [[2, 5, 3, 16], [5, 1, 16], [5, 1, 16]], "bfloat16"),
    "dropout": Program(lambda x, y: F.dropout(x, 0.25) + F.dropout(y, 0.5, 0), [[9, 70]] * 2),
    "loss": Program(
        F.cross_entropy, [[12, 37], np.where(ids(12, 4), ids(12, 37), -100)], "float16"
    ),
    "embedding": Program(lambda w, x: F.embedding(x, w, 3), [[9, 260], ids([3, 5], 7)], "bfloat16"),
    "crowded embedding": Program(lambda w, x: F.embedding(x, w), [[9, 5], CROWDED.astype("int32")]),
    "linear": Program(F.linear, [[2, 9, 33], [33, 17], [17]], "bfloat16"),
    "products": Program(
        lambda x, y: paddle.matmul(x[..., ::2], y, False, True), [[2, 3, 5, 14], [2, 3, 4, 7]]
    ),
    "convolution": Program(
        lambda x, w: F.adaptive_avg_pool2d(F.conv2d(x, w, stride=2, padding=1, groups=2) ** 2, 1),
        [[2, 4, 9, 8], [6, 2, 3, 3]],
        "bfloat16",
        CONVOLUTION,
    ),
    "transposed convolution": Program(
        lambda x, w: F.conv2d_transpose(x, w, None, 2, 1, 1, data_format="NHWC") * 2,
        [[2, 5, 4, 3], [3, 6, 3, 2]],
        library=("conv2d_transpose", "conv2d_transpose_backward"),
    ),
}
