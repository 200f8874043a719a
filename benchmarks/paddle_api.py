"""The workloads in Paddle's API. `paddle` is an argument: Oarlock or the real one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import mobile, vocabulary
from benchmarks import workloads as w


def gpt(paddle: Any, size: w.GptSize = w.GPT) -> Any:
    nn, width = paddle.nn, size.width

    class Block(nn.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.norm = nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.feed_forward = nn.Sequential(
                nn.LayerNorm(width),
                nn.Linear(width, 4 * width),
                nn.GELU(approximate=size.is_gpt2),
                nn.Linear(4 * width, width),
            )

        def forward(self, x: Any) -> Any:
            q, k, v = self.qkv(self.norm(x)).reshape([0, 0, 3, size.heads, -1]).unbind(2)
            attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(attended.flatten(2))
            return x + self.feed_forward(x)

    class Model(nn.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(size.vocabulary, width)
            self.positions = nn.Embedding(size.context, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(size.depth)))
            self.norm = nn.LayerNorm(width)
            self.head = None if size.is_gpt2 else nn.Linear(width, size.vocabulary)

        def forward(self, ids: Any, length: Any = None) -> Any:
            """A static graph gives `length` if it varies, since the shape then says -1."""
            places = paddle.arange(ids.shape[1] if length is None else length)
            x = self.tokens(ids) + self.positions(places)
            x = self.norm(self.blocks(x))
            if self.head is None:
                return paddle.matmul(x, self.tokens.weight, transpose_y=True)
            return self.head(x)

    return Model()


def llama(paddle: Any, size: w.LlamaSize = w.LLAMA) -> Any:
    """Written in plain ops, as such models usually are, so that fusing is left to the compiler."""
    nn, width = paddle.nn, size.width
    linear = partial(nn.Linear, bias_attr=False)
    cos, sin = map(paddle.to_tensor, w.rotary_tables(size))

    def rotated(x: Any) -> Any:
        first, second = x.chunk(2, axis=-1)
        turned = paddle.concat([-second, first], axis=-1)
        return x * cos.astype(x.dtype) + turned * sin.astype(x.dtype)

    class RmsNorm(nn.Layer):
        def __init__(self) -> None:
            super().__init__()
            ones = nn.initializer.Constant(1.0)
            self.weight = self.create_parameter([width], default_initializer=ones)

        def forward(self, x: Any) -> Any:
            with paddle.amp.auto_cast(False):
                wide = x.astype("float32")
                wide = wide * paddle.rsqrt((wide * wide).mean(-1, keepdim=True) + w.RMS_EPSILON)
            return wide.astype(self.weight.dtype) * self.weight

    class Block(nn.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.first_norm = RmsNorm()
            self.qkv, self.out = linear(width, 3 * width), linear(width, width)
            self.second_norm = RmsNorm()
            self.gate, self.up = linear(width, size.hidden), linear(width, size.hidden)
            self.down = linear(size.hidden, width)

        def forward(self, x: Any) -> Any:
            q, k, v = self.qkv(self.first_norm(x)).reshape([0, 0, 3, size.heads, -1]).unbind(2)
            attended = nn.functional.scaled_dot_product_attention(
                rotated(q), rotated(k), v, is_causal=True
            )
            x = x + self.out(attended.flatten(2))
            normed = self.second_norm(x)
            return x + self.down(nn.functional.silu(self.gate(normed)) * self.up(normed))

    return nn.Sequential(
        nn.Embedding(size.vocabulary, width),
        *(Block() for _ in range(size.depth)),
        *(RmsNorm(), linear(width, size.vocabulary)),
    )


def resnet(paddle: Any, channels: tuple[int, int, int] = w.RESNET_CHANNELS) -> Any:
    nn = paddle.nn

    def convolution(inputs: int, outputs: int, window: int, stride: int = 1) -> Any:
        convolve = nn.Conv2D(inputs, outputs, window, stride, window // 2, bias_attr=False)
        return nn.Sequential(convolve, nn.BatchNorm2D(outputs))

    class Block(nn.Layer):
        def __init__(self, inputs: int, outputs: int, stride: int) -> None:
            super().__init__()
            self.body = nn.Sequential(
                convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs, 3)
            )
            self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x: Any) -> Any:
            return nn.functional.relu(self.body(x) + self.shortcut(x))

    first, second, third = channels
    return nn.Sequential(
        *(convolution(3, first, 3), nn.ReLU()),
        *(Block(first, first, 1), Block(first, second, 2), Block(second, third, 2)),
        *(nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(third, w.CLASSES)),
    )


def mlp(paddle: Any) -> Any:
    nn = paddle.nn
    hidden = nn.Linear(w.MLP_BATCH[1], w.MLP_HIDDEN)
    return nn.Sequential(hidden, nn.ReLU(), nn.Linear(w.MLP_HIDDEN, w.CLASSES))


def recsys(paddle: Any) -> Any:
    nn = paddle.nn
    table = nn.Embedding(w.RECSYS_ROWS, w.RECSYS_WIDTH, sparse=True)
    hidden = nn.Linear(w.RECSYS_IDS * w.RECSYS_WIDTH, w.RECSYS_HIDDEN)
    return nn.Sequential(table, nn.Flatten(), hidden, nn.ReLU(), nn.Linear(w.RECSYS_HIDDEN, 2))


MODELS = {name: partial(gpt, size=size) for name, size in w.GPTS.items()}
MODELS |= {"llama": llama, "resnet": resnet, "mlp": mlp, "recsys": recsys}
MODELS |= {
    name: lambda paddle, network=network: network(vocabulary.of_paddle(paddle))
    for name, network in mobile.NETWORKS.items()
}


class Training:
    """One model's training step, at O2 unless `dtype` is float32.

    `captures` is the part to give to `to_static`: 'model', 'step' or None. It gets the `budget`.
    `casting` has more keywords for `auto_cast`.
    """

    def __init__(
        self,
        paddle: Any,
        workload: str,
        dtype: str,
        captures: str | None = None,
        budget: float | None = None,
        **casting: Any,
    ) -> None:
        self.paddle, self.dtype, self.model = paddle, dtype, MODELS[workload](paddle)
        self.casting = casting
        clip = paddle.nn.ClipGradByGlobalNorm(w.CLIP_NORM)
        is_sparse = workload == "recsys"
        self.optimizer = (paddle.optimizer.Adam if is_sparse else paddle.optimizer.AdamW)(
            w.RATE, parameters=self.model.parameters(), grad_clip=clip, lazy_mode=is_sparse
        )
        if dtype != "float32":
            paddle.amp.decorate(self.model, self.optimizer, "O2", dtype)
        self.scaler = paddle.amp.GradScaler(True, 1024.0) if dtype == "float16" else None
        if captures == "model":
            paddle.jit.to_static(self.model, full_graph=True, memory_budget=budget)
        elif captures == "step":
            self._step = paddle.jit.to_static(self._step, full_graph=True, memory_budget=budget)

    def tensor(self, array: Any) -> Any:
        return self.paddle.to_tensor(array)

    def loss(self, inputs: Any, labels: Any) -> Any:
        loss = getattr(self.model, "loss", self.paddle.nn.functional.cross_entropy)
        if self.dtype == "float32":
            return loss(self.model(inputs), labels)
        with self.paddle.amp.auto_cast(level="O2", dtype=self.dtype, **self.casting):
            return loss(self.model(inputs), labels)

    def step(self, inputs: Any, labels: Any) -> None:
        self._step(inputs, labels)
        assert not (self.scaler and self.scaler.last_step_skipped), "a skipped step is too quick"

    def _step(self, inputs: Any, labels: Any) -> None:
        loss = self.loss(inputs, labels)
        if self.scaler is None:
            loss.backward()
            self.optimizer.step()
        else:
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
        self.optimizer.clear_grad()


class StaticTraining:
    """The same step as a static graph. It takes NumPy arrays, and fetches the loss."""

    def __init__(self, paddle: Any, workload: str, dtype: str) -> None:
        paddle.enable_static()
        training = Training(paddle, workload, dtype)
        inputs = [
            paddle.static.data(name, [-1, *array.shape[1:]], array.dtype)
            for name, array in zip(("inputs", "labels"), w.batch(workload, 0), strict=True)
        ]
        self.loss, self.scaler = training.loss(*inputs), training.scaler
        if self.scaler is None:
            training.optimizer.minimize(self.loss)
        else:
            self.scaler.minimize(training.optimizer, self.scaler.scale(self.loss))
        self.executor = paddle.static.Executor()
        self.executor.run(paddle.static.default_startup_program())

    def tensor(self, array: Any) -> Any:
        return array

    def step(self, inputs: Any, labels: Any) -> None:
        self.executor.run(feed={"inputs": inputs, "labels": labels}, fetch_list=[self.loss])
        assert not (self.scaler and self.scaler.last_step_skipped), "a skipped step is too quick"


def optimizer_step(
    paddle: Any,
    dtype: str,
    moments: str = "float32",
    masters: str = "float32",
    captures: bool = False,
) -> tuple[Callable[[], None], Callable[[], None]]:
    """The `step` workload: an untimed function that renews the gradients, and the timed one."""
    weights = [paddle.create_parameter(w.STEP_SHAPE, dtype) for _ in range(w.STEP_TENSORS)]
    gradient = paddle.to_tensor(w.step_values(1), dtype)
    for weight in weights:
        weight.set_value(w.step_values(0))
        weight.grad = gradient.clone()
    clip = paddle.nn.ClipGradByGlobalNorm(w.CLIP_NORM)
    optimizer = paddle.optimizer.AdamW(
        w.RATE, parameters=weights, grad_clip=clip, moment_dtype=moments, master_weights=masters
    )
    scaler = paddle.amp.GradScaler(init_loss_scaling=w.STEP_LOSS_SCALE)

    def renew() -> None:
        for weight in weights:
            weight.grad.set_value(gradient)

    def update() -> None:
        scaler.step(optimizer)
        scaler.update()

    chosen = paddle.jit.to_static(update, full_graph=True) if captures else update

    def step() -> None:
        chosen()
        assert not scaler.last_step_skipped, "a skipped step would be too quick"

    return renew, step
