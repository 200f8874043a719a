"""The workloads in PyTorch, in float32, with its fastest eager optimizers."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks import workloads as w


class GptBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.qkv(self.norm(x)).unflatten(2, (3, w.GPT.heads, -1)).unbind(2)
        q, k, v = (each.transpose(1, 2) for each in heads)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        size = w.GPT
        self.tokens = nn.Embedding(size.vocabulary, size.width)
        self.positions = nn.Embedding(size.context, size.width)
        self.blocks = nn.Sequential(*(GptBlock(size.width) for _ in range(size.depth)))
        self.norm, self.head = nn.LayerNorm(size.width), nn.Linear(size.width, size.vocabulary)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        return self.head(self.norm(self.blocks(x))).flatten(0, 1)


def convolution(inputs: int, outputs: int, window: int, stride: int = 1) -> nn.Module:
    convolve = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    return nn.Sequential(convolve, nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs, 3)
        )
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.relu(self.body(x) + self.shortcut(x))


def resnet() -> nn.Module:
    first, second, third = w.RESNET_CHANNELS
    blocks = [(first, first, 1), (first, second, 2), (second, third, 2)]
    return nn.Sequential(
        *(convolution(3, first, 3), nn.ReLU()),
        *(ResidualBlock(*each) for each in blocks),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(third, 10)),
    )


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 10))


def recsys() -> nn.Module:
    table = nn.Embedding(w.RECSYS_ROWS, w.RECSYS_WIDTH, sparse=True)
    hidden = nn.Linear(w.RECSYS_IDS * w.RECSYS_WIDTH, 128)
    return nn.Sequential(table, nn.Flatten(), hidden, nn.ReLU(), nn.Linear(128, 2))


class Training:
    def __init__(self, workload: str, is_compiled: bool = False) -> None:
        self.model = {"gpt": Gpt, "resnet": resnet, "mlp": mlp, "recsys": recsys}[workload]()
        self.forward = torch.compile(self.model) if is_compiled else self.model
        self.dense = list(self.model.parameters())
        self.table = self.dense.pop(0) if workload == "recsys" else None
        if self.table is None:
            self.optimizers = [torch.optim.AdamW(self.dense, w.RATE, fused=True)]
        else:
            dense = torch.optim.Adam(self.dense, w.RATE, fused=True)
            self.optimizers = [dense, torch.optim.SparseAdam([self.table], w.RATE)]

    def tensor(self, array: Any) -> torch.Tensor:
        return torch.from_numpy(array)

    def step(self, inputs: torch.Tensor, labels: torch.Tensor) -> None:
        F.cross_entropy(self.forward(inputs), labels.flatten()).backward()
        if self.table is None:
            nn.utils.clip_grad_norm_(self.dense, w.CLIP_NORM, foreach=True)
        else:
            self._clip_with_table(self.table)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def _clip_with_table(self, table: torch.Tensor) -> None:
        """PyTorch's helper takes no sparse gradient, so it is given the merged rows."""
        table.grad = table.grad.coalesce()
        grads = [table.grad.values(), *(each.grad for each in self.dense)]
        factor = (w.CLIP_NORM / (nn.utils.get_total_norm(grads) + 1e-6)).clamp(max=1)
        for grad in grads:
            grad.mul_(factor)


def _step_weights() -> list[nn.Parameter]:
    weights = [nn.Parameter(torch.from_numpy(w.step_values(0))) for _ in range(w.STEP_TENSORS)]
    for weight in weights:
        weight.grad = torch.from_numpy(w.step_values(1))
    return weights


def step_in_8_bits(package: str) -> tuple[Callable[[], None], Callable[[], None]]:
    """A peer's 8-bit AdamW. It is spared the unscaling, checking and clipping that we do."""
    optimizer = importlib.import_module(f"{package}.optim").AdamW8bit(_step_weights(), w.RATE)
    return lambda: None, optimizer.step


def optimizer_step() -> tuple[Callable[[], None], Callable[[], None]]:
    """The `step` workload: an untimed function that renews the gradients, and the timed one."""
    weights, gradient = _step_weights(), torch.from_numpy(w.step_values(1))
    optimizer = torch.optim.AdamW(weights, w.RATE, fused=True)
    scaler = torch.amp.GradScaler("cpu", init_scale=w.STEP_LOSS_SCALE)
    scaler.scale(torch.ones(()))  # It makes its scale on first use.

    def renew() -> None:
        for weight in weights:
            weight.grad.copy_(gradient)

    def step() -> None:
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(weights, w.CLIP_NORM, foreach=True)
        scaler.step(optimizer)
        scaler.update()

    return renew, step
