"""Small models that fail in half precision, each for its own reason, on the line marked `cause`."""

import inspect

import numpy as np

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn

FEATURES, WIDTH, ROWS = 16, 96, 64


def trunk(outputs, inputs=FEATURES):
    return nn.Sequential(
        *(nn.Linear(inputs, WIDTH), nn.Tanh()),
        *(nn.Linear(WIDTH, WIDTH), nn.Tanh()),
        nn.Linear(WIDTH, outputs),
    )


class Failing(nn.Layer):
    """`forward` gives the loss for the arrays of `batch`."""

    half, rate, epsilon, is_local = "float16", 3e-3, 1e-8, True

    @staticmethod
    def batch(rng):
        x = rng.standard_normal((ROWS, FEATURES), np.float32)
        return x, x[:, :4].argmax(1)

    @classmethod
    def true_line(cls):
        lines, first = inspect.getsourcelines(cls)
        (offset,) = [at for at, line in enumerate(lines) if line.endswith("# cause\n")]
        return first + offset


class BoxAreas(Failing):
    """Sides of 300 pixels fit in float16, and their product does not."""

    kind, op = "forward_overflow", "multiply"

    def __init__(self):
        super().__init__()
        self.trunk = trunk(2)

    @staticmethod
    def batch(rng):
        x = rng.standard_normal((ROWS, FEATURES), np.float32)
        return x, 400 + 100 * np.tanh(x[:, :2])

    def forward(self, x, wanted):
        sides = 400 + 100 * self.trunk(x)
        area = sides[:, 0] * sides[:, 1]  # cause
        overlap = paddle.minimum(sides, wanted).prod(1)
        return (1 - overlap / (area + wanted.prod(1) - overlap)).mean()


class AttentionLogits(Failing):
    """The scores are scaled only after the product."""

    kind, op = "forward_overflow", "matmul"

    def __init__(self):
        super().__init__()
        self.embed, self.head = trunk(WIDTH), nn.Linear(WIDTH, 4)
        self.query, self.key = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, labels):
        tokens = self.embed(x).reshape([-1, 8, WIDTH])
        query, key = 300 * self.query(tokens), 300 * self.key(tokens)
        scores = paddle.matmul(query, key, transpose_y=True)  # cause
        mixed = tokens + F.softmax(scores / (300 * 300 * WIDTH**0.5)) @ tokens
        return F.cross_entropy(self.head(mixed.flatten(0, 1)), labels)


class VarianceByHand(Failing):
    """The mean is large beside the spread, so the two terms agree in most of their digits."""

    kind, op = "precision_loss", "subtract"

    def __init__(self):
        super().__init__()
        self.trunk, self.head = trunk(WIDTH), nn.Linear(WIDTH, 4)

    def forward(self, x, labels):
        h = self.trunk(x) + 30
        mean = h.mean(-1, keepdim=True)
        squares = (h * h).mean(-1, keepdim=True)
        variance = squares - mean * mean  # cause
        return F.cross_entropy(self.head((h - mean) / paddle.sqrt(variance + 1e-5)), labels)


class LogOfProbability(Failing):
    """A confident model gives some classes a probability that float16 rounds to zero."""

    kind, op = "precision_loss", "softmax"

    def __init__(self):
        super().__init__()
        self.trunk = trunk(4)

    def forward(self, x, labels):
        logs = paddle.log(F.softmax(12 * self.trunk(x)))  # cause
        return -paddle.take_along_axis(logs, labels.unsqueeze(1), 1).mean()


class TinyEpsilon(Failing):
    """The epsilon that guards the padded rows is zero in float16."""

    kind, op = "precision_loss", "add"

    def __init__(self):
        super().__init__()
        self.trunk, self.head = trunk(WIDTH), nn.Linear(WIDTH, 4)

    def forward(self, x, labels):
        h = self.trunk(x)
        h = paddle.where(x[:, -1:] > 1, paddle.zeros_like(h), h)
        length = h.abs().mean(-1, keepdim=True)
        guarded = length + 1e-12  # cause
        return F.cross_entropy(self.head(h / guarded), labels)


class GrowingResidual(Failing):
    """No branch overflows, but their sum does."""

    kind, op = "forward_overflow", "add"

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(FEATURES, WIDTH), nn.Linear(WIDTH, 4)
        self.norm = nn.LayerNorm(WIDTH)
        self.blocks = nn.LayerList(nn.Linear(WIDTH, WIDTH) for _ in range(8))

    def forward(self, x, labels):
        stream = 8000 * self.embed(x)
        for block in self.blocks:
            update = 16000 * F.sigmoid(block(self.norm(stream)))
            stream = stream + update  # cause
        return F.cross_entropy(self.head(self.norm(stream)), labels)


class VanishingGradients(Failing):
    """Only a faint signal reaches the encoder, which Adam would learn from in float32."""

    kind, op, epsilon, is_local = "gradient_underflow", "multiply", 1e-24, False

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), nn.Linear(32, 4))
        self.decoder = trunk(FEATURES)

    def forward(self, x, labels):
        classified = F.cross_entropy(self.encoder(x), labels)
        faint = classified * 1e-12  # cause
        return F.mse_loss(self.decoder(x), x) + faint

    def score(self, x, labels):
        return F.cross_entropy(self.encoder(x), labels)


class DeepSigmoids(Failing):
    """Each layer shrinks the gradient, until no one scale suits the first and the last."""

    kind, op, epsilon, is_local = "gradient_underflow", "sigmoid", 1e-30, False

    def __init__(self):
        super().__init__()
        self.features, self.head = nn.Linear(FEATURES, 4), nn.Linear(4, 4)
        self.gates = nn.LayerList(nn.Linear(4, 4) for _ in range(24))

    def forward(self, x, labels):
        h = self.features(x)
        for gate in self.gates:
            h = F.sigmoid(gate(h))  # cause
        return F.cross_entropy(self.head(h), labels)

    def score(self, x, labels):
        """How far the first layer has moved. The loss of so deep a stack hardly does."""
        return self.features.bias.astype("float32").norm()


class Positions(Failing):
    """bfloat16 has one number for each eight positions above 1024."""

    kind, op, half = "precision_loss", "cast", "bfloat16"

    def __init__(self):
        super().__init__()
        self.register_buffer("frequencies", 0.5 ** paddle.arange(FEATURES // 2, dtype="float32"))
        self.trunk = trunk(2)

    @staticmethod
    def batch(rng):
        positions = rng.integers(1024, 4096, ROWS)
        return positions, (np.sin(positions) > 0).astype("int64")

    def forward(self, positions, labels):
        steps = positions.astype(self.trunk[0].weight.dtype)  # cause
        angles = steps.unsqueeze(1) * self.frequencies
        return F.cross_entropy(self.trunk(paddle.concat([angles.sin(), angles.cos()], 1)), labels)


class SteepGradient(Failing):
    """The values are small and fit, but the gradient that passes through them does not."""

    kind, op = "gradient_overflow", "divide"

    def __init__(self):
        super().__init__()
        self.trunk = trunk(4)

    def forward(self, x, labels):
        small = self.trunk(x) * 2e-4
        logits = small / 2e-4  # cause
        return 50 * F.cross_entropy(logits, labels, reduction="sum").astype("float32")


MODELS = Failing.__subclasses__()


def built(kind):
    paddle.seed(0)
    return kind()


def tensors(kind, seed):
    return [paddle.to_tensor(each) for each in kind.batch(np.random.default_rng(seed))]


def diagnosed(kind, model=None, level="O2"):
    model = built(kind) if model is None else model
    batches = [tensors(kind, seed) for seed in (0, 1)]
    return paddle.amp.diagnose(model, [lambda b=b: model(*b) for b in batches], kind.half, level)


def trained(kind, is_mixed, plan=None, steps=40):
    """The loss on a fresh batch after training, in the precision that it was trained in."""
    model = built(kind)
    optimizer = paddle.optimizer.Adam(
        kind.rate, epsilon=kind.epsilon, parameters=model.parameters()
    )
    settings = {"level": "O2", "dtype": kind.half, "plan": plan}
    if is_mixed:
        paddle.amp.decorate(model, optimizer, **settings)
    scaler = paddle.amp.GradScaler(is_mixed and kind.half == "float16", 2.0**10, decr_ratio=0.03)
    for step in range(steps):
        with paddle.amp.auto_cast(is_mixed, **settings):
            loss = model(*tensors(kind, step))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
    with paddle.amp.auto_cast(is_mixed, **settings):
        return float(getattr(model, "score", model)(*tensors(kind, steps)))
