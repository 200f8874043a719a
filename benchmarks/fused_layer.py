"""The fused encoder layer against the same layer built from plain eager parts.

    python -m benchmarks.fused_layer [ROUNDS]

All have the sizes of one of gpt's blocks. A step is forward, backward and AdamW, at O2 in the
half types. They take turns in one process, and a time ratio is the median over the turns.
"""

from __future__ import annotations

import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import oarlock as paddle
from benchmarks.memory import left_allocated
from benchmarks.pages import publish, row
from benchmarks.results import hardware
from oarlock import nn
from oarlock.incubate.nn import FusedTransformerEncoderLayer
from oarlock.nn import functional as F

BATCH, LENGTH, WIDTH, HEADS, HIDDEN = 8, 128, 256, 4, 1024
DTYPES, RATES = ("float32", "float16", "bfloat16"), (0.0, 0.1)
# Paddle's default, and the usual form of a language model's block.
FORMS = {"post-norm, ReLU": (False, "relu"), "pre-norm, GELU": (True, "gelu")}


class PlainEncoderLayer(nn.Layer):
    """The parts of Paddle's `TransformerEncoderLayer`, with one product for q, k and v."""

    def __init__(self, rate: float, activation: str, normalize_before: bool) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)
        self.norms = nn.LayerList([nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)])
        self.dropout, self.activation = nn.Dropout(rate), getattr(F, activation)
        self.normalize_before = normalize_before

    def attention(self, *qkv: paddle.Tensor) -> paddle.Tensor:
        q, k, v = (each.transpose([0, 2, 1, 3]) for each in qkv)
        weights = F.softmax(paddle.matmul(q * q.shape[3] ** -0.5, k, transpose_y=True))
        return (self.dropout(weights) @ v).transpose([0, 2, 1, 3])

    def attend(self, x: paddle.Tensor) -> paddle.Tensor:
        qkv = self.qkv(x).reshape([0, 0, 3, HEADS, -1]).unbind(2)
        return self.out(self.attention(*qkv).flatten(2))

    def feed_forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.down(self.dropout(self.activation(self.up(x))))

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        for norm, branch in zip(self.norms, (self.attend, self.feed_forward), strict=True):
            if self.normalize_before:
                x = x + self.dropout(branch(norm(x)))
            else:
                x = norm(x + self.dropout(branch(x)))
        return x


class FlashEncoderLayer(PlainEncoderLayer):
    """The harder rival: its attention is already one fused op."""

    def attention(self, *qkv: paddle.Tensor) -> paddle.Tensor:
        return F.scaled_dot_product_attention(*qkv, dropout_p=self.dropout.p)


class Training:
    def __init__(self, layer: nn.Layer, dtype: str) -> None:
        self.layer, self.dtype = layer, dtype
        self.optimizer = paddle.optimizer.AdamW(1e-4, parameters=layer.parameters())
        if dtype != "float32":
            paddle.amp.decorate(layer, self.optimizer, "O2", dtype)
        # As in the middle of a model: the input needs a gradient, and the output is given one.
        self.x, self.seed = (paddle.randn([BATCH, LENGTH, WIDTH]).astype(dtype) for _ in range(2))
        self.x.stop_gradient = False

    def forward(self) -> paddle.Tensor:
        if self.dtype == "float32":
            return self.layer(self.x)
        with paddle.amp.auto_cast(level="O2", dtype=self.dtype):
            return self.layer(self.x)

    def step(self) -> None:
        self.forward().backward(self.seed)
        self.optimizer.step()
        self.optimizer.clear_grad(set_to_zero=False)
        self.x.clear_gradient(False)

    def saved_bytes(self) -> int:
        return left_allocated(self.forward)


def contenders(form: str, dtype: str, rate: float) -> list[Training]:
    """The trainings of the fused layer, the plain one, and the one with flash attention."""
    before, activation = FORMS[form]
    layers = (
        FusedTransformerEncoderLayer(WIDTH, HEADS, HIDDEN, rate, activation, None, None, before),
        PlainEncoderLayer(rate, activation, before),
        FlashEncoderLayer(rate, activation, before),
    )
    return [Training(layer, dtype) for layer in layers]


def rows(rounds: int = 40, clock: Callable[[], float] = time.perf_counter) -> Iterator[str]:
    """A Markdown table. Each ratio is the fused layer's figure over a rival's."""

    def seconds(training: Training) -> float:
        start = clock()
        training.step()
        return clock() - start

    yield from (hardware(), "")
    yield (
        "| Encoder layer | Dtype | Dropout | Fused, ms "
        "| Time / plain | Saved / plain | Time / flash | Saved / flash |"
    )
    yield "|---" * 8 + "|"
    for form, dtype, rate in itertools.product(FORMS, DTYPES, RATES):
        trainings = contenders(form, dtype, rate)
        # The first turns compile the optimizer's kernels and grow the heap.
        turns = [[seconds(each) for each in trainings] for _ in range(2 + rounds)][2:]
        saved = [each.saved_bytes() for each in trainings]
        cells = [form, dtype, str(rate), f"{1e3 * statistics.median(t[0] for t in turns):.1f}"]
        for rival in (1, 2):
            ratio = statistics.median(turn[0] / turn[rival] for turn in turns)
            cells += [f"{ratio:.2f}", f"{saved[0] / saved[rival]:.2f}"]
        yield row(*cells)


if __name__ == "__main__":
    publish("fused-layers.md", "results", rows(*map(int, sys.argv[1:])))
