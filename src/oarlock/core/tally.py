"""What a process has run, for `oarlock run --report`. Nothing is counted unless `IS_ON`."""

from __future__ import annotations

import os
from collections import defaultdict

import torch

from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.op import Op, Precision, Trait

SWITCH = "OARLOCK_REPORT"
IS_ON = os.environ.get(SWITCH, "") not in ("", "0")


class Tally:
    """Each field counts by its key."""

    def __init__(self) -> None:
        self.ops: dict[tuple[Op, torch.dtype], int] = defaultdict(int)
        # The calls of products that were not in half, by line and cause.
        self.wide_lines: dict[tuple[str, str], int] = defaultdict(int)
        # By level and dtype.
        self.autocasts: dict[tuple[str, torch.dtype], int] = defaultdict(int)
        # By whether the step was skipped.
        self.scaled_steps: dict[bool, int] = defaultdict(int)
        # By the function's description, and "recording", "replayed" or "eager".
        self.functions: dict[tuple[str, str], int] = defaultdict(int)
        # By "program" for a run of one, and "region" for a fused region that was planned.
        self.compiled: dict[str, int] = defaultdict(int)
        self.fallbacks: dict[str, int] = defaultdict(int)

    def add_op(self, op: Op, dtype: torch.dtype, location: str, cause: str) -> None:
        """`location` and `cause` are kept only if the op `could_be_narrower`."""
        self.ops[op, dtype] += 1
        if could_be_narrower(op, dtype):
            self.wide_lines[location, cause] += 1

    def clear(self) -> None:
        for counts in vars(self).values():
            counts.clear()


TALLY = Tally()


def is_product(op: Op) -> bool:
    """Products, convolutions and attention, which gain most from half."""
    return op.precision is Precision.HALF or (op.one_dtype and Trait.WIDENS in op.traits)


def could_be_narrower(op: Op, dtype: torch.dtype) -> bool:
    return is_product(op) and dtype not in HALF_TYPES


def note_fallback(message: str) -> None:
    """Says that something takes a slower or plainer way than was asked for, and why."""
    if IS_ON:
        TALLY.fallbacks[message] += 1
