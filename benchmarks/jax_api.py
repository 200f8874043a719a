"""The workloads in JAX. The whole step is one `jit` function, which updates its state in place.

Weights are nested tuples, in the order of the other frameworks' parameters. In bfloat16 they are
cast inside the step, and the norms and the loss stay in float32.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from benchmarks import workloads as w

BETAS, ADAM_EPSILON, DECAY = (0.9, 0.999), 1e-8, 0.01
NORM_EPSILON, NORM_MOMENTUM = 1e-5, 0.9
_random = np.random.default_rng(0)


class Model(NamedTuple):
    weights: Any
    # From the weights and the inputs to the logits, and each BatchNorm's mean and variance.
    forward: Callable[[Any, Array], tuple[Array, list[Array]]]
    statistics: tuple[np.ndarray, ...] = ()


def drawn(*shape: int) -> np.ndarray:
    return 0.02 * _random.standard_normal(shape, np.float32)


def new_linear(inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    return drawn(inputs, outputs), np.zeros(outputs, np.float32)


def new_norm(width: int) -> tuple[np.ndarray, np.ndarray]:
    return np.ones(width, np.float32), np.zeros(width, np.float32)


def linear(weights: Any, x: Array) -> Array:
    return x @ weights[0] + weights[1]


def normalized(weights: Any, x: Array, axes: Any = -1) -> tuple[Array, Array]:
    """The result, and the mean and variance that it used."""
    wide = x.astype(jnp.float32)
    mean = wide.mean(axes, keepdims=True)
    variance = (wide * wide).mean(axes, keepdims=True) - mean * mean
    result = (wide - mean) * jax.lax.rsqrt(variance + NORM_EPSILON) * weights[0] + weights[1]
    return result.astype(x.dtype), jnp.stack([mean.ravel(), variance.ravel()])


def causal_attention(
    qkv: Array, size: w.GptSize | w.LlamaSize, rotated: Callable[[Array], Array] = lambda x: x
) -> Array:
    q, k, v = jnp.unstack(qkv.reshape(*size.batch, 3, size.heads, -1), axis=2)
    attended = jax.nn.dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
    return attended.reshape(-1, size.width)


def gpt(size: w.GptSize) -> Model:
    width = size.width

    def new_block() -> Any:
        attention = new_norm(width), new_linear(width, 3 * width), new_linear(width, width)
        up, down = new_linear(width, 4 * width), new_linear(4 * width, width)
        return *attention, new_norm(width), up, down

    def forward(weights: Any, ids: Array) -> tuple[Array, list[Array]]:
        tokens, positions, blocks, last_norm, head = weights
        x = (tokens[ids] + positions[: ids.shape[1]]).reshape(-1, width)
        for first_norm, qkv, out, second_norm, up, down in blocks:
            x += linear(out, causal_attention(linear(qkv, normalized(first_norm, x)[0]), size))
            hidden = linear(up, normalized(second_norm, x)[0])
            x += linear(down, jax.nn.gelu(hidden, approximate=size.is_gpt2))
        x = normalized(last_norm, x)[0]
        return x @ tokens.T if size.is_gpt2 else linear(head, x), []

    tables = drawn(size.vocabulary, width), drawn(size.context, width)
    head = None if size.is_gpt2 else new_linear(width, size.vocabulary)
    blocks = [new_block() for _ in range(size.depth)]
    return Model((*tables, blocks, new_norm(width), head), forward)


def llama(size: w.LlamaSize = w.LLAMA) -> Model:
    width, ones = size.width, np.ones(size.width, np.float32)
    cos, sin = w.rotary_tables(size)

    def new_block() -> Any:
        attention = ones, drawn(width, 3 * width), drawn(width, width)
        gate, up = drawn(width, size.hidden), drawn(width, size.hidden)
        return *attention, ones, gate, up, drawn(size.hidden, width)

    def rms_norm(weight: Array, x: Array) -> Array:
        wide = x.astype(jnp.float32)
        wide *= jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + w.RMS_EPSILON)
        return wide.astype(x.dtype) * weight

    def rotated(x: Array) -> Array:
        first, second = jnp.split(x, 2, -1)
        return (x * cos + jnp.concatenate([-second, first], -1) * sin).astype(x.dtype)

    def forward(weights: Any, ids: Array) -> tuple[Array, list[Array]]:
        tokens, blocks, last_norm, head = weights
        x = tokens[ids.ravel()]
        for first_norm, qkv, out, second_norm, gate, up, down in blocks:
            x += causal_attention(rms_norm(first_norm, x) @ qkv, size, rotated) @ out
            normed = rms_norm(second_norm, x)
            x += (jax.nn.silu(normed @ gate) * (normed @ up)) @ down
        return rms_norm(last_norm, x) @ head, []

    tokens, head = drawn(size.vocabulary, width), drawn(width, size.vocabulary)
    return Model((tokens, [new_block() for _ in range(size.depth)], ones, head), forward)


def resnet(channels: tuple[int, int, int] = w.RESNET_CHANNELS) -> Model:
    """Images and windows have their channels last, as XLA prefers."""
    statistics = []

    def new_convolution(inputs: int, outputs: int, window: int) -> Any:
        statistics.append(np.stack(new_norm(outputs)[::-1]))
        return drawn(window, window, inputs, outputs), new_norm(outputs)

    def new_block(inputs: int, outputs: int) -> Any:
        body = new_convolution(inputs, outputs, 3), new_convolution(outputs, outputs, 3)
        return *body, new_convolution(inputs, outputs, 1) if inputs != outputs else None

    def forward(weights: Any, x: Array) -> tuple[Array, list[Array]]:
        (stem, blocks, head), seen = weights, []

        def convolved(weights: Any, x: Array, stride: int = 1) -> Array:
            (window, norm), layouts = weights, ("NHWC", "HWIO", "NHWC")
            padding = [(len(window) // 2,) * 2] * 2
            x = jax.lax.conv_general_dilated(x, window, (stride,) * 2, padding, None, None, layouts)
            x, moments = normalized(norm, x, (0, 1, 2))
            seen.append(moments)
            return x

        x = jax.nn.relu(convolved(stem, x))
        for first, second, shortcut in blocks:
            body = convolved(second, jax.nn.relu(convolved(first, x, 2 if shortcut else 1)))
            x = jax.nn.relu(body + (convolved(shortcut, x, 2) if shortcut else x))
        return linear(head, x.mean((1, 2))), seen

    first, second, third = channels
    stem = new_convolution(3, first, 3)
    blocks = [new_block(first, first), new_block(first, second), new_block(second, third)]
    return Model((stem, blocks, new_linear(third, w.CLASSES)), forward, tuple(statistics))


def perceptron(inputs: int, hidden: int, outputs: int) -> Model:
    def forward(weights: Any, x: Array) -> tuple[Array, list[Array]]:
        return linear(weights[1], jax.nn.relu(linear(weights[0], x.reshape(len(x), -1)))), []

    return Model((new_linear(inputs, hidden), new_linear(hidden, outputs)), forward)


MODELS = {name: partial(gpt, size) for name, size in w.GPTS.items()} | {
    "llama": llama,
    "resnet": resnet,
    "mlp": partial(perceptron, w.MLP_BATCH[1], w.MLP_HIDDEN, w.CLASSES),
    "recsys": partial(perceptron, w.RECSYS_IDS * w.RECSYS_WIDTH, w.RECSYS_HIDDEN, 2),
}


class Slots(NamedTuple):
    """A weight and its moments."""

    weight: Array
    mean: Array
    square: Array

    @classmethod
    def of(cls, weight: np.ndarray) -> Slots:
        return cls(jnp.array(weight), jnp.zeros(weight.shape), jnp.zeros(weight.shape))

    def updated(self, grad: Array, count: Array, decay: float) -> Slots:
        mean = BETAS[0] * self.mean + (1 - BETAS[0]) * grad
        square = BETAS[1] * self.square + (1 - BETAS[1]) * grad * grad
        first, second = (1 / (1 - beta**count) for beta in BETAS)
        change = w.RATE * first * mean / (jnp.sqrt(second * square) + ADAM_EPSILON)
        return Slots((1 - w.RATE * decay) * self.weight - change, mean, square)


class State(NamedTuple):
    dense: list[Slots]
    table: Slots | None
    statistics: list[Array]
    count: Array


def clipped(grads: list[Array]) -> list[Array]:
    norm = jnp.sqrt(sum((each * each).sum() for each in grads))
    return [each * (w.CLIP_NORM / jnp.maximum(norm, w.CLIP_NORM)) for each in grads]


class Training:
    def __init__(self, workload: str, dtype: str = "float32") -> None:
        self.dtype, (weights, self.forward, statistics) = dtype, MODELS[workload]()
        leaves, self.structure = jax.tree.flatten(weights)
        table = Slots.of(drawn(w.RECSYS_ROWS, w.RECSYS_WIDTH)) if workload == "recsys" else None
        statistics = [*map(jnp.array, statistics)]
        self.state = State([*map(Slots.of, leaves)], table, statistics, jnp.zeros(()))
        self._next = jax.jit(self._dense if table is None else self._sparse, donate_argnums=0)

    def tensor(self, array: np.ndarray) -> Array:
        array = array.transpose(0, 2, 3, 1) if array.ndim == 4 else array
        return jnp.asarray(array, self.dtype if array.dtype.kind == "f" else jnp.int32)

    def step(self, inputs: Array, labels: Array) -> None:
        self.state = self._next(self.state, inputs, labels)
        self.state.count.block_until_ready()

    def loss(self, leaves: list[Array], inputs: Array, labels: Array) -> tuple[Array, list[Array]]:
        weights = self.structure.unflatten(each.astype(self.dtype) for each in leaves)
        logits, seen = self.forward(weights, inputs)
        logits = logits.astype(jnp.float32)
        chosen = jnp.take_along_axis(logits, labels.reshape(-1, 1), 1)
        return jax.nn.logsumexp(logits, 1).mean() - chosen.mean(), seen

    def _dense(self, state: State, inputs: Array, labels: Array) -> State:
        leaves, count = [each.weight for each in state.dense], state.count + 1
        grads, seen = jax.grad(self.loss, has_aux=True)(leaves, inputs, labels)
        pairs = zip(state.dense, clipped(grads), strict=True)
        statistics = [
            NORM_MOMENTUM * old + (1 - NORM_MOMENTUM) * new
            for old, new in zip(state.statistics, seen, strict=True)
        ]
        dense = [slots.updated(grad, count, DECAY) for slots, grad in pairs]
        return State(dense, None, statistics, count)

    def _sparse(self, state: State, ids: Array, labels: Array) -> State:
        """Lazy Adam, which JAX lacks: it merges the gradient's rows, and updates only those."""
        leaves, count = [each.weight for each in state.dense], state.count + 1
        # Shapes are fixed, so the spare places hold a row that is out of range, and is dropped.
        rows, places = jnp.unique(
            ids, return_inverse=True, size=ids.size, fill_value=len(state.table.weight)
        )
        hints = {"indices_are_sorted": True, "mode": "clip"}
        touched = Slots(*(each.at[rows].get(**hints) for each in state.table))

        def loss(leaves: list[Array], vectors: Array) -> Array:
            return self.loss(leaves, vectors[places].astype(self.dtype), labels)[0]

        grads, row_grads = jax.grad(loss, (0, 1))(leaves, touched.weight)
        pairs = zip([touched, *state.dense], clipped([row_grads, *grads]), strict=True)
        touched, *dense = (slots.updated(grad, count, 0.0) for slots, grad in pairs)
        hints["mode"] = "drop"
        pairs = zip(state.table, touched, strict=True)
        table = Slots(*(whole.at[rows].set(part, **hints) for whole, part in pairs))
        return State(dense, table, [], count)
