"""Native `draw_kept`.

The CPU's generator is serial and slow, so it gives only a key for each chunk. An element's number
is a hash of that key and its index.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from oarlock.backends.cpu.native.emitter import WORD, Emitter
from oarlock.backends.cpu.native.jit import compiled
from oarlock.backends.cpu.native.launcher import launch, words
from oarlock.backends.cpu.native.tables import CHUNK
from oarlock.kernels.noise import Noise
from oarlock.kernels.transcripts import drawn

_BITS = 24


class _Job(NamedTuple):
    kept: int
    size: int
    keys: int
    dropped_levels: int


def draw_kept(shape: Sequence[int], rate: float) -> torch.Tensor:
    kept = torch.empty(shape, dtype=torch.bool, device="cpu")
    tasks = -(-kept.numel() // CHUNK)
    keys = drawn(torch.randint, -(2**31), 2**31, [tasks, 2], dtype=torch.int32, device="cpu")
    job = _Job(kept.data_ptr(), kept.numel(), keys.data_ptr(), round(rate * 2**_BITS))
    launch(compiled(_draw_chunk), words(*job), tasks=tasks, elements=kept.numel())
    return kept


def _draw_chunk(k: Emitter) -> None:
    job = k.record(_Job, k.arguments)
    first, second = (k.element(job.keys, torch.int32, 2 * k.task + at) for at in range(2))
    dropped_levels = k.element(
        k.arguments + _Job._fields.index("dropped_levels") * WORD, torch.int32
    )
    for span in k.spans(k.task * CHUNK, job.size.minimum((k.task + 1) * CHUNK)):
        level = Noise.of(second, Noise.of(first, k.indices(span.start)).hashed).below_two_to(_BITS)
        k.store(job.kept, torch.bool, span, (level - dropped_levels + 1).clamp(0, 1))
