"""`DataParallel`: one replica of a model in each process, all with the same gradients."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from oarlock.core.access import master_of, unwrap
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_number
from oarlock.core.processes import Group, checked_group
from oarlock.core.spread import is_cut_among
from oarlock.core.tensor import Tensor
from oarlock.distributed.checks import refuse_static_training
from oarlock.distributed.environment import ParallelEnv
from oarlock.distributed.objects import from_everyone
from oarlock.distributed.reducer import Reducer
from oarlock.kernels import exchange
from oarlock.nn import Layer, SyncBatchNorm
from oarlock.nn.members import HookRemoveHelper

__all__ = ["DataParallel", "ParallelEnv"]

MEGABYTE = 2**20


class DataParallel(Layer):
    """Gives every rank the first one's weights, and has each `backward` average their gradients.

    Gradients are sent during backward, in buckets of `comm_buffer_size` megabytes and a last one of
    `last_comm_buffer_size`. Ranks may use different parameters, and gradients may be sparse.
    With `find_unused_parameters`, the buckets wait until backward ends.
    """

    def __init__(
        self,
        layers: Layer,
        strategy: Any = None,
        comm_buffer_size: float = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: Group | None = None,
    ) -> None:
        if not isinstance(layers, Layer):
            raise TypeError(f"layers must be a Layer, got {type(layers).__name__}")
        # Older scripts pass on what `init_parallel_env` returned.
        if strategy is not None and not isinstance(strategy, Group):
            raise NotImplementedError("DataParallel takes no strategy: pass a group, or use fleet")
        super().__init__(f"{layers.full_name()}_data_parallel")
        sizes = [
            checked_number("comm_buffer_size", comm_buffer_size, at_least=0) * MEGABYTE,
            checked_number("last_comm_buffer_size", last_comm_buffer_size, at_least=0) * MEGABYTE,
        ]
        self._layers, self.training = layers, layers.training
        self.group = checked_group(group)
        self.find_unused_parameters = bool(find_unused_parameters)
        self._reducer: Reducer | None = None
        if not self.group.is_member():
            raise ValueError(f"this process is not in the group of ranks {self.group.ranks}")
        if self.group.nranks > 1:
            self._replicate(*sizes)
        for path, each in _shared_norms(layers).items():
            each._group, each._path = self.group.id, path

    def _replicate(self, bucket_bytes: float, last_bucket_bytes: float) -> None:
        active_mode().frozen("making a DataParallel")
        refuse_static_training()
        if on_meta := [each.name for each in self.parameters() if unwrap(each).is_meta]:
            raise ValueError(f"{on_meta[0]} is on the meta device, so has no values yet")
        if own := [each.name for each in self.parameters() if getattr(each, "no_sync", False)]:
            raise NotImplementedError(f"{own[0]} has no_sync set, but every parameter is averaged")
        copy_from_first_rank(self._layers, self.group, bucket_bytes)
        trainable = [x for x in self.parameters() if x.dtype.is_floating_point or x.is_complex()]
        # NCCL can stall when ranks start work on two connections in opposite orders.
        has_shared_norm = bool(_shared_norms(self._layers))
        may_stall = has_shared_norm and any(unwrap(each).is_cuda for each in trainable)
        overlaps = not (self.find_unused_parameters or may_stall)
        self._reducer = Reducer(
            trainable, self.group, bucket_bytes, last_bucket_bytes, overlaps, has_shared_norm
        )
        self._reducer.attach(self._layers)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._layers(*inputs, **kwargs)

    def no_sync(self) -> AbstractContextManager[None]:
        """A block in which `backward` only accumulates. The next one outside averages the sums."""
        return nullcontext() if self._reducer is None else self._reducer.paused()

    def scale_loss(self, loss: Tensor) -> Tensor:
        """For older scripts. The mean of the gradients needs no scaled loss."""
        return loss

    def apply_collective_grads(self) -> None:
        """For older scripts. `backward` has averaged the gradients already."""

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The model's own, so that it loads with or without the wrapper."""
        return self._layers.state_dict(*args, **kwargs)

    def register_state_dict_hook(self, hook: Callable[[Any], Any]) -> HookRemoveHelper:
        """Registers it on the model, whose dict `state_dict` gives."""
        return self._layers.register_state_dict_hook(hook)

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Loads the model's own dict, on this rank alone."""
        return self._layers.set_state_dict(state_dict, use_structured_name)

    set_dict = load_dict = set_state_dict

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._reducer is not None:
            self._reducer.attach(self._layers)


def _shared_norms(model: Layer) -> dict[str, SyncBatchNorm]:
    named = model.named_sublayers(include_self=True)
    return {path: each for path, each in named if isinstance(each, SyncBatchNorm)}


def copy_from_first_rank(model: Layer, group: Group, bucket_bytes: float) -> None:
    """Master weights too, or the first step would pull the replicas apart again.

    Of a tensor that is cut among these very ranks, each keeps its part.
    """
    named = dict([*model.named_parameters(), *model.named_buffers()])
    cut = {x for x in named.values() if is_cut_among(x, group)}
    cut |= {master_of(x) for x in cut}
    named |= {f"{k}'s master": master_of(x) for k, x in named.items() if master_of(x) is not None}
    described = [f"{name}: {x.dtype}{list(x.shape)}" for name, x in named.items()]
    first, *others = from_everyone(described, group)
    for rank, other in zip(group.ranks[1:], others, strict=True):
        for ours, theirs in itertools.zip_longest(first, other, fillvalue="nothing"):
            if ours != theirs:
                raise ValueError(
                    f"the ranks' models differ: rank {group.ranks[0]} has {ours}, "
                    f"where rank {rank} has {theirs}"
                )
    tensors = [unwrap(each) for each in named.values() if each not in cut]
    for bucket in exchange.in_buckets(tensors, bucket_bytes, bucket_bytes):
        exchange.broadcast_together([tensors[at] for at in bucket], 0, group)
