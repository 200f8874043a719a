"""Small methods and properties of a tensor."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core.access import become, unwrap
from oarlock.core.contents import TensorKind
from oarlock.core.declare import composite
from oarlock.core.interception import intercepted
from oarlock.core.methods import OpMethods
from oarlock.core.places import torch_device
from oarlock.core.tensor import Tensor
from oarlock.core.torch_private import version
from oarlock.ops.assembly import concat

_method = composite(function=False)


class DeviceName(str):
    """A device's name, with its two parts as attributes."""

    @property
    def type(self) -> str:
        return self.partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        return int(number) if (number := self.partition(":")[2]) else None


def _property(getter: Callable[[Tensor], Any]) -> property:
    setattr(OpMethods, getter.__name__, made := property(getter))
    return made


@_property
def device(x: Tensor) -> Any:
    """`place` under PyTorch's name for it: `'cpu'`, `'cuda:0'`."""
    return DeviceName(torch_device(x.place))


@_property
def is_cuda(x: Tensor) -> bool:
    """Whether the tensor is on a GPU."""
    return x.place.is_gpu_place()


@_property
def itemsize(x: Tensor) -> int:
    """The size of one element, in bytes."""
    return x.dtype.itemsize


@_property
def layout(x: Tensor) -> str:
    """Always `'NCHW'`: Paddle's name for a tensor that no pass has transposed."""
    return "NCHW"


@_property
@intercepted("offset")
def offset(x: Tensor) -> int:
    """How many bytes into its memory the tensor starts."""
    return int(unwrap(x).storage_offset()) * x.dtype.itemsize


@_property
@intercepted("inplace_version")
def inplace_version(x: Tensor) -> int:
    """A counter that rises with each write to the tensor or a view of it."""
    return version(unwrap(x))


@_property
@intercepted("grad_fn")
def grad_fn(x: Tensor) -> Any:
    """The node of the eager graph that made the tensor, or None for a leaf."""
    return unwrap(x).grad_fn


@_property
def block(x: Tensor) -> Any:
    """The default program's block. Paddle code passes it to an initializer, which ignores it."""
    # By name, since `static` is built on the ops and loaded only when it is used.
    return importlib.import_module("oarlock.static").default_main_program().global_block()


@_property
def process_mesh(x: Tensor) -> None:
    """None, as for any tensor that is not sharded."""


@_property
def placements(x: Tensor) -> None:
    """None, as for any tensor that is not sharded."""


@_property
def _place_str(x: Tensor) -> str:
    return str(x.place)


def _kind(x: Tensor) -> TensorKind:
    """Whether it is dense, or a sparse gradient."""
    return TensorKind.SELECTED_ROWS if x.is_selected_rows() else TensorKind.DENSE_TENSOR


# Kept out of the stubs, since a recorded value's `type` is a method.
Tensor.type = property(_kind)  # type: ignore[attr-defined]


def _requires_grad(x: Tensor) -> bool:
    """The opposite of `stop_gradient`."""
    return not x.stop_gradient


@_method
def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    """Sets `stop_gradient` to the opposite."""
    if not isinstance(requires_grad, bool):
        raise TypeError(f"requires_grad must be a bool, got {requires_grad!r}")
    x.stop_gradient = not requires_grad
    return x


OpMethods.requires_grad = property(_requires_grad, requires_grad_)  # type: ignore


@_method
def stride(x: Tensor, dim: int | None = None) -> Any:
    """`strides`, or the one for an axis."""
    return x.strides if dim is None else x.strides[dim]


@_method
def get_strides(x: Tensor) -> list[int]:
    """`strides`."""
    return x.strides


@_method
def get_device(x: Tensor) -> int:
    """The number of the tensor's device, or -1 for the CPU."""
    return -1 if (index := torch_device(x.place).index) is None else index


@_method
def is_same_shape(x: Tensor, y: Tensor) -> bool:
    """Whether the two shapes are equal."""
    return x.shape == y.shape


def _declare_false(name: str, reason: str) -> None:
    def answer(x: Tensor) -> bool:
        return False

    answer.__name__ = answer.__qualname__ = name
    answer.__doc__ = f"False: {reason}."
    _method(answer)


_declare_false("is_dist", "Oarlock has no sharded tensors")
for _name in ("is_sparse", "is_sparse_coo", "is_sparse_csr"):
    _declare_false(_name, "only the tensors of `paddle.sparse` are")


@_method
def apply(x: Tensor, func: Callable[[Tensor], Tensor]) -> Tensor:
    """`func(x)`, for a tensor that needs no gradient."""
    if not x.stop_gradient:
        raise RuntimeError("apply cannot be used on a tensor that needs a gradient")
    return func(x)


@_method
def apply_(x: Tensor, func: Callable[[Tensor], Tensor]) -> Tensor:
    """`apply`, stored in `x`."""
    return x.copy_(apply(x, func))


@_method
def pin_memory(x: Tensor, blocking: bool = True) -> Tensor:
    """`x` on `CUDAPinnedPlace`, which here is ordinary host memory."""
    return x.cpu()


@_method
def resize_(
    x: Tensor, shape: Sequence[int], fill_zero: bool = False, name: str | None = None
) -> Tensor:
    """Gives `x` a shape of any size. Elements are dropped from the end, or zeros added there."""
    flat, count = x.flatten(), math.prod(shape)
    if count > len(flat):
        flat = concat([flat, x.new_zeros([count - len(flat)])])
    become(x, flat[:count].reshape(list(shape)))
    return x


@_method
def set_(
    x: Tensor,
    source: Tensor | None = None,
    shape: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
    offset: int = 0,
    name: str | None = None,
) -> Tensor:
    """Makes `x` an `as_strided` view of `source`, or empty if there is none."""
    if source is None:
        become(x, x.new_zeros([0]))
        return x
    if source.dtype is not x.dtype:
        raise TypeError(f"{x.name} is {x.dtype}, but the source is {source.dtype}")
    if shape is None:
        shape, stride = source.shape, stride or source.strides
    if stride is None:
        stride = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    become(x, source.detach().as_strided(list(shape), list(stride), offset))
    return x


@_method
def reconstruct_from_(x: Tensor, other: Tensor, blocking: bool = True) -> None:
    """Makes `x` another handle on the memory of `other`, in the same place in the graph."""
    become(x, other)


@_property
def grad_(x: Tensor) -> Tensor | None:
    """`grad`."""
    return x.grad


@_property
def num_shard(x: Tensor) -> None:
    """None, as for any tensor that is not sharded."""


@_property
def _local_shape(x: Tensor) -> None:
    """None, as for any tensor that is not sharded."""
