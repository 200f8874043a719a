"""Weight decay that enters through the gradient. Give one to an optimizer or a `ParamAttr`."""

from __future__ import annotations

from oarlock.core.errors import checked_number

__all__ = ["L1Decay", "L2Decay"]


class WeightDecayRegularizer:
    """The base of `L1Decay` and `L2Decay`. An optimizer accepts no other subclass."""

    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = checked_number("coeff", coeff)

    def _l1_and_l2(self) -> tuple[float, float]:
        raise NotImplementedError(f"{type(self).__name__} is not L1Decay or L2Decay")

    def __str__(self) -> str:
        return f"{type(self).__name__}, coeff={self._coeff:f}"


class L1Decay(WeightDecayRegularizer):
    """Adds `coeff * sign(weight)` to the gradient."""

    def _l1_and_l2(self) -> tuple[float, float]:
        return self._coeff, 0.0


class L2Decay(WeightDecayRegularizer):
    """Adds `coeff * weight` to the gradient."""

    def _l1_and_l2(self) -> tuple[float, float]:
        return 0.0, self._coeff
