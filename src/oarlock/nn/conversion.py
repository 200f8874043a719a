"""Moves layers' parameters and buffers to another device or dtype, in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from oarlock import ops
from oarlock.core.access import become, master_of
from oarlock.core.dispatch import active_mode
from oarlock.core.dtypes import DTypeLike, as_dtype
from oarlock.core.places import Place, PlaceLike, is_place_name, torch_device
from oarlock.core.tensor import Tensor
from oarlock.nn.masters import finest

if TYPE_CHECKING:
    from oarlock.nn.layer import Layer


class ConversionMethods:
    """A base of `Layer`, and of nothing else."""

    sublayers: Callable[..., list[Layer]]

    def to(
        self,
        device: Any = None,
        dtype: DTypeLike | None = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Self:
        """Moves parameters and buffers to `device`, and converts the floating ones to `dtype`.

        Each stays the same object, so an optimizer that holds it still works. Copies always block.
        """
        if isinstance(device, Tensor):
            device, dtype = device.place, dtype or device.dtype
        elif device is not None and dtype is None and _is_dtype(device):
            device, dtype = None, device
        place = None if device is None else Place(torch_device(device))
        _convert(self.sublayers(include_self=True), place, dtype)
        return self

    def astype(self, dtype: DTypeLike | None = None) -> Self:
        """Converts the floating parameters and buffers to `dtype`."""
        return self.to(dtype=dtype)

    def float(self, excluded_layers: type | Sequence[type] | None = None) -> Self:
        """Converts to float32, except in layers of the excluded classes."""
        return self._astype_except("float32", excluded_layers)

    def float16(self, excluded_layers: type | Sequence[type] | None = None) -> Self:
        """Converts to float16, except in layers of the excluded classes."""
        return self._astype_except("float16", excluded_layers)

    def bfloat16(self, excluded_layers: type | Sequence[type] | None = None) -> Self:
        """Converts to bfloat16, except in layers of the excluded classes."""
        return self._astype_except("bfloat16", excluded_layers)

    def half(self) -> Self:
        """Converts the floating parameters and buffers to float16."""
        return self.astype("float16")

    def double(self) -> Self:
        """Converts the floating parameters and buffers to float64."""
        return self.astype("float64")

    def cpu(self) -> Self:
        """Moves the parameters and buffers to the CPU."""
        return self.to("cpu")

    def cuda(self, device: int | PlaceLike | None = None) -> Self:
        """Moves the parameters and buffers to a GPU, by default the current one."""
        return self.to(f"gpu:{device}" if isinstance(device, int) else device or "gpu")

    def _transform(self, t: Tensor, device: Any, dtype: DTypeLike | None, blocking: Any) -> Tensor:
        """Moves and converts one tensor in place. Model libraries call this."""
        place = None if device is None else Place(torch_device(device))
        _convert_tensor(t, place, None if dtype is None else as_dtype(dtype))
        return t

    def _astype_except(self, dtype: str, excluded: type | Sequence[type] | None) -> Self:
        classes = (excluded,) if isinstance(excluded, type) else tuple(excluded or ())
        layers = [each for each in self.sublayers(True) if not isinstance(each, classes)]
        _convert(layers, None, dtype)
        return self


def _is_dtype(arg: Any) -> bool:
    if isinstance(arg, str) and is_place_name(arg):
        return False
    try:
        as_dtype(arg)
    except TypeError:
        return False
    return True


def _convert(layers: list[Layer], place: Place | None, dtype: DTypeLike | None) -> None:
    wanted = None if dtype is None else as_dtype(dtype)
    if wanted is not None and not (wanted.is_floating_point or wanted.torch_type.is_complex):
        raise TypeError(
            f"a layer can only be converted to a floating or complex type, got {wanted}"
        )
    for layer in layers:
        members = *layer._parameters.values(), *layer._buffers.values()
        for tensor in {id(each): each for each in members if each is not None}.values():
            _convert_tensor(tensor, place, wanted if tensor.is_floating_point() else None)
        if wanted is not None:
            layer._dtype = wanted.label


def _convert_tensor(tensor: Tensor, place: Place | None, dtype: DTypeLike | None) -> None:
    mode = active_mode()
    with mode.setup(tensor):
        source = tensor.detach() if tensor.is_leaf else tensor
        is_converted = tensor.is_leaf and dtype not in (None, tensor.dtype)
        moved = ops.to(finest(source, master_of(tensor)) if is_converted else source, place, dtype)
        if not tensor.is_leaf:
            become(tensor, moved)
        elif moved is not source:
            mode.convert(tensor, moved)
