"""`paddle.base.dygraph`: the older names for eager mode."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.autograd import grad, no_grad
from oarlock.core.dispatch import active_mode, set_process_mode
from oarlock.core.mode import EAGER
from oarlock.core.places import PlaceLike, get_device, set_device
from oarlock.jit.capture import Capture
from oarlock.static.building import disable_static as enable_dygraph
from oarlock.static.building import enable_static as disable_dygraph
from oarlock.static.building import in_dynamic_mode as enabled

__all__ = ["disable_dygraph", "enable_dygraph", "enabled", "grad", "guard", "no_grad"]


@contextmanager
def guard(place: PlaceLike | None = None) -> Iterator[None]:
    """Eager mode, on `place` if it is given, inside the block."""
    outer_device = get_device()
    set_device(place or outer_device)
    outer_mode = set_process_mode(EAGER)
    try:
        yield
    finally:
        set_process_mode(outer_mode)
        set_device(outer_device)


def in_to_static_mode() -> bool:
    """Whether `jit.to_static` is recording."""
    return isinstance(active_mode(), Capture)
