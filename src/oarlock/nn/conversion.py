"""Moves layers' parameters and buffers to another device or dtype, in place."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from oarlock import ops
from oarlock.core.access import become, master_of
from oarlock.core.dispatch import active_mode
from oarlock.core.dtypes import DTypeLike, as_dtype
from oarlock.core.places import Place, is_place_name
from oarlock.core.tensor import Tensor
from oarlock.nn.masters import finest

if TYPE_CHECKING:
    from oarlock.nn.layer import Layer


def is_dtype(arg: Any) -> bool:
    if isinstance(arg, str) and is_place_name(arg):
        return False
    try:
        as_dtype(arg)
    except TypeError:
        return False
    return True


def convert(layers: list[Layer], place: Place | None, dtype: DTypeLike | None) -> None:
    wanted = None if dtype is None else as_dtype(dtype)
    if wanted is not None and not (wanted.is_floating_point or wanted.torch_type.is_complex):
        raise TypeError(
            f"a layer can only be converted to a floating or complex type, got {wanted}"
        )
    for layer in layers:
        members = *layer._parameters.values(), *layer._buffers.values()
        for tensor in {id(each): each for each in members if each is not None}.values():
            convert_tensor(tensor, place, wanted if tensor.is_floating_point() else None)
        if wanted is not None:
            layer._dtype = wanted.label


def convert_tensor(tensor: Tensor, place: Place | None, dtype: DTypeLike | None) -> None:
    mode = active_mode()
    with mode.setup(tensor):
        source = tensor.detach() if tensor.is_leaf else tensor
        is_converted = tensor.is_leaf and dtype not in (None, tensor.dtype)
        moved = ops.to(finest(source, master_of(tensor)) if is_converted else source, place, dtype)
        if not tensor.is_leaf:
            become(tensor, moved)
        elif moved is not source:
            mode.convert(tensor, moved)
