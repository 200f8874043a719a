"""Each level of sharding with each two features, against one process that accumulates the shares.

OARLOCK_MATRIX_SEED chooses other cells.
"""

import itertools
import os
from typing import NamedTuple

import numpy as np
import pytest

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from support.capturing import captured, on_least_budget
from support.pairwise import covering
from support.replicas import Run, assert_same_on_all_ranks

STEPS, OVERFLOWING_STEP = 3, 1
CLIPS = {
    "value": nn.ClipGradByValue(0.02),
    "norm": nn.ClipGradByNorm(0.05),
    "global norm": nn.ClipGradByGlobalNorm(0.5),
}
MODES = {"eager": lambda forward: forward, "captured": captured, "on a budget": on_least_budget}


class Cell(NamedTuple):
    dtype: str
    level: str
    optimizer: str
    moments: str
    masters: str
    float8: str | None
    master_grad: bool
    sharding: str
    mode: str
    clip: str | None
    sparse: bool

    def __str__(self):
        switches = [name for name, value in self._asdict().items() if value is True]
        return "-".join([*(each for each in self if isinstance(each, str)), *switches])


def can_meet(dtype, level, optimizer, moments, masters, float8, master_grad):
    return (
        (dtype == "float32") == (level == "O0")
        and (moments == "float32" or optimizer in ("Momentum", "AdamW"))
        and (level == "O2" or (masters == "float32" and not master_grad))
        and (float8 is None or level != "O0")
    )


def cells():
    constrained = itertools.product(
        ["float32", "float16", "bfloat16"],
        ["O0", "O1", "O2"],
        ["SGD", "Momentum", "AdamW", "Lamb"],
        ["float32", "float16", "bfloat16", "int8", "int4"],
        ["float32", "residual", "stochastic"],
        [None, "tensor", "block"],
        [False, True],
    )
    free = ["os", "os_g", "p_g_os"], MODES, [None, *CLIPS], [False, True]
    groups = [[x for x in constrained if can_meet(*x)], *([(x,) for x in each] for each in free)]
    return [Cell(*x) for x in covering(groups, int(os.environ.get("OARLOCK_MATRIX_SEED", "0")))]


class CellRun(Run):
    def __init__(self, how, cell):
        options = {} if cell.moments == "float32" else {"moment_dtype": cell.moments}
        options |= {"grad_clip": CLIPS.get(cell.clip), "master_weights": cell.masters}
        layout = {"level": cell.sharding, "segment_size": 0, "buffer_max_size": 10_000}
        half = cell.dtype if cell.level == "O2" else None
        super().__init__(
            how, half, cell.sparse, cell.optimizer, cell.master_grad, layout=layout, **options
        )
        self.cell, self.scaler = cell, paddle.amp.GradScaler(cell.dtype == "float16", 256)
        if how != "alone":
            self.net.forward = MODES[cell.mode](self.net.forward)

    def loss(self, ids, labels):
        cell = self.cell
        with paddle.amp.auto_cast(level=cell.level, dtype=cell.dtype, float8=cell.float8):
            return nn.functional.cross_entropy(self.model(ids), labels).astype("float32")

    def step(self, ids, labels, factor=1.0):
        """Float8's scales come from one rank's share of the batch."""
        count = dist.get_world_size() if self.how == "alone" else 1
        for share in zip(ids.split(count), labels.split(count), strict=True):
            self.scaler.scale(self.loss(*share) * factor / count).backward()
        self.update()


def tolerance(cell):
    """As a share of how far the weights move. Only the job rounds the mean of half gradients."""
    if cell.level != "O2" or cell.master_grad:
        return 2e-4
    return {"float16": 2e-2, "bfloat16": 5e-2}[cell.dtype]


@pytest.mark.filterwarnings("ignore:memory_budget")
@pytest.mark.parametrize("cell", cells(), ids=str)
def test_a_sharded_job_follows_one_process(cell, rank, plain_kernels):
    run, alone = CellRun("sharded", cell), CellRun("alone", cell)
    start = alone.weights()
    for step in range(STEPS):
        overflows = cell.dtype == "float16" and step == OVERFLOWING_STEP
        run.step(*run.batch(step), np.inf if overflows and rank == 1 else 1.0)
        alone.step(*alone.batch(step), np.inf if overflows else 1.0)
        assert run.scaler.last_step_skipped == alone.scaler.last_step_skipped == overflows
    ours, theirs = run.weights(), alone.weights()
    assert_same_on_all_ranks(ours)
    assert (ours - theirs).norm() < tolerance(cell) * (theirs - start).norm()
    assert run.scaler.state_dict() == alone.scaler.state_dict()
