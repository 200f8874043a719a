"""The workloads in PyTorch, eager or compiled, with its fastest optimizers."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks import mobile, vocabulary
from benchmarks import workloads as w


def causal_attention(*qkv: torch.Tensor) -> torch.Tensor:
    """From [batch, length, heads, head size] to [batch, length, width]."""
    q, k, v = (each.transpose(1, 2) for each in qkv)
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)


class GptBlock(nn.Module):
    def __init__(self, size: w.GptSize) -> None:
        super().__init__()
        self.heads, width = size.heads, size.width
        self.norm = nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh" if size.is_gpt2 else "none"),
            nn.Linear(4 * width, width),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        qkv = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).unbind(2)
        x = x + self.out(causal_attention(*qkv))
        return x + self.feed_forward(x)


class Gpt(nn.Module):
    def __init__(self, size: w.GptSize = w.GPT) -> None:
        super().__init__()
        self.tokens = nn.Embedding(size.vocabulary, size.width)
        self.positions = nn.Embedding(size.context, size.width)
        self.blocks = nn.Sequential(*(GptBlock(size) for _ in range(size.depth)))
        self.norm = nn.LayerNorm(size.width)
        self.head = nn.Linear(size.width, size.vocabulary, bias=not size.is_gpt2)
        if size.is_gpt2:
            # The table's own large weights would fill the softmax with slow subnormal numbers.
            self.tokens.weight = self.head.weight

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1], device=ids.device))
        return self.head(self.norm(self.blocks(x))).flatten(0, 1)


class LlamaBlock(nn.Module):
    def __init__(self, size: w.LlamaSize) -> None:
        super().__init__()
        self.heads, width, linear = size.heads, size.width, partial(nn.Linear, bias=False)
        self.first_norm = nn.RMSNorm(width, w.RMS_EPSILON)
        self.qkv, self.out = linear(width, 3 * width), linear(width, width)
        self.second_norm = nn.RMSNorm(width, w.RMS_EPSILON)
        self.gate, self.up = linear(width, size.hidden), linear(width, size.hidden)
        self.down = linear(size.hidden, width)
        self.cos, self.sin = (nn.Buffer(torch.from_numpy(each)) for each in w.rotary_tables(size))

    def rotated(self, x: torch.Tensor) -> torch.Tensor:
        first, second = x.chunk(2, -1)
        return x * self.cos.to(x.dtype) + torch.cat([-second, first], -1) * self.sin.to(x.dtype)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.first_norm(x)).unflatten(2, (3, self.heads, -1)).unbind(2)
        x = x + self.out(causal_attention(self.rotated(q), self.rotated(k), v))
        normed = self.second_norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


def llama(size: w.LlamaSize = w.LLAMA) -> nn.Module:
    return nn.Sequential(
        nn.Embedding(size.vocabulary, size.width),
        *(LlamaBlock(size) for _ in range(size.depth)),
        nn.RMSNorm(size.width, w.RMS_EPSILON),
        nn.Linear(size.width, size.vocabulary, bias=False),
        nn.Flatten(0, 1),
    )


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
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(third, w.CLASSES)),
    )


def mlp() -> nn.Module:
    hidden = nn.Linear(w.MLP_BATCH[1], w.MLP_HIDDEN)
    return nn.Sequential(hidden, nn.ReLU(), nn.Linear(w.MLP_HIDDEN, w.CLASSES))


def recsys() -> nn.Module:
    table = nn.Embedding(w.RECSYS_ROWS, w.RECSYS_WIDTH, sparse=True)
    hidden = nn.Linear(w.RECSYS_IDS * w.RECSYS_WIDTH, w.RECSYS_HIDDEN)
    return nn.Sequential(table, nn.Flatten(), hidden, nn.ReLU(), nn.Linear(w.RECSYS_HIDDEN, 2))


MODELS = {name: partial(Gpt, size) for name, size in w.GPTS.items()}
MODELS |= {"llama": llama, "resnet": resnet, "mlp": mlp, "recsys": recsys}
MODELS |= {name: partial(x, vocabulary.of_torch(torch)) for name, x in mobile.NETWORKS.items()}


def cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(logits, labels.flatten())


class Training:
    """One model's training step. A half `dtype` runs under autocast, on float32 weights.

    The settings are "masters" (half weights with float32 masters, as at O2, and no autocast),
    "channels last" and "compiled update" (the clip and the optimizer).
    """

    def __init__(
        self,
        workload: str,
        is_compiled: bool = False,
        dtype: str = "float32",
        settings: Collection[str] = (),
    ) -> None:
        self.model, self.dtype = MODELS[workload](), getattr(torch, dtype)
        self.has_masters, self.is_channels_last = "masters" in settings, "channels last" in settings
        if self.is_channels_last:
            self.model.to(memory_format=torch.channels_last)
        self.dense = list(self.model.parameters())
        self.table = self.dense.pop(0) if workload == "recsys" else None
        if self.has_masters:
            self.halves, self.dense = self.dense, [each.detach().clone() for each in self.dense]
            self.model.to(self.dtype)
        # Inductor fuses the plain AdamW with the clip, and cannot see into the fused one.
        is_fused = "compiled update" not in settings
        if self.table is None:
            self.optimizers = [torch.optim.AdamW(self.dense, w.RATE, fused=is_fused)]
        else:
            dense = torch.optim.Adam(self.dense, w.RATE, fused=is_fused)
            self.optimizers = [dense, torch.optim.SparseAdam([self.table], w.RATE)]
        if is_compiled:
            self.loss = torch.compile(self.loss)
        if not is_fused:
            self._update = torch.compile(self._update)

    def tensor(self, array: Any) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        if self.is_channels_last and tensor.ndim == 4:
            tensor = tensor.contiguous(memory_format=torch.channels_last)
        return tensor.to(self.dtype) if tensor.is_floating_point() else tensor

    def loss(self, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        loss = getattr(self.model, "loss", cross_entropy)
        if self.dtype is torch.float32 or self.has_masters:
            return loss(self.model(inputs), labels)
        with torch.autocast("cpu", self.dtype):
            return loss(self.model(inputs), labels)

    def step(self, inputs: torch.Tensor, labels: torch.Tensor) -> None:
        self.loss(inputs, labels).backward()
        if self.has_masters:
            for master, half in zip(self.dense, self.halves, strict=True):
                master.grad, half.grad = half.grad.float(), None
        self._update()
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        if self.has_masters:
            with torch.no_grad():
                torch._foreach_copy_(self.halves, self.dense)

    def _update(self) -> None:
        if self.table is None:
            nn.utils.clip_grad_norm_(self.dense, w.CLIP_NORM, foreach=True)
        else:
            self._clip_with_table(self.table)
        for optimizer in self.optimizers:
            optimizer.step()

    def _clip_with_table(self, table: torch.Tensor) -> None:
        """PyTorch's helper takes no sparse gradient, so it is given the merged rows."""
        table.grad = table.grad.coalesce()
        grads = [table.grad.values(), *(each.grad for each in self.dense)]
        factor = (w.CLIP_NORM / (nn.utils.get_total_norm(grads) + 1e-6)).clamp(max=1)
        for grad in grads:
            grad.mul_(factor)


class OptimizerStep:
    """The `step` workload, with PyTorch's fused AdamW or another package's 8-bit one.

    `GradScaler.unscale_` and `clip_grad_norm_` would sweep the gradients three times. The same
    work takes two sweeps here: the norm also shows an overflow, and one factor unscales and clips.
    """

    def __init__(self, package: str = "torch", dtype: str = "float32") -> None:
        weight, self.gradient = (
            torch.from_numpy(w.step_values(seed)).to(getattr(torch, dtype)) for seed in (0, 1)
        )
        self.weights = [nn.Parameter(weight.clone()) for _ in range(w.STEP_TENSORS)]
        for each in self.weights:
            each.grad = self.gradient.clone()
        if package == "torch":
            self.optimizer = torch.optim.AdamW(self.weights, w.RATE, fused=True)
        else:
            in_8_bits = importlib.import_module(f"{package}.optim").AdamW8bit
            self.optimizer = in_8_bits(self.weights, w.RATE)

    def renew(self) -> None:
        for weight in self.weights:
            weight.grad.copy_(self.gradient)

    def step(self) -> None:
        grads = [each.grad for each in self.weights]
        norm = float(nn.utils.get_total_norm(grads)) / w.STEP_LOSS_SCALE
        if math.isfinite(norm):
            torch._foreach_mul_(grads, w.CLIP_NORM / max(norm, w.CLIP_NORM) / w.STEP_LOSS_SCALE)
            self.optimizer.step()


def optimizer_step(
    package: str = "torch", dtype: str = "float32"
) -> tuple[Callable[[], None], Callable[[], None]]:
    """The `step` workload: an untimed function that renews the gradients, and the timed one."""
    workload = OptimizerStep(package, dtype)
    return workload.renew, workload.step
