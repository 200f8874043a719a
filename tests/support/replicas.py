"""A small model and its training, for comparing several processes with one."""

import contextlib
import os
import socket
import struct
from pathlib import Path

import numpy as np
import torch

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from oarlock.checkpoint.sharded_weights import described, joined
from oarlock.core import names
from oarlock.core.tensor import wrap

BATCH, VOCABULARY = 12, 400
# The formats of a checkpoint that goes from one job to another.
HANDED_ON = {"half": "float16", "moment_dtype": "int8", "master_weights": "residual"}


class Net(nn.Layer):
    """The table is most of it, and its width is no multiple of a block's."""

    def __init__(self, sparse=False):
        super().__init__()
        self.table = nn.Embedding(VOCABULARY, 50, sparse=sparse)
        self.hidden = nn.Linear(50, 90)
        self.norm = nn.LayerNorm(90)
        self.head = nn.Linear(90, 5)
        self.gain = self.create_parameter([], default_initializer=nn.initializer.Constant(1.0))

    def forward(self, ids):
        hidden = self.norm(paddle.tanh(self.hidden(self.table(ids).sum(1))))
        return self.head(hidden) * self.gain


class Reentrant(paddle.autograd.PyLayer):
    """Recomputation as users write it, with a backward pass inside the backward pass."""

    @staticmethod
    def forward(ctx, x, layer):
        ctx.layer, ctx.x = layer, x.detach()
        return layer(x)

    @staticmethod
    def backward(ctx, grad):
        with paddle.enable_grad():
            ctx.x.stop_gradient = False
            ctx.layer(ctx.x).backward(grad)
        return ctx.x.grad


def joined_batch(step):
    rng = np.random.default_rng(step)
    return rng.integers(VOCABULARY, size=(BATCH, 3)), rng.integers(5, size=BATCH)


def own_part(array):
    return np.split(array, dist.get_world_size())[dist.get_rank()]


class Run:
    """`how` is 'alone' (on the joined batch), 'replicated' or 'sharded', as `layout` says.

    Only rank 0 of a parallel run starts from the weights that a lone one has.
    """

    def __init__(self, how, half=None, sparse=False, kind="AdamW", master_grad=False, **options):
        layout = {"level": "os", "buffer_max_size": 2**20} | options.pop("layout", {})
        paddle.seed(0 if how == "alone" else dist.get_rank())
        self.how, self.half = how, half
        with names.guard():
            self.model = self.net = Net(sparse)
        self.schedule = paddle.optimizer.lr.ExponentialDecay(0.02, 0.99)
        options.setdefault("grad_clip", nn.ClipGradByGlobalNorm(0.5))
        self.optimizer = getattr(paddle.optimizer, kind)(
            self.schedule, parameters=self.net.parameters(), **options
        )
        if half:
            paddle.amp.decorate(self.net, self.optimizer, "O2", half, master_grad=master_grad)
        self.scaler = paddle.amp.GradScaler(bool(half), init_loss_scaling=256)
        if how == "replicated":
            self.model = paddle.DataParallel(self.net, None, 0.01, 0.001)
        elif how == "sharded":
            self.model, self.optimizer, self.scaler = dist.sharding.group_sharded_parallel(
                self.net, self.optimizer, scaler=self.scaler, **layout
            )

    def batch(self, step):
        arrays = joined_batch(step)
        return [paddle.to_tensor(x if self.how == "alone" else own_part(x)) for x in arrays]

    def loss(self, ids, labels):
        with paddle.amp.auto_cast(bool(self.half), level="O2", dtype=self.half or "float16"):
            return nn.functional.cross_entropy(self.model(ids), labels)

    def update(self):
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.clear_grad()
        self.schedule.step()

    def step(self, ids, labels, factor=1.0):
        self.scaler.scale(self.loss(ids, labels) * factor).backward()
        self.update()

    def train(self, steps):
        for step in steps:
            self.step(*self.batch(step))
        return self

    def state(self):
        parts = {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler}
        return {name: part.state_dict() for name, part in parts.items()}

    def restore(self, state):
        self.model.set_state_dict(state["model"])
        self.optimizer.set_state_dict(state["optimizer"])
        self.scaler.load_state_dict(state["scaler"])
        return self

    def resume(self, folder):
        state = self.state()
        dist.load_state_dict(state, folder)
        return self.restore(state)

    def weights(self):
        return whole_weights(self.net)


def whole_weights(model):
    """Every rank must call it, if any weight is freed or cut."""
    return flattened(wrap(joined(described("", each))) for each in model.parameters())


def flattened(tensors):
    return torch.cat([each._data.detach().to_dense().double().flatten() for each in tensors])


def assert_same_on_all_ranks(values):
    everyones = []
    dist.all_gather_object(everyones, values.numpy().tobytes())
    assert len(set(everyones)) == 1


def assert_same_state(ours, theirs, where=""):
    """Bit for bit."""
    if isinstance(theirs, dict):
        assert set(ours) == set(theirs), where
        for key in theirs:
            assert_same_state(ours[key], theirs[key], f"{where}/{key}")
    elif isinstance(theirs, paddle.Tensor):
        assert ours.dtype is theirs.dtype and torch.equal(ours._data, theirs._data), where
    else:
        assert np.array_equal(ours, theirs), where


def listening_addresses(pid):
    """The addresses of a process's listening TCP sockets. Linux only."""
    sockets = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            sockets.add(os.readlink(descriptor))
    found = set()
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        path = Path(f"/proc/{pid}/net/{table}")
        for row in map(str.split, path.read_text().splitlines()[1:] if path.exists() else ()):
            if row[3] == "0A" and f"socket:[{row[9]}]" in sockets:
                raw = bytes.fromhex(row[1].partition(":")[0])
                words = struct.unpack(f">{len(raw) // 4}I", raw)
                found.add(socket.inet_ntop(family, struct.pack(f"={len(words)}I", *words)))
    return found
