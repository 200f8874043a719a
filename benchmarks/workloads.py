"""The workloads' sizes and data, which every framework shares."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

RATE, CLIP_NORM = 1e-3, 1.0
CLASSES = 10
RESNET_CHANNELS, RESNET_BATCH = (32, 64, 128), (32, 3, 32, 32)
MLP_HIDDEN, MLP_BATCH = 32, (64, 784)
RECSYS_ROWS, RECSYS_WIDTH, RECSYS_IDS = 1_000_000, 32, 20
RECSYS_HIDDEN, RECSYS_BATCH = 128, 1024
STEP_TENSORS, STEP_SHAPE, STEP_LOSS_SCALE = 192, (512, 512), 1024.0
MOBILE_BATCHES = {
    "mobilenet": (16, 3, 224, 224),
    "detector": (2, 3, 320, 320),
    "reader": (4, 3, 48, 320),
}
IMAGE_WORKLOADS = ("resnet", *MOBILE_BATCHES)
MOBILENET_CLASSES, READER_CHARACTERS = 1000, 18_385
RMS_EPSILON, ROTARY_BASE = 1e-6, 10_000.0


@dataclass(frozen=True)
class GptSize:
    depth: int = 4
    width: int = 256
    heads: int = 4
    vocabulary: int = 8192
    context: int = 128
    batch: tuple[int, int] = (8, 128)
    # GPT-2's head is its token table, and its GELU is the one with tanh.
    is_gpt2: bool = False

    @property
    def feed_forward_weights(self) -> int:
        return 8 * self.width**2


@dataclass(frozen=True)
class LlamaSize:
    depth: int = 1
    width: int = 320
    heads: int = 5
    hidden: int = 856
    vocabulary: int = 1000
    batch: tuple[int, int] = (5, 200)

    @property
    def feed_forward_weights(self) -> int:
        return 3 * self.width * self.hidden


GPT, LLAMA = GptSize(), LlamaSize()
GPTS = {
    "gpt": GPT,
    "gpt-8x-batch": replace(GPT, batch=(64, 128)),
    "gpt-10x-batch": replace(GPT, batch=(80, 128)),
    "gpt-10x-depth": replace(GPT, depth=40),
    "distilgpt2": GptSize(6, 768, 12, 50257, 1024, batch=(4, 128), is_gpt2=True),
}
LANGUAGE_MODELS: dict[str, GptSize | LlamaSize] = {**GPTS, "llama": LLAMA}


def batch(workload: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Inputs and labels."""
    random = np.random.default_rng(seed)
    if size := LANGUAGE_MODELS.get(workload):
        rows, length = size.batch
        ids = random.integers(size.vocabulary, size=(rows, length + 1))
        return ids[:, :-1].copy(), ids[:, 1:].copy()
    if workload == "recsys":
        ids = random.integers(RECSYS_ROWS, size=(RECSYS_BATCH, RECSYS_IDS))
        return ids, random.integers(2, size=RECSYS_BATCH)
    shape = {"resnet": RESNET_BATCH, "mlp": MLP_BATCH, **MOBILE_BATCHES}[workload]
    inputs = random.standard_normal(shape, np.float32)
    if workload == "detector":
        return inputs, (inputs[:, :1] > 1).astype(np.float32)
    if workload == "reader":
        return inputs, random.integers(1, READER_CHARACTERS, size=(shape[0], shape[-1] // 16))
    classes = MOBILENET_CLASSES if workload == "mobilenet" else CLASSES
    return inputs, random.integers(classes, size=shape[0])


def step_values(seed: int) -> np.ndarray:
    """A weight or a scaled gradient for the `step` workload."""
    return np.random.default_rng(seed).standard_normal(STEP_SHAPE, np.float32)


def rotary_tables(size: LlamaSize) -> tuple[np.ndarray, np.ndarray]:
    """Cosines and sines of shape [length, 1, head size], for pairs that are half a head apart."""
    rates = ROTARY_BASE ** -np.linspace(0, 1, size.width // size.heads // 2, endpoint=False)
    angles = np.arange(size.batch[1]).reshape(-1, 1, 1) * np.tile(rates, 2)
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


def flops(workload: str) -> int:
    """Twice the multiply-adds that a step's products need. Nothing else is counted.

    A product is done three times: forward, and for each operand's gradient. One that reads the
    batch is done twice.
    """
    if size := LANGUAGE_MODELS.get(workload):
        rows, length = size.batch
        # A token makes two products with each earlier one, which on average is half of them.
        block = 4 * size.width**2 + size.feed_forward_weights + length * size.width
        return 6 * rows * length * (size.depth * block + size.width * size.vocabulary)
    if workload in MOBILE_BATCHES:
        return _counted_flops(workload)
    if workload == "recsys":
        return 6 * RECSYS_BATCH * RECSYS_HIDDEN * (RECSYS_IDS * RECSYS_WIDTH + 2)
    if workload == "mlp":
        return MLP_BATCH[0] * MLP_HIDDEN * (4 * MLP_BATCH[1] + 6 * CLASSES)
    images, colours, *sides = RESNET_BATCH
    pixels, (first, second, third) = math.prod(sides), RESNET_CHANNELS
    # A block that halves the sides has two 3x3 convolutions and a 1x1 shortcut.
    blocks = (
        pixels * 18 * first**2
        + pixels // 4 * second * (10 * first + 9 * second)
        + pixels // 16 * third * (10 * second + 9 * third)
    )
    return images * (4 * pixels * 9 * colours * first + 6 * (blocks + third * CLASSES))


@functools.cache
def _counted_flops(workload: str) -> int:
    """From PyTorch's count of the forward pass. It overcounts a grouped convolution's gradient."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from benchmarks.torch_api import MODELS

    with torch.device("meta"):
        model, images = MODELS[workload](), torch.empty(MOBILE_BATCHES[workload])
    first = next(each for each in model.modules() if isinstance(each, torch.nn.Conv2d))

    def count(layer: torch.nn.Module) -> int:
        with FlopCounterMode(display=False) as counter:
            layer(images)
        return counter.get_total_flops()

    return 3 * count(model) - count(first)
