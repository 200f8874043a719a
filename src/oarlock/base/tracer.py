"""`framework._dygraph_tracer()`, through which libraries ask about gradients and `auto_cast`."""

from __future__ import annotations

import enum

from oarlock.amp.casting import amp_state
from oarlock.autograd import is_grad_enabled, set_grad_enabled
from oarlock.core.places import Place, torch_device


class AmpLevel(enum.Enum):
    O0, O1, O2, O3, OD = range(5)


class Tracer:
    """A view of this thread's settings. Only `_has_grad` can be set."""

    __slots__ = ()

    @property
    def _has_grad(self) -> bool:
        return is_grad_enabled()

    @_has_grad.setter
    def _has_grad(self, value: bool) -> None:
        set_grad_enabled(bool(value))

    @property
    def _amp_level(self) -> AmpLevel:
        return AmpLevel[(amp_state() or {}).get("level", "O0")]

    @property
    def _amp_dtype(self) -> str:
        return (amp_state() or {}).get("dtype", "float32")

    @property
    def _use_promote(self) -> bool:
        return (amp_state() or {}).get("use_promote", False)

    @property
    def _expected_place(self) -> Place:
        return Place(torch_device())

    def _get_amp_op_list(self) -> tuple[set[str], set[str]]:
        """The custom white and black lists, which give this setting again in `auto_cast`."""
        white, black = ((amp_state() or {}).get(f"custom_{x}_list") for x in ("white", "black"))
        return set(white or ()), set(black or ())


def _dygraph_tracer() -> Tracer:
    return Tracer()
