"""What the framework's other packages may know and do about a tensor, beyond Paddle's methods.

These are functions so that a `Tensor` has no public name that Paddle's lacks.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from oarlock.core.gradient_hooks import GUARD

if TYPE_CHECKING:
    from oarlock.core.gradient_hooks import GradientStamp
    from oarlock.core.parameter import Parameter
    from oarlock.core.tensor import Tensor

# Data

# The PyTorch tensor. A recorded value's is on `meta`, and so tells only its type.
unwrap: Callable[[Any], torch.Tensor] = operator.attrgetter("_data")


def read_contents(x: Tensor) -> torch.Tensor:
    """`unwrap`, for reading the numbers. A recorded value finds them if it can, or raises."""
    return x._contents()


def set_data(x: Tensor, data: torch.Tensor) -> None:
    """Points the handle at other data, and does no more."""
    x._data = data


def replace_data(leaf: Tensor, data: torch.Tensor) -> None:
    """Gives a leaf new memory, of any dtype or device. Its hooks and gradient follow."""
    leaf._replace_data(data)


def become(x: Tensor, other: Tensor) -> None:
    """`x` takes `other`'s place in the graph, as an in-place reshape needs."""
    x._become(other)


def given_name(x: Tensor) -> str | None:
    """Its name, without generating one."""
    return x._name


def set_given_name(x: Tensor, name: str | None) -> None:
    x._name = name


def set_options(parameter: Parameter, **options: Any) -> None:
    """Those of a `ParamAttr`."""
    parameter._set_options(**options)


# Master weights


def master_of(weight: Tensor) -> Any:
    """What stands behind a half weight: its float32 value, an int8 residual, or None."""
    return weight._master


def set_master(weight: Tensor, master: Tensor | None) -> None:
    weight._master = master


def wants_master(weight: Tensor) -> bool:
    """Whether `decorate` wants one made when the weight is first trained."""
    return weight._wants_master


def set_wants_master(weight: Tensor, wants: bool) -> None:
    weight._wants_master = wants


# Gradients


def cut_for_good(x: Tensor) -> None:
    """Sets `stop_gradient`, and forgets the history that clearing it would bring back."""
    x.stop_gradient, x._stopped = True, None


def seed_for(root: Tensor, given: Tensor | None) -> torch.Tensor:
    """The gradient that a backward pass from `root` starts with."""
    return root._seed(given)


def check_gradient(leaf: Tensor, gradient: Tensor) -> None:
    """Raises unless it could be the leaf's."""
    leaf._check_gradient(gradient)


def store_gradient(leaf: Tensor, gradient: Tensor) -> None:
    leaf._store_gradient(gradient)


def held_gradient(leaf: Tensor) -> Tensor | None:
    """The Tensor that `grad` last gave out, if the user still has it and it is current."""
    return leaf._held_gradient()


def has_zero_gradient(leaf: Tensor) -> bool:
    """Whether it was cleared to zeros, which are not made until something reads them."""
    return leaf._grad_is_zero


def set_zero_gradient(leaf: Tensor, is_zero: bool) -> None:
    leaf._grad_is_zero = is_zero


def has_wide_gradient(leaf: Tensor) -> bool:
    """Whether a half leaf accumulates its gradient in float32."""
    return leaf._master_grad


def set_wide_gradient(value: Tensor, is_wide: bool) -> None:
    """For a recorded value. An eager leaf needs `widen_gradients`."""
    value._master_grad = is_wide


def widen_gradients(leaf: Tensor) -> None:
    leaf._widen_gradients()


def times_cleared(leaf: Tensor) -> int:
    return leaf._times_cleared


def gradient_stamp(leaf: Tensor) -> GradientStamp:
    """It changes whenever the gradient is cleared or added to."""
    return leaf._gradient_stamp()


def note_arrival(leaf: Tensor) -> None:
    """Counts a gradient that did not come through autograd."""
    leaf._note_arrival()


def note_transient_gradients(
    tensors: Sequence[Tensor], changes: Iterable[tuple[int, bool, bool, bool]]
) -> None:
    """For leaves that had no gradient tensor, and have none: each one's position, whether it was
    cleared, whether a gradient arrived, and whether it is now zero."""
    for at, was_cleared, has_arrived, is_zero in changes:
        leaf = tensors[at]
        leaf._times_cleared += was_cleared
        leaf._grad_is_zero = is_zero
        if has_arrived:
            vars(leaf._data)[GUARD].arrivals += 1


# Several processes


def reducer_of(parameter: Parameter) -> Any:
    """What averages its gradient over the replicas, if anything does."""
    return parameter._reducer


def set_reducer(parameter: Parameter, reducer: Any) -> None:
    parameter._reducer = reducer


def piece_of(x: Tensor) -> Any:
    """What this process has of a parameter whose gradient is sharded, or else None."""
    return getattr(x, "_piece", None)


def set_piece(parameter: Parameter, piece: Any, gradient_spreads: tuple[Any, ...]) -> None:
    parameter._piece, parameter._gradient_spreads = piece, gradient_spreads


def outline_of(x: Tensor) -> Tensor:
    """A tensor that tells `x`'s type and shape, without gathering a sharded weight."""
    return x if (piece := piece_of(x)) is None else piece.outline


def set_own_part(parameter: Parameter, part: tuple[Any, Parameter] | None) -> None:
    """Tells it which rows a sharded optimizer keeps here, and the stand-in with their master."""
    parameter._own_part = part
