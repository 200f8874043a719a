"""The private methods of Paddle's tensors that libraries call."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import torch

from oarlock.core.access import become, replace_data, unwrap
from oarlock.core.backends import stream_module
from oarlock.core.declare import composite
from oarlock.core.interception import intercepted
from oarlock.core.methods import OpMethods
from oarlock.core.places import torch_device
from oarlock.core.tensor import Tensor
from oarlock.core.typing import PlaceLike
from oarlock.ops.conversion import to

_method = composite(function=False)
# These are kept on the data, as PyTorch's hooks are, so a copy of the tensor has none.
_GRAD_HOOKS, _BACKWARD_HOOKS = "oarlock_grad_hooks", "oarlock_backward_hooks"


@_method
def _numel(x: Tensor) -> int:
    return int(x.size)


@_method
def _slice(x: Tensor, begin_idx: int, end_idx: int) -> Tensor:
    return x.detach()[begin_idx:end_idx]


@_method
def _copy_to(x: Tensor, place: PlaceLike, blocking: bool = True) -> Tensor:
    moved = to(x.detach(), device=place)
    return moved.clone() if moved.place == x.place else moved


@_method
def _to(
    x: Tensor, device: PlaceLike | None = None, dtype: Any = None, blocking: bool | None = None
) -> Tensor:
    return to(x, device=device, dtype=dtype)


@_method
def _grad_ivar(x: Tensor) -> Tensor | None:
    return x.grad


@_method
def _use_gpudnn(x: Tensor, use_gpudnn: bool = True) -> Tensor:
    return x


@_method
def _md5sum(x: Tensor) -> str:
    return hashlib.md5(x.numpy().tobytes(), usedforsecurity=False).hexdigest()


@_method
def _is_initialized(x: Tensor) -> bool:
    return torch_device(x.place).type != "meta" and 0 not in x.shape


@_method
@intercepted("_clear_data()")
def _clear_data(x: Tensor) -> None:
    """Lets go of the memory, and leaves `x` with only its shape and dtype."""
    x.clear_gradient(set_to_zero=False)
    replace_data(x, unwrap(x).detach().to("meta"))


for _name, _same in {
    "_clear": _clear_data,
    "_clear_dataptr": _clear_data,
    "_clear_to_zero_allocation": _clear_data,
    "_grad_value": _grad_ivar,
    "_is_dense_tensor_hold_allocation": _is_initialized,
    "_tensor_use_gpudnn": _use_gpudnn,
}.items():
    setattr(OpMethods, _name, _same)


@_method
def _local_value(x: Tensor) -> None:
    """None, as for any tensor that is not sharded."""


@_method
def _inplace_version(x: Tensor) -> int:
    return x.inplace_version


@_method
def _offset(x: Tensor) -> int:
    return x.offset


@_method
@intercepted("_holder_size()")
def _holder_size(x: Tensor) -> int:
    """The bytes of the memory that `x` is all or a part of."""
    return unwrap(x).untyped_storage().nbytes()


@_method
def _zero_grads(x: Tensor) -> None:
    x.clear_gradient()


@_method
def _share_underline_tensor_to(x: Tensor, other: Tensor) -> None:
    """Has `other` use the memory of `x`, in the shape and dtype of `x`."""
    other.data = x


@_method
def _is_shared_underline_tensor_with(x: Tensor, other: Tensor) -> bool:
    return unwrap(x).is_set_to(unwrap(other))


@composite(function=False, aliases=("_unsafe_share_buffer_to",))
def _share_buffer_to(x: Tensor, other: Tensor) -> None:
    """Has `other` use the memory of `x`, from its start and in the shape that `other` has."""
    fits = 0 < other.size <= x.size
    other.data = x.detach().view([-1])[: other.size].view(other.shape) if fits else x


@_method
def _is_shared_buffer_with(x: Tensor, other: Tensor) -> bool:
    return unwrap(x).untyped_storage() is unwrap(other).untyped_storage()


@_method
@intercepted("_share_memory()")
def _share_memory(x: Tensor) -> Any:
    """Moves the data to memory that a forked process shares."""
    unwrap(x).share_memory_()
    return x.get_tensor()


@_method
@intercepted("_record_stream()")
def _record_stream(x: Tensor) -> None:
    """Keeps the memory from being used again until the current stream's work so far is done."""
    if (module := stream_module(unwrap(x).device)) is not None:
        unwrap(x).record_stream(module.current_stream(unwrap(x).device))


@_method
@intercepted("_bump_inplace_version()")
def _bump_inplace_version(x: Tensor) -> None:
    torch.autograd.graph.increment_version(unwrap(x))


@_method
def _reset_grad_inplace_version(x: Tensor, set_to_zero: bool = True) -> None:
    """Nothing to do: a write to a gradient never stops a later pass from adding to it."""


@_method
def _getitem_from_offset(x: Tensor, *index: int) -> Any:
    """`item`, as a 0-D array."""
    return (x.flatten() if len(index) < 2 else x)[index or 0].numpy()


@_method
def _inplace_assign(x: Tensor, other: Tensor) -> None:
    become(x, other)


@_method
def _set_grad_ivar(x: Tensor, value: Tensor) -> None:
    x.grad = value


@_method
def _copy_gradient_from(x: Tensor, source: Tensor) -> None:
    x.grad = source


@_method
def _register_grad_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None]) -> int:
    """`register_hook`, but it gives a number for `_remove_grad_hook`."""
    # Through the class: libraries replace a parameter's `register_hook` with one that calls this.
    handle = type(x).register_hook(x, hook)
    handles = vars(unwrap(x)).setdefault(_GRAD_HOOKS, [])
    handles.append(handle)
    return len(handles) - 1


@_method
def _remove_grad_hook(x: Tensor, hook_id: int) -> bool:
    handles = vars(unwrap(x)).get(_GRAD_HOOKS, [])
    return 0 <= hook_id < len(handles) and handles[hook_id].remove()


@_method
@intercepted("_register_backward_hook()")
def _register_backward_hook(x: Tensor, hook: Callable[[], object]) -> None:
    """Calls `hook()` whenever backward has added to the gradient of this leaf."""
    if x.stop_gradient or not x.is_leaf:
        raise RuntimeError("only a leaf with stop_gradient=False can have a backward hook")

    def call_hook(leaf: torch.Tensor) -> None:
        hook()

    unwrap(x).register_post_accumulate_grad_hook(call_hook)
    vars(unwrap(x)).setdefault(_BACKWARD_HOOKS, []).append(hook)


@_method
@intercepted("_apply_backward_hook()")
def _apply_backward_hook(x: Tensor) -> None:
    """Calls those hooks, for code that has added to the gradient itself."""
    for hook in vars(unwrap(x)).get(_BACKWARD_HOOKS, ()):
        hook()
