"""Sequence parallelism: between its parallel layers, each rank has a run of the first axis."""

from __future__ import annotations

import functools
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from oarlock.core.processes import Group
from oarlock.core.tensor import Tensor
from oarlock.distributed.fleet.base.topology import model_group
from oarlock.distributed.fleet.mp_layers import CutByColumns, CutByRows
from oarlock.distributed.fleet.mp_ops import _mp_allreduce, moved
from oarlock.nn import Layer

# A second hook would add a gradient up twice.
_hooked = WeakIdKeyDictionary()


class _Move:
    """It is called as a `PyLayer` is, and works among the ranks of the model group."""

    forth: str
    back: str

    @classmethod
    def apply(cls, input: Tensor, axis: int = 0) -> Tensor:
        return moved(input, cls.forth, cls.back, axis, model_group())


class ScatterOp(_Move):
    """This rank's run of a tensor that all have."""

    forth, back = "split", "join"


class GatherOp(_Move):
    """The ranks' runs, joined, for work that all do alike."""

    forth, back = "join", "split"


class AllGatherOp(_Move):
    """The ranks' runs, joined, for work of which each does a part."""

    forth, back = "join", "sum_and_split"


class ReduceScatterOp(_Move):
    """This rank's run of the sum of the ranks' tensors."""

    forth, back = "sum_and_split", "join"


scatter, all_gather, reduce_scatter = ScatterOp.apply, GatherOp.apply, ReduceScatterOp.apply


class ColumnSequenceParallelLinear(CutByColumns):
    """Takes this rank's run of the sequence, and gives its own columns for the whole of it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.gather_output:
            raise ValueError("sequence parallelism needs gather_output=False")

    def forward(self, x: Tensor) -> Tensor:
        whole = moved(x, "join", "sum_and_split", 0, self.model_parallel_group)
        return self.linear(whole, self.weight, self.bias)


class RowSequenceParallelLinear(CutByRows):
    """Takes this rank's columns for the whole sequence, and gives its own run of the result."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not self.input_is_parallel:
            raise ValueError("sequence parallelism needs input_is_parallel=True")
        if self.bias is not None:
            mark_as_sequence_parallel_parameter(self.bias)

    def _summed(self, term: Tensor) -> Tensor:
        return moved(term, "sum_and_split", "join", 0, self.model_parallel_group)


def mark_as_sequence_parallel_parameter(parameter: Any) -> None:
    """Notes that each rank's gradient is for a part of the sequence, so that they must be added."""
    parameter.sequence_parallel = True


def is_sequence_parallel_parameter(parameter: Any) -> bool:
    """Whether it was marked."""
    return getattr(parameter, "sequence_parallel", False)


def register_sequence_parallel_allreduce_hooks(
    model: Layer, accumulation_steps: int, fuse_sequence_parallel_allreduce: bool
) -> None:
    """Has every backward pass add up the ranks' gradients of the marked parameters.

    So any number of passes may be accumulated. With 0 `accumulation_steps` it does nothing.
    """
    if accumulation_steps <= 0 or (group := model_group()).nranks == 1:
        return
    for each in filter(is_sequence_parallel_parameter, model.parameters()):
        if not (each.stop_gradient or each in _hooked):
            each.register_hook(functools.partial(_summed, group))
            _hooked[each] = None


def _summed(group: Group, grad: Tensor) -> Tensor:
    return _mp_allreduce(grad, group=group)
