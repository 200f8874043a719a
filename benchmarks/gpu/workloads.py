"""The models and their batches, at an H100's sizes and at sizes that only show that they run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks import mobile, paddle_api, torch_api, vocabulary
from benchmarks import workloads as w


@dataclass(frozen=True)
class Language:
    size: w.GptSize | w.LlamaSize

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size.batch

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        ids = np.random.default_rng(0).integers(
            self.size.vocabulary, size=np.add(self.shape, (0, 1))
        )
        return ids[:, :-1].copy(), ids[:, 1:].copy()

    def in_paddle(self, paddle: Any) -> Any:
        is_gpt = isinstance(self.size, w.GptSize)
        return (paddle_api.gpt if is_gpt else paddle_api.llama)(paddle, self.size)

    def in_torch(self, torch: Any) -> Any:
        return (torch_api.Gpt if isinstance(self.size, w.GptSize) else torch_api.llama)(self.size)


@dataclass(frozen=True)
class Images:
    """A ResNet with so many blocks in each of its `stages`, or with none MobileNetV3."""

    shape: tuple[int, ...]
    stages: Sequence[int] = ()

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(0)
        labels = random.integers(w.MOBILENET_CLASSES, size=self.shape[0])
        return random.standard_normal(self.shape, np.float32), labels

    def in_paddle(self, paddle: Any) -> Any:
        return self._network(vocabulary.of_paddle(paddle))

    def in_torch(self, torch: Any) -> Any:
        return self._network(vocabulary.of_torch(torch))

    def _network(self, v: Any) -> Any:
        return mobile.resnet(v, self.stages) if self.stages else mobile.mobilenet(v)


Workload = Language | Images

# The vocabulary is padded to a multiple of 64, as is usual, which helps every contender's products.
_GPT2 = w.GptSize(12, 768, 12, 50304, 1024, batch=(8, 1024), is_gpt2=True)
_TINY_GPT = w.GptSize(1, 64, 2, 512, 32, batch=(4, 32), is_gpt2=True)
_TINY_LLAMA = w.LlamaSize(1, 128, 2, 256, 512, (2, 64))
# The depths and batches leave room for a heat's contenders to share 80 GB.
FULL: dict[str, Workload] = {
    "GPT-2 small": Language(_GPT2),
    "Llama, width 2048": Language(w.LlamaSize(8, 2048, 16, 5632, 32000, (4, 2048))),
    "GPT-2 small, large batch": Language(replace(_GPT2, batch=(48, 1024))),
    "ResNet-50": Images((128, 3, 224, 224), (3, 4, 6, 3)),
    "MobileNetV3": Images((128, 3, 224, 224)),
    "Llama, width 4096": Language(w.LlamaSize(3, 4096, 32, 11008, 8192, (4, 2048))),
}
TINY: dict[str, Workload] = {
    "GPT-2 small": Language(_TINY_GPT),
    "Llama, width 2048": Language(_TINY_LLAMA),
    "GPT-2 small, large batch": Language(replace(_TINY_GPT, batch=(8, 32))),
    "ResNet-50": Images((2, 3, 32, 32), (2,)),
    "MobileNetV3": Images((2, 3, 64, 64)),
    "Llama, width 4096": Language(_TINY_LLAMA),
}
