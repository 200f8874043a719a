"""The Tensor: a handle on a PyTorch tensor, with Paddle's semantics.

This file holds identity, conversion to Python and gradient state. Methods that compute are ops,
and arrive through `OpMethods`.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import torch
from torch.utils.hooks import RemovableHandle

from oarlock.core import dtypes, heap, names
from oarlock.core.arrays import from_data, to_array
from oarlock.core.errors import warn
from oarlock.core.methods import OpMethods
from oarlock.core.places import Place, PlaceLike, torch_device
from oarlock.core.sizes import ElementCount, Size


class Tensor(OpMethods):
    """An n-dimensional array that records how it was computed. Make one with `to_tensor`."""

    # Each op's result is a new Tensor, so the only field that is always set is `_data`.
    _data: torch.Tensor
    _name: str | None = None
    # A cleared gradient is dropped and made again on demand, which saves two passes over it.
    _grad_is_zero = False
    _grad_handle: weakref.ref[Tensor] | None = None
    _times_cleared = 0
    _master_grad = False

    persistable = False

    # Makes `array + tensor` call our reflected operator instead of looping over the array.
    __array_priority__ = 100

    def __init__(self, value: Any = (), place: PlaceLike | None = None) -> None:
        if isinstance(value, Tensor):
            self._data = value._data.detach().to(torch_device(place or value.place), copy=True)
        else:
            dtype = None if isinstance(value, np.ndarray) else torch.float32
            self._data = from_data(value, dtype).to(torch_device(place))

    # What it is

    @property
    def shape(self) -> Size:
        return Size(self._data.shape)

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def size(self) -> ElementCount:
        return ElementCount(self.shape)

    @property
    def dtype(self) -> dtypes.dtype:
        return dtypes.FROM_TORCH[self._data.dtype]

    @property
    def place(self) -> Place:
        return Place(self._data.device)

    @property
    def strides(self) -> list[int]:
        return list(self._data.stride())

    @property
    def name(self) -> str:
        if self._name is None:
            self._name = names.generate("generated_tensor")
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    def dim(self) -> int:
        return self._data.ndim

    ndimension = dim

    def element_size(self) -> int:
        return self._data.element_size()

    def is_contiguous(self) -> bool:
        return self._data.is_contiguous()

    def data_ptr(self) -> int:
        return self._data.data_ptr()

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a 0-D tensor has no length")
        return self._data.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __hash__(self) -> int:
        return id(self)

    # Its values, in Python

    def numpy(self) -> npt.NDArray[Any]:
        """A copy as a NumPy array. bfloat16 comes as its bits, in uint16."""
        return to_array(self._data)

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return self._data.tolist()

    def item(self, *args: int) -> Any:
        """The only element, or the one at a flat or full index, as a Python number."""
        if args:
            return (self._data.reshape(-1) if len(args) == 1 else self._data)[args].item()
        if self._data.numel() != 1:
            raise ValueError(f"a tensor of shape {list(self.shape)} is not a single number")
        return self._data.item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray[Any]:
        if dtype is None or np.dtype(dtype) == np.uint16:
            return np.asarray(self.numpy(), dtype)
        return to_array(self._data.to(dtypes.wide_type(self._data.dtype))).astype(dtype, copy=False)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self._data.is_floating_point() or self._data.numel() != 1:
            raise TypeError(f"a {self.dtype} tensor of shape {list(self.shape)} is not an index")
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or self.ndim == 0 else str(self)

    # Gradients

    @property
    def stop_gradient(self) -> bool:
        """Whether backward stops here. Integer tensors always stop it."""
        return not self._data.requires_grad

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        data = self._data
        if not data.is_leaf:
            if stop:
                self._data = data.detach()
        elif data.is_floating_point() or data.is_complex():
            data.requires_grad_(not stop)

    @property
    def is_leaf(self) -> bool:
        return self._data.is_leaf

    @property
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
    def grad(self, grad: Tensor | None) -> None:
        if grad is None:
            self.clear_gradient(set_to_zero=False)
            return
        allowed = (self._data.dtype, dtypes.wide_type(self._data.dtype))
        if not isinstance(grad, Tensor) or grad.shape != self.shape:
            raise ValueError(f"the gradient of {self.name} must be a Tensor of shape {self.shape}")
        if grad._data.dtype not in allowed:
            raise TypeError(f"{self.name} is {self.dtype}, so its gradient cannot be {grad.dtype}")
        self._store_gradient(grad._data.detach())

    def backward(self, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
        """Adds this tensor's gradient to each leaf's `grad`. The seed defaults to ones."""
        if self.stop_gradient:
            warn("backward() did nothing: the tensor has stop_gradient=True")
            return
        heap.keep_freed_memory()
        seed = torch.ones_like(self._data) if grad_tensor is None else grad_tensor._data
        if seed.shape != self._data.shape:
            raise ValueError(f"grad_tensor has shape {list(seed.shape)}, not {list(self.shape)}")
        torch.autograd.backward(self._data, seed, retain_graph)

    def gradient(self) -> npt.NDArray[Any] | None:
        """`grad` as a NumPy array."""
        return None if self.grad is None else self.grad.numpy()

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Sets the gradient, if there is one, to zero or else to None."""
        data = self._data
        grad = data.grad if data.is_leaf or data.retains_grad else None
        self._times_cleared += 1
        self._grad_is_zero = set_to_zero and (grad is not None or self._grad_is_zero)
        if grad is None:
            return
        if set_to_zero and self._held_gradient() is not None:
            grad.detach().zero_()
            return
        data.grad = None
        if grad.dtype is not data.dtype and not self._master_grad:
            data.grad_dtype = data.dtype

    clear_grad = clear_gradient

    def retain_grads(self) -> None:
        """Makes backward fill `grad`, although this tensor is not a leaf."""
        if not self.stop_gradient:
            self._data.retain_grad()

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> TensorHookRemoveHelper:
        """Calls `hook(grad)` during backward. A tensor that it returns replaces the gradient."""
        if self.stop_gradient:
            raise RuntimeError("cannot register a hook on a tensor with stop_gradient=True")

        def call_hook(grad: torch.Tensor | None) -> torch.Tensor | None:
            replacement = None if grad is None else hook(wrap(grad))
            return None if replacement is None else replacement._data

        return TensorHookRemoveHelper(self._data.register_hook(call_hook))

    def _gradient(self) -> torch.Tensor | None:
        data = self._data
        if not (data.is_leaf or data.retains_grad):
            return None
        if data.grad is None and self._grad_is_zero:
            data.grad = torch.zeros_like(data, dtype=data.grad_dtype if data.is_leaf else None)
        return data.grad

    def _held_gradient(self) -> Tensor | None:
        """The Tensor that `grad` last gave out, if the user still has it and it is current."""
        handle = None if self._grad_handle is None else self._grad_handle()
        return handle if handle is not None and handle._data is self._data.grad else None

    def _store_gradient(self, grad: torch.Tensor) -> None:
        """Replaces the gradient. A half leaf may take a float32 one, until it is cleared."""
        data = self._data
        if data.is_leaf:
            if self._master_grad:
                grad = grad.to(dtypes.wide_type(data.dtype))
            data.grad = None
            data.grad_dtype = grad.dtype
        else:
            data.retain_grad()
        data.grad = grad

    # Changing what the handle refers to

    def _become(self, other: Tensor) -> None:
        """Takes `other`'s place in the graph. A trainable leaf stays one."""
        if self._data.is_leaf and self._data.requires_grad:
            if not other.stop_gradient and other is not self:
                raise ValueError(f"{self.name} is a leaf that needs a gradient: use no_grad()")
            self._replace_data(other._data)
        else:
            self._data = other._data

    def _replace_data(self, data: torch.Tensor) -> None:
        """Gives a leaf new memory, of any dtype or device. Its hooks and gradient follow."""
        leaf, grad = self._data, self._data.grad
        leaf.grad = None
        if leaf.is_meta == data.is_meta:
            leaf.data = data.detach()
        else:
            self._data = leaf = data.detach().requires_grad_(leaf.requires_grad)
        if leaf.is_floating_point():
            leaf.grad_dtype = dtypes.wide_type(leaf.dtype) if self._master_grad else leaf.dtype
        if grad is not None and grad.shape == leaf.shape:
            leaf.grad = grad.to(leaf.device, leaf.grad_dtype)

    # Copies

    def __getstate__(self) -> dict[str, Any]:
        transient = ("_grad_handle", "_grad_is_zero")
        state = {key: value for key, value in vars(self).items() if key not in transient}
        return state | {"_data": self._data.detach().requires_grad_(self._data.requires_grad)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._master_grad:
            self._data.grad_dtype = dtypes.wide_type(self._data.dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = twin = object.__new__(type(self))
        state = self.__getstate__()
        data = state.pop("_data").detach().clone().requires_grad_(not self.stop_gradient)
        name = self.name + names.generate("_deepcopy")
        twin.__setstate__(copy.deepcopy(state, memo) | {"_data": data, "_name": name})
        return twin


class TensorHookRemoveHelper:
    """What `register_hook` returns."""

    def __init__(self, handle: RemovableHandle) -> None:
        self._handle: RemovableHandle | None = handle

    def remove(self) -> bool:
        """Removes the hook, and says whether it was still there."""
        handle, self._handle = self._handle, None
        if handle is not None:
            handle.remove()
        return handle is not None


def wrap(data: torch.Tensor) -> Tensor:
    """A Tensor on `data`, sharing its memory and its place in the autograd graph."""
    tensor = object.__new__(Tensor)
    tensor._data = data
    return tensor
