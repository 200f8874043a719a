"""Tensor parallelism against PyTorch's `parallelize_module`, on gpt with two ranks of one thread.

    python -m benchmarks.tensor_parallel [ROUNDS]

Both cut the table, every linear layer and the loss alike, and clip by the whole model's norm.
"""

from __future__ import annotations

import functools
import sys
from dataclasses import replace
from typing import Any

import torch

import oarlock as paddle
from benchmarks import paddle_api, torch_api, workloads
from benchmarks.data_parallel import RANKS, Contender, speeds
from benchmarks.pages import publish
from oarlock.distributed import fleet
from oarlock.distributed.fleet import meta_parallel

OURS = [Contender("Eager"), Contender("A captured step")]
THEIRS = [
    Contender("PyTorch's `parallelize_module`"),
    Contender("PyTorch's `parallelize_module`, tuned", is_tuned=True),
]
# A rank's attention has only its own heads.
SIZE = replace(workloads.GPT, heads=workloads.GPT.heads // RANKS)


def cut_gpt() -> Any:
    def columns(layer: Any) -> Any:
        return meta_parallel.ColumnParallelLinear(*layer.weight.shape, None, True, False)

    def rows(layer: Any) -> Any:
        return meta_parallel.RowParallelLinear(*layer.weight.shape, input_is_parallel=True)

    model = paddle_api.gpt(paddle, SIZE)
    model.tokens = meta_parallel.VocabParallelEmbedding(*model.tokens.weight.shape)
    model.head = columns(model.head)
    for block in model.blocks:
        block.qkv, block.out, feed = columns(block.qkv), rows(block.out), block.feed_forward
        feed[1], feed[3] = columns(feed[1]), rows(feed[3])
    return model


class Ours(paddle_api.Training):
    has_one_batch = True

    def __init__(self, captures: bool) -> None:
        strategy = fleet.DistributedStrategy()
        # PyTorch trusts the ranks to have one input too.
        strategy.hybrid_configs = {"mp_degree": RANKS, "mp_configs": {"need_broadcast_data": False}}
        fleet.init(is_collective=True, strategy=strategy)
        self.paddle, self.scaler, self.model = paddle, None, fleet.distributed_model(cut_gpt())
        self.losses = meta_parallel.ParallelCrossEntropy()
        clip = paddle.nn.ClipGradByGlobalNorm(workloads.CLIP_NORM)
        self.optimizer = fleet.distributed_optimizer(
            paddle.optimizer.AdamW(
                workloads.RATE, parameters=self.model.parameters(), grad_clip=clip
            )
        )
        if captures:
            self._step = paddle.jit.to_static(self._step, full_graph=True)

    def loss(self, inputs: Any, labels: Any) -> Any:
        return self.losses(self.model(inputs), labels).mean()


class Theirs(torch_api.Training):
    has_one_batch = True

    def __init__(self) -> None:
        from torch.distributed import device_mesh, tensor
        from torch.distributed.tensor import parallel

        columns, rows = parallel.ColwiseParallel, parallel.RowwiseParallel
        plan = {"tokens": rows(input_layouts=tensor.Replicate())}
        plan |= {f"blocks.*.{each}": columns() for each in ("qkv", "feed_forward.1")}
        plan |= {f"blocks.*.{each}": rows() for each in ("out", "feed_forward.3")}
        plan |= {"head": columns(use_local_output=False)}
        mesh = device_mesh.init_device_mesh("cpu", (RANKS,))
        self.model = parallel.parallelize_module(torch_api.Gpt(SIZE), mesh, plan)
        self.dtype, self.has_masters, self.is_channels_last = torch.float32, False, False
        self.in_parallel = parallel.loss_parallel
        # Neither the clip nor the fused optimizer takes the two kinds of tensor together.
        self.kinds = [
            [x for x in self.model.parameters() if isinstance(x, tensor.DTensor) is is_spread]
            for is_spread in (False, True)
        ]
        self.optimizers = [torch.optim.AdamW(x, workloads.RATE, fused=True) for x in self.kinds]

    def step(self, inputs: torch.Tensor, labels: torch.Tensor) -> None:
        with self.in_parallel():
            super().step(inputs, labels)

    @torch.no_grad()
    def _update(self) -> None:
        """It clips the local tensors, which spares it a message for each parameter."""
        plain, spread = ([x.grad for x in each] for each in self.kinds)
        cut = [x.to_local() for x in spread if x.placements[0].is_shard()]
        whole = plain + [x.to_local() for x in spread if not x.placements[0].is_shard()]
        norm_of = functools.partial(torch.nn.utils.get_total_norm, foreach=True)
        torch.distributed.all_reduce(squares := norm_of(cut).square())
        norm = (squares + norm_of(whole).square()).sqrt()
        torch._foreach_mul_(cut + whole, (workloads.CLIP_NORM / norm).clamp(max=1))
        for optimizer in self.optimizers:
            optimizer.step()


def training_for(contender: Contender) -> Any:
    torch.set_flush_denormal(contender.is_tuned)
    return Theirs() if contender in THEIRS else Ours(captures=contender != OURS[0])


if __name__ == "__main__":
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 12
    publish("tensor-parallelism.md", "speed", speeds(OURS, THEIRS, training_for, rounds))
