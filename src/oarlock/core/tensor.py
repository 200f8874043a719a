"""The Tensor: a handle on a PyTorch tensor, with Paddle's semantics.

This file holds what a tensor is, and how one is made, differentiated and copied. Its bases read its
values, keep its gradient, and hold the ops.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import torch

from oarlock.core import dtypes, names
from oarlock.core.arrays import from_data, shared_with
from oarlock.core.backward_pass import run_backward, skip_graph_dump
from oarlock.core.contents import DenseTensor, SelectedRows
from oarlock.core.gradient_hooks import (
    TensorHookRemoveHelper,
    require_grad,
)
from oarlock.core.gradient_state import GradientState
from oarlock.core.interception import intercepted
from oarlock.core.joint_results import note_watched
from oarlock.core.methods import OpMethods
from oarlock.core.places import Place, PlaceLike, torch_device
from oarlock.core.plain_values import PlainValues
from oarlock.core.row_major import is_row_major, row_major_copy, settled, strides_of
from oarlock.core.sizes import ElementCount, Size
from oarlock.core.storage_scale import attach_scale, attached_scale, with_scale_of
from oarlock.core.torch_private import sparse_values

# What each of Paddle's constructors takes after its first argument.
_AFTER_DATA = ("place", "persistable", "zero_copy", "name", "stop_gradient")
_AFTER_TENSOR = ("place", "name")
_AFTER_DTYPE = ("dims", "name", "type", "persistable")


class Tensor(PlainValues, GradientState, OpMethods):
    """An n-dimensional array that records how it was computed. Make one with `to_tensor`."""

    # Each op's result is a new Tensor, so the only field that is always set is `_data`.
    _data: torch.Tensor
    _name: str | None = None
    # What stands behind a half weight: its float32 value, or an int8 residual. Either may be out
    # of date, which `kernels.master_formats` allows for.
    _master: Tensor | None = None
    # Whether `decorate` wants one made when the weight is first trained.
    _wants_master = False
    # How it is shared with other processes. See `core.spread`.
    _spreads: tuple[Any, ...] = ()

    persistable = False

    # Makes `array + tensor` call our reflected operator instead of looping over the array.
    __array_priority__ = 100

    @intercepted("construct")
    def __init__(
        self,
        value: Any = (),
        *more: Any,
        place: PlaceLike | None = None,
        device: PlaceLike | None = None,
        **options: Any,
    ) -> None:
        """A copy of a tensor, an array or a list, on a place. Ints alone are the sizes of zeros,
        and so are a dtype and a shape.

        The options are `name`, `persistable`, `stop_gradient` and `zero_copy`, with which it shares
        an array's memory where the array and the place allow.
        """
        if all(type(each) is int for each in (value, *more)):
            value, more = np.zeros((value, *more), np.float32), ()
        if isinstance(value, DenseTensor):
            value = np.asarray(value)
        is_dtype = isinstance(value, dtypes.dtype)
        order = (
            _AFTER_DTYPE
            if is_dtype
            else _AFTER_TENSOR
            if isinstance(value, Tensor)
            else _AFTER_DATA
        )
        if len(more) > len(order) or options.keys() - {*_AFTER_DATA, *order}:
            raise TypeError(f"Tensor takes the sizes of a shape, or a value and then {list(order)}")
        options |= zip(order, more, strict=False)
        place = options.get("place") or place or device
        if is_dtype:
            self._data = torch.zeros(
                list(options.get("dims", [0])), dtype=value.torch_type, device=torch_device(place)
            )
        elif isinstance(value, Tensor):
            source, device = value._contents().detach(), torch_device(place or value.place)
            self._data = with_scale_of(source, row_major_copy(source).to(device))
        elif options.get("zero_copy") and isinstance(value, np.ndarray):
            self._data = shared_with(value).to(torch_device(place))
        else:
            dtype = None if isinstance(value, np.ndarray) else torch.float32
            self._data = from_data(value, dtype).to(torch_device(place))
        if options.get("name"):
            self.name = options["name"]
        if options.get("persistable"):
            self.persistable = True
        if not options.get("stop_gradient", True):
            self.stop_gradient = False

    # What it is

    @property
    def shape(self) -> Size:
        """The size of each axis, as a list."""
        return Size(self._data.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._data.ndim

    @property
    def size(self) -> ElementCount:
        """The number of elements. Calling it, as in PyTorch, gives the shape or one size of it."""
        return ElementCount(self.shape)

    @property
    def dtype(self) -> dtypes.dtype:
        """The type of its elements, such as `paddle.float32`."""
        return dtypes.FROM_TORCH[self._data.dtype]

    @property
    def place(self) -> Place:
        """The device that holds it."""
        return Place(self._data.device)

    @property
    def strides(self) -> list[int]:
        """The step along each axis, in elements."""
        return strides_of(self._data)

    @property
    def name(self) -> str:
        """Generated when it is first read, unless one was assigned."""
        if self._name is None:
            self._name = names.generate("generated_tensor")
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    @intercepted("data")
    def data(self) -> Tensor:
        """The same memory, with `stop_gradient=True`.

        Assigning a tensor of any shape or dtype shares its memory instead, unseen by autograd.
        """
        return wrap(settled(self._data).detach())

    @data.setter
    @intercepted("assigning to data")
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise TypeError(f"data must be a Tensor, got {type(value).__name__}")
        data = settled(value._data)
        if self.is_leaf:
            self._replace_data(data)
        elif value.shape == self.shape and value.dtype is self.dtype:
            settled(self._data).data = data.detach()
        else:
            raise ValueError(f"{self.name} is not a leaf, so its shape and dtype cannot change")

    def dim(self) -> int:
        """The number of axes."""
        return self._data.ndim

    ndimension = dim

    def element_size(self) -> int:
        """The bytes that one element takes."""
        return self._data.element_size()

    def is_contiguous(self) -> bool:
        """Whether its elements are in row-major order, as those of all but some views are."""
        return is_row_major(self._data)

    def is_selected_rows(self) -> bool:
        """Whether this is a sparse gradient, which holds only some rows."""
        return self._data.is_sparse

    def is_dense(self) -> bool:
        """Whether it holds every element, as all but a sparse gradient do."""
        return not self.is_selected_rows()

    def get_selected_rows(self) -> SelectedRows:
        """A sparse gradient's rows, and where they belong."""
        if not self.is_selected_rows():
            raise TypeError(f"{self.name} is dense, so it has no selected rows")
        data = self._contents()
        return SelectedRows(data, wrap(sparse_values(data)))

    def rows(self) -> list[int]:
        """The rows that a sparse gradient holds."""
        return self.get_selected_rows().rows()

    @intercepted("get_tensor()")
    def get_tensor(self) -> DenseTensor:
        """A handle on the memory, through which its scale is reached."""
        if self.is_selected_rows():
            return self.get_selected_rows().get_tensor()
        return DenseTensor(self)

    def value(self) -> Self:
        """The tensor itself. Paddle code writes `value().get_tensor()`."""
        return self

    @intercepted("data_ptr()")
    def data_ptr(self) -> int:
        """The address of the first element."""
        return settled(self._data).data_ptr()

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a 0-D tensor has no length")
        return self._data.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or self.ndim == 0 else str(self)

    __hash__ = object.__hash__

    # Gradients

    @property
    @intercepted("grad")
    def grad(self) -> Tensor | None:
        """The accumulated gradient of a leaf, or of a tensor that called `retain_grads`."""
        grad = self._gradient()
        if grad is None:
            return None
        handle = self._held_gradient()
        if handle is None:
            handle = wrap(grad)
            self._grad_handle = weakref.ref(handle)
        return handle

    @grad.setter
    @intercepted("set_grad")
    def grad(self, grad: Tensor | None) -> None:
        if grad is None:
            self.clear_gradient(set_to_zero=False)
            return
        self._check_gradient(grad)
        self._times_cleared += 1
        self._store_gradient(wrap(row_major_copy(grad._data.detach()).to(self._data.device)))

    def _check_gradient(self, grad: Tensor) -> None:
        allowed = (self._data.dtype, dtypes.wide_type(self._data.dtype))
        if not isinstance(grad, Tensor) or grad.shape != self.shape:
            raise ValueError(f"the gradient of {self.name} must be a Tensor of shape {self.shape}")
        if grad._data.dtype not in allowed:
            raise TypeError(f"{self.name} is {self.dtype}, so its gradient cannot be {grad.dtype}")

    def backward(
        self,
        grad_tensor: Tensor | None = None,
        retain_graph: bool = False,
        *,
        dump_backward_graph_path: str | None = None,
    ) -> None:
        """Adds this tensor's gradient to each leaf's `grad`. The seed defaults to ones."""
        skip_graph_dump(dump_backward_graph_path)
        run_backward([self], [grad_tensor], retain_graph)

    def gradient(self) -> npt.NDArray[Any] | None:
        """`grad` as a NumPy array."""
        return None if self.grad is None else self.grad.numpy()

    @intercepted("register_hook()")
    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> TensorHookRemoveHelper:
        """Calls `hook(grad)` during backward. A tensor that it returns replaces the gradient."""
        if self.stop_gradient:
            raise RuntimeError("cannot register a hook on a tensor with stop_gradient=True")

        def call_hook(grad: torch.Tensor | None) -> torch.Tensor | None:
            if grad is None:
                return None
            # The hook may edit its argument, and the engine shares one gradient among tensors.
            own = wrap(row_major_copy(grad))
            result = hook(own)
            result = own if result is None else result
            if not isinstance(result, Tensor) or result.shape != grad.shape:
                raise TypeError(f"a hook must return None or a Tensor of shape {list(grad.shape)}")
            return result._data.to(grad.dtype)

        note_watched(self._data)
        return TensorHookRemoveHelper(self._data.register_hook(call_hook))

    def _seed(self, given: Tensor | None) -> torch.Tensor:
        """The gradient that a backward pass from this tensor starts with."""
        data = self._data
        if given is None:
            return torch.ones_like(data)
        if not isinstance(given, Tensor):
            raise TypeError(f"a starting gradient must be a Tensor, got {type(given).__name__}")
        if given.shape == self.shape:
            return given._data
        if given.size == self.size == 1:
            return given._data.reshape(data.shape)
        raise ValueError(
            f"the starting gradient has shape {list(given.shape)}, "
            f"but its tensor has shape {list(self.shape)}"
        )

    @intercepted("become")
    def _become(self, other: Tensor) -> None:
        """Takes `other`'s place in the graph. A trainable leaf stays one."""
        if self._data.is_leaf and self._data.requires_grad:
            if not other.stop_gradient and other is not self:
                raise ValueError(f"{self.name} is a leaf that needs a gradient: use no_grad()")
            self._replace_data(other._data)
        else:
            self._data = other._data

    # Copies

    @intercepted("copying a tensor")
    def __getstate__(self) -> dict[str, Any]:
        transient = ("_grad_handle", "_grad_is_zero", "_stopped")
        state = {key: value for key, value in vars(self).items() if key not in transient}
        if (scale := attached_scale(self._data)) is not None:
            state["_storage_scale"] = scale
        data = settled(self._data)
        return state | {"_data": data.detach().requires_grad_(data.requires_grad)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_storage_scale" in state:
            attach_scale(self._data, vars(self).pop("_storage_scale"))
        require_grad(self._data, self._data.requires_grad)
        if self._master_grad:
            self._data.grad_dtype = dtypes.wide_type(self._data.dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = twin = object.__new__(type(self))
        state = self.__getstate__()
        data = row_major_copy(state.pop("_data").detach()).requires_grad_(not self.stop_gradient)
        name = self.name + names.generate("_deepcopy")
        twin.__setstate__(copy.deepcopy(state, memo) | {"_data": data, "_name": name})
        return twin


def wrap(data: torch.Tensor) -> Tensor:
    """A Tensor on `data`, sharing its memory and its place in the autograd graph."""
    tensor = object.__new__(Tensor)
    tensor._data = data
    return tensor
