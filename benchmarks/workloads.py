"""The workloads' sizes and data, which every framework shares."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

RATE, CLIP_NORM = 1e-3, 1.0
RESNET_CHANNELS = (32, 64, 128)
RECSYS_ROWS, RECSYS_WIDTH, RECSYS_IDS = 1_000_000, 32, 20
STEP_TENSORS, STEP_SHAPE, STEP_LOSS_SCALE = 192, (512, 512), 1024.0


@dataclass(frozen=True)
class GptSize:
    depth: int = 4
    width: int = 256
    heads: int = 4
    vocabulary: int = 8192
    context: int = 128


GPT = GptSize()


def batch(workload: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Inputs and labels."""
    random = np.random.default_rng(seed)
    if workload == "gpt":
        ids = random.integers(GPT.vocabulary, size=(8, GPT.context + 1))
        return ids[:, :-1].copy(), ids[:, 1:].copy()
    if workload == "recsys":
        return random.integers(RECSYS_ROWS, size=(1024, RECSYS_IDS)), random.integers(2, size=1024)
    shape = {"resnet": (32, 3, 32, 32), "mlp": (64, 784)}[workload]
    return random.standard_normal(shape, np.float32), random.integers(10, size=shape[0])


def step_values(seed: int) -> np.ndarray:
    """A weight or a scaled gradient for the `step` workload."""
    return np.random.default_rng(seed).standard_normal(STEP_SHAPE, np.float32)
