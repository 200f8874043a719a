"""What a model's parameters become when their gradients, or their values too, are sharded.

Each stays the same object, with its whole shape, and takes on one of these classes as well.
"""

from __future__ import annotations

import copy
import functools
import operator
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from oarlock.core.access import piece_of, unwrap
from oarlock.core.dispatch import active_mode
from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.errors import user_line
from oarlock.core.gradient_hooks import GradientStamp
from oarlock.core.interception import intercepted
from oarlock.core.loans import note_loan
from oarlock.core.parameter import Parameter
from oarlock.core.spread import Spread
from oarlock.core.tensor import Tensor, wrap
from oarlock.ops.conversion import checked_value

if TYPE_CHECKING:
    from oarlock.distributed.sharding.pieces import Piece

CAPTURE_LESS = "give to_static the model or its blocks, and not the whole step"
_OWN_STATE = ("_piece", "_gradient_spreads")


class Scattered(Parameter):
    """Its `grad` holds only this rank's rows, which may be none."""

    _piece: Piece
    _plain_class: type[Parameter]

    def _holder(self) -> Parameter:
        active_mode().frozen("using a sharded gradient", CAPTURE_LESS)
        self._reducer.settle()
        return self._piece.part

    @property
    def grad(self) -> Tensor | None:
        return self._holder().grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        self._holder().grad = grad
        self._times_cleared += 1

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        self._holder().clear_gradient(set_to_zero)
        self._piece.leaf.grad = None
        self._times_cleared += 1

    clear_grad = clear_gradient

    def _gradient(self) -> torch.Tensor | None:
        return self._holder()._gradient()

    def _store_gradient(self, gradient: Tensor) -> None:
        self._holder()._store_gradient(gradient)

    def _gradient_stamp(self) -> GradientStamp:
        return self._holder()._gradient_stamp()

    @intercepted("widen_gradients")
    def _widen_gradients(self) -> None:
        if not self._master_grad and self._piece.leaf.dtype in HALF_TYPES:
            self._master_grad, self._piece.leaf.grad_dtype = True, torch.float32

    def _replace_data(self, data: torch.Tensor) -> None:
        if data.shape != self._piece.leaf.shape or data.is_meta:
            raise ValueError(f"{self.name} is sharded, so it must keep its shape and its values")
        super()._replace_data(data)
        self._piece.follow_leaf()

    def _unsharded(self) -> Parameter:
        """A copy has no other ranks."""
        twin = object.__new__(self._plain_class)
        vars(twin).update({k: x for k, x in self.__getstate__().items() if k not in _OWN_STATE})
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copy.copy, (self._unsharded(),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        memo[id(self)] = copy.deepcopy(self._unsharded(), memo)
        return memo[id(self)]


def _of_outline(name: str) -> Any:
    return property(
        operator.attrgetter(f"_piece.outline.{name}"),
        lambda self, value: setattr(self._piece.outline, name, value),
    )


class Freed(Scattered):
    """Its values are gathered when an op of the model reads them, and are not here otherwise."""

    shape, ndim, dtype, place = map(_of_outline, ("shape", "ndim", "dtype", "place"))
    stop_gradient, is_leaf = map(_of_outline, ("stop_gradient", "is_leaf"))
    dim, ndimension, numel = map(_of_outline, ("dim", "ndimension", "numel"))
    element_size, is_selected_rows = map(_of_outline, ("element_size", "is_selected_rows"))
    register_hook, __len__ = map(_of_outline, ("register_hook", "__len__"))

    @property
    def _data(self) -> torch.Tensor:  # type: ignore[override]
        if not self._reducer.can_gather:
            active_mode().frozen(
                "gathering a sharded model's weights",
                "call its get_all_parameters() on every rank before an export, and for training "
                "give to_static the model's blocks",
            )
            self._refuse()
        return self._piece.borrow(self._piece).tracked()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            f"{self.name} is sharded at level 'p_g_os', so its values are here only while the "
            f"model runs, and not at {user_line()}. Call the model's get_all_parameters() on every "
            "rank first, or move this use into forward, or save with distributed.save_state_dict"
        )

    _unsharded = _refuse

    def _replace_data(self, data: torch.Tensor) -> None:
        leaf = self._piece.leaf
        if (data.shape, data.dtype, data.device) != (leaf.shape, leaf.dtype, leaf.device):
            raise ValueError(f"{self.name} is sharded, so it must keep its shape, dtype and place")
        self._piece.replace_values(data)

    def _become(self, other: Tensor) -> None:
        if not (self.stop_gradient or other.stop_gradient or other is self):
            raise ValueError(f"{self.name} is a leaf that needs a gradient: use no_grad()")
        self._replace_data(unwrap(other))

    def _held(self) -> tuple[Tensor, tuple[Spread, ...]]:
        self._piece.take_views_writes()
        return self._piece.part, (self._gradient_spreads[0], *self._spreads)

    def set_value(self, value: Any) -> None:
        """Takes whole values, and keeps this rank's rows of them."""
        piece = self._piece
        value = checked_value(piece.outline, value)
        piece.part.set_value(wrap(piece.own(unwrap(value))))
        piece.overwrite(unwrap(value))

    def astype(self, dtype: Any) -> Tensor:
        """`auto_cast` calls it. Backward casts the weight again, rather than keep this copy."""
        cast = super().astype(dtype)
        if cast is not self and not active_mode().is_recording:
            note_loan(unwrap(cast), self._piece, is_cast=True)
        return cast

    def __repr__(self) -> str:
        rows = self._piece.rows
        return (
            f"Parameter {self.name} of shape {list(self.shape)} and {self.dtype}, sharded: this "
            f"rank has rows {rows.start} to {rows.stop}"
        )


@functools.cache
def _joined(role: type[Scattered], plain: type[Parameter]) -> type[Scattered]:
    return type(plain.__name__, (role, plain), {"_plain_class": plain})


def take_role(parameter: Parameter) -> None:
    """Gives the parameter the class that the state of its piece calls for."""
    plain: Any = getattr(parameter, "_plain_class", type(parameter))
    parameter.__class__ = _joined(Freed if piece_of(parameter).is_freed else Scattered, plain)
