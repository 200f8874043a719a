"""A training run in each pair of formats. As a program, it resumes those saved in a folder."""

import hashlib
import itertools
import sys
from pathlib import Path

import torch

import oarlock as paddle
from oarlock import nn

MOMENTS = ["float32", "float16", "bfloat16", "int8", "int4"]
MASTERS = ["float32", "residual", "stochastic"]


class Run:
    def __init__(self, moments, masters):
        self.model = nn.Sequential(nn.Linear(64, 64), nn.Dropout(0.2), nn.Linear(64, 1))
        self.schedule = paddle.optimizer.lr.ExponentialDecay(0.01, 0.9)
        self.optimizer = paddle.optimizer.AdamW(
            self.schedule,
            parameters=self.model.parameters(),
            grad_clip=nn.ClipGradByGlobalNorm(1.0),
            moment_dtype=moments,
            master_weights=masters,
        )
        paddle.amp.decorate(self.model, self.optimizer, "O2")
        self.scaler = paddle.amp.GradScaler(init_loss_scaling=8.0, incr_every_n_steps=4)

    def train(self, steps):
        """A digest of the weights and the loss scale afterwards."""
        for _ in range(steps):
            with paddle.amp.auto_cast(level="O2"):
                loss = self.model(paddle.randn([4, 64])).square().mean()
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.clear_grad()
            self.schedule.step()
        weights = b"".join(each.numpy().tobytes() for each in self.model.parameters())
        return hashlib.sha256(weights).hexdigest(), self.scaler.state_dict()["scale"].item()

    def state(self):
        parts = (self.model, self.optimizer, self.scaler)
        return [*(each.state_dict() for each in parts), paddle.get_rng_state()]

    def restore(self, state):
        loaders = [self.model.set_state_dict, self.optimizer.set_state_dict]
        loaders += [self.scaler.load_state_dict, paddle.set_rng_state]
        for load, part in zip(loaders, state, strict=True):
            load(part)


def runs():
    return ((" ".join(pair), Run(*pair)) for pair in itertools.product(MOMENTS, MASTERS))


if __name__ == "__main__":
    torch.set_num_threads(1)
    folder, digests = Path(sys.argv[1]), {}
    nn.Linear(1, 1)  # So that every generated name differs.
    for name, run in runs():
        run.restore(paddle.load(folder / name))
        digests[name] = run.train(4)
    paddle.save(digests, folder / "digests")
