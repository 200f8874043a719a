"""`DataParallel`: one replica of a model in each process, all with the same gradients."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from oarlock.core.access import master_of, piece_of, unwrap
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_number
from oarlock.core.places import torch_device
from oarlock.core.processes import Group, checked_group
from oarlock.core.spread import is_cut_among
from oarlock.core.tensor import Tensor
from oarlock.distributed.checks import refuse_static_training, require_replicas
from oarlock.distributed.environment import ParallelEnv
from oarlock.distributed.objects import check_same
from oarlock.distributed.reducer import Reducer
from oarlock.kernels import exchange
from oarlock.nn import Layer, SyncBatchNorm
from oarlock.nn.members import HookRemoveHelper

__all__ = ["DataParallel", "ParallelEnv"]

MEGABYTE = 2**20


class Wrapper(Layer):
    """Stands in for a model, whose state dict it has."""

    def __init__(self, layers: Layer, suffix: str) -> None:
        super().__init__(f"{layers.full_name()}_{suffix}")
        self._layers, self.training = layers, layers.training

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._layers(*inputs, **kwargs)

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


class DataParallel(Wrapper):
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
        super().__init__(layers, "data_parallel")
        sizes = [
            checked_number("comm_buffer_size", comm_buffer_size, at_least=0) * MEGABYTE,
            checked_number("last_comm_buffer_size", last_comm_buffer_size, at_least=0) * MEGABYTE,
        ]
        self.group = checked_group(group)
        self.find_unused_parameters = bool(find_unused_parameters)
        self._reducer: Reducer | None = None
        if not self.group.is_member():
            raise ValueError(f"this process is not in the group of ranks {self.group.ranks}")
        if self.group.nranks > 1:
            self._replicate(*sizes)
        share_norms(layers, self.group)

    def _replicate(self, bucket_bytes: float, last_bucket_bytes: float) -> None:
        active_mode().frozen("making a DataParallel")
        refuse_static_training()
        require_replicas(self.parameters(), self.group)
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

    def no_sync(self) -> AbstractContextManager[None]:
        """A block in which `backward` only accumulates. The next one outside averages the sums."""
        return nullcontext() if self._reducer is None else self._reducer.paused()

    def scale_loss(self, loss: Tensor) -> Tensor:
        """For older scripts. The mean of the gradients needs no scaled loss."""
        return loss

    def apply_collective_grads(self) -> None:
        """For older scripts. `backward` has averaged the gradients already."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._reducer is not None:
            self._reducer.attach(self._layers)


def _shared_norms(model: Layer) -> dict[str, SyncBatchNorm]:
    named = model.named_sublayers(include_self=True)
    return {path: each for path, each in named if isinstance(each, SyncBatchNorm)}


def share_norms(model: Layer, group: Group) -> bool:
    """Has the model's `SyncBatchNorm`s work over the group, and says whether there are any."""
    norms = _shared_norms(model)
    for path, each in norms.items():
        each._group, each._path = group.id, path
    return bool(norms)


def check_same_model(model: Layer, group: Group) -> None:
    """Raises on every rank unless the models could be replicas. It reads no values."""
    named = dict([*model.named_parameters(), *model.named_buffers()])
    for each in named.values():
        if torch_device(each.place).type == "meta":
            raise ValueError(f"{each.name} is on the meta device, so has no values yet")
        if getattr(each, "no_sync", False):
            raise NotImplementedError(
                f"{each.name} has no_sync set, but every parameter is averaged"
            )
        if piece_of(each) is not None:
            raise ValueError(f"{each.name} is sharded already")
    named |= {f"{k}'s master": master_of(x) for k, x in named.items() if master_of(x) is not None}
    check_same("models", [f"{name}: {x.dtype}{list(x.shape)}" for name, x in named.items()], group)


def copy_from_first_rank(model: Layer, group: Group, bucket_bytes: float) -> None:
    """Of a tensor that is cut among these very ranks, each keeps its part."""
    for each in model.parameters():
        each.initialize()
    check_same_model(model, group)
    tensors = [x for x in (*model.parameters(), *model.buffers()) if not is_cut_among(x, group)]
    take_first_ranks(tensors, group, bucket_bytes)


def take_first_ranks(
    tensors: Sequence[Tensor], group: Group, bucket_bytes: float = 25 * MEGABYTE
) -> None:
    """Master weights too, or the first step would pull the replicas apart again."""
    masters = [master_of(each) for each in tensors if master_of(each) is not None]
    data = [unwrap(each) for each in (*tensors, *masters)]
    for bucket in exchange.in_buckets(data, bucket_bytes, bucket_bytes):
        exchange.broadcast_together([data[at] for at in bucket], 0, group)
