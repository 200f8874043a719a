"""A random generator's state, in a form that a file can carry to real Paddle and back.

The two draw different numbers, so neither can continue the other's. Each starts a stream of its own
from the other's state, the same one every time.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

PADDLES_NAME = ("paddle.base.libpaddle", "GeneratorState")
# Paddle's engine is read from text: this many 64-bit words, and a position. Ours follows the mark.
_WORDS, _MARK = 312, b" oarlock:"


@dataclass
class GeneratorState:
    """`engine` is PyTorch's state, or None if real Paddle wrote this one."""

    seed: int
    engine: bytes | None

    def current_seed(self) -> int:
        return self.seed

    def __array__(self, dtype: Any = None, copy: Any = None) -> npt.NDArray[np.uint8]:
        return np.frombuffer(bytearray(self.engine or b""), np.uint8)

    def as_paddles(self) -> tuple[int, int, int, list[int]]:
        """The device, seed, offset and engine that Paddle pickles."""
        digest = hashlib.shake_128(self.engine or str(self.seed).encode()).digest(8 * _WORDS)
        text = " ".join(map(str, [*np.frombuffer(digest, "<u8"), _WORDS])).encode()
        return -1, self.seed, 0, list(text + (_MARK + self.engine if self.engine else b""))

    @classmethod
    def from_paddles(cls, fields: tuple[int, int, int, list[int]]) -> GeneratorState:
        device, seed, offset, text = fields
        if not (type(device) is type(seed) is type(offset) is int and type(text) is list):
            raise TypeError("a generator's state has strange fields")
        words, mark, engine = bytes(text).partition(_MARK)
        if mark:
            return cls(seed, engine)
        digest = hashlib.shake_128(f"{seed} {offset} ".encode() + words).digest(8)
        return cls(int.from_bytes(digest, "little"), None)
