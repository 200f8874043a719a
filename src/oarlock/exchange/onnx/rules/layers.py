"""Products, norms and recurrent layers."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import widened
from oarlock.exchange.onnx.builder import Builder, Wire, rewrites, translates
from oarlock.exchange.signatures import PADDLE_OPS, Unwritable

# For each mode: ONNX's op, its attributes, and where each of its gates is among Paddle's.
_CELLS: dict[str, tuple[str, dict[str, Any], list[int]]] = {
    "LSTM": ("LSTM", {}, [0, 3, 1, 2]),
    "GRU": ("GRU", {"linear_before_reset": 1}, [1, 0, 2]),
    "RNN_TANH": ("RNN", {"activations": ["Tanh"]}, [0]),
    "RNN_RELU": ("RNN", {"activations": ["Relu"]}, [0]),
}


@translates("matmul")
def _matmul(g: Builder, x: Wire, y: Wire, transpose_x: bool, transpose_y: bool, **_: Any) -> Wire:
    def operand(each: Wire, is_transposed: bool) -> Wire:
        if not is_transposed or (rank := len(each.shape)) < 2:
            return each
        return g.Transpose(each, perm=[*range(rank - 2), rank - 1, rank - 2])

    return g.MatMul(operand(x, transpose_x), operand(y, transpose_y))


@translates("einsum")
def _einsum(g: Builder, x: list[Wire], equation: str) -> Wire:
    return g.Einsum(*x, equation=equation)


@rewrites("kron")
def _kron(x: Tensor, y: Tensor) -> Tensor:
    rank = max(x.ndim, y.ndim)
    pairs = list(zip(*([1] * (rank - n.ndim) + ops.sizes_of(n) for n in (x, y)), strict=True))
    x = x.reshape([n for outer, _ in pairs for n in (outer, 1)])
    y = y.reshape([n for _, inner in pairs for n in (1, inner)])
    return (x * y).reshape([outer * inner for outer, inner in pairs])


@rewrites("cross")
def _cross(x: Tensor, y: Tensor, axis: int | None) -> Tensor:
    axis = x.shape.index(3) if axis in (9, None) else axis
    return (x * y.roll(-1, axis) - x.roll(-1, axis) * y).roll(-1, axis)


# Norms


def _standardized(x: Tensor, axes: Any, epsilon: float) -> Tensor:
    x = widened(x)
    x = x - x.mean(axes, keepdim=True)
    return x / (x.square().mean(axes, keepdim=True) + epsilon).sqrt()


def _scaled_by_channel(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    shape = [-1] + [1] * (x.ndim - 2)
    x = x if scale is None else x * scale.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


@rewrites("batch_norm_")
def _frozen_batch_norm(x: Tensor, **given: Any) -> Any:
    if given["data_format"] == "NHWC":
        y = PADDLE_OPS["batch_norm_"](x.moveaxis(-1, 1), **given | {"data_format": "NCHW"})[0]
        return (y.moveaxis(1, -1),)
    if given["use_global_stats"]:
        return {}
    unit = _standardized(x, [0, *range(2, x.ndim)], given["epsilon"])
    return (_scaled_by_channel(unit, given["scale"], given["bias"]),)


@translates("batch_norm_")
def _batch_norm(g: Builder, x: Wire, epsilon: float, **given: Any) -> Wire:
    weights = [given[name] for name in ("scale", "bias", "mean", "variance")]
    # A variance may be out of half precision's range.
    return g.BatchNormalization(g.cast(x, weights[0].dtype), *weights, epsilon=float(epsilon))


@translates("layer_norm")
def _layer_norm(
    g: Builder, x: Wire, scale: Any, bias: Any, epsilon: float, begin_norm_axis: int
) -> Wire:
    axes = list(range(begin_norm_axis, len(x.shape)))
    x = g.cast(x, dtypes.float32) if x.dtype is dtypes.float16 else x
    if len(axes) > 1:
        sizes = g.Gather(g.Shape(x), axes)
        scale, bias = (each and g.Reshape(each, sizes) for each in (scale, bias))
    if g.opset >= 17 and scale:
        return g.LayerNormalization(x, scale, bias, axis=axes[0], epsilon=float(epsilon))
    x = g.Sub(x, g.reduced("ReduceMean", x, axes, True))
    x = g.Div(x, g.Sqrt(g.Add(g.reduced("ReduceMean", g.Mul(x, x), axes, True), epsilon)))
    x = g.Mul(x, scale) if scale else x
    return g.Add(x, bias) if bias else x


@rewrites("group_norm")
def _group_norm(
    x: Tensor, scale: Any, bias: Any, epsilon: float, groups: int, data_format: str
) -> tuple[Tensor]:
    x = x.moveaxis(-1, 1) if data_format == "NHWC" else x
    unit = _standardized(x.unflatten(1, [groups, -1]), list(range(2, x.ndim + 1)), epsilon)
    y = _scaled_by_channel(unit.flatten(1, 2), scale, bias)
    return (y.moveaxis(1, -1) if data_format == "NHWC" else y,)


@rewrites("instance_norm")
def _instance_norm(x: Tensor, scale: Any, bias: Any, epsilon: float) -> tuple[Tensor]:
    unit = _standardized(x.unsqueeze(-1), list(range(2, x.ndim + 1)), epsilon).squeeze(-1)
    return (_scaled_by_channel(unit, scale, bias),)


# Recurrent layers


@translates("rnn")
def _rnn(
    g: Builder, x: Wire, pre_state: list[Wire], weight_list: list[Wire], **given: Any
) -> list[Wire | None]:
    """One layer, in one direction or both."""
    op, attributes, gates = _CELLS[given["mode"]]
    ways, size, lengths = 1 + given["is_bidirec"], given["hidden_size"], given["sequence_length"]
    if weight_list[0].shape[0] != len(gates) * size:
        raise Unwritable("it has a projection")
    rows = [gate * size + row for gate in gates for row in range(size)]

    def stacked(first: int) -> Wire:
        cells = [g.Unsqueeze(weight_list[first + 2 * way], [0]) for way in range(ways)]
        return g.Gather(g.Concat(*cells, axis=0), rows, axis=1)

    biases = g.Concat(stacked(2 * ways), stacked(2 * ways + 1), axis=1)
    y, *states = g.several(
        op,
        [x, stacked(0), stacked(1), biases, lengths, *pre_state],
        [x.dtype] * (1 + len(pre_state)),
        hidden_size=size,
        direction="bidirectional" if ways == 2 else "forward",
        **{name: each * ways if op == "RNN" else each for name, each in attributes.items()},
    )
    if lengths:  # ONNX clears the state of an empty sequence, and Paddle keeps it.
        is_empty = g.Unsqueeze(g.Equal(lengths, 0), [1])
        states = [g.Where(is_empty, *pair) for pair in zip(pre_state, states, strict=True)]
    return [g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, ways * size]), None, *states]
