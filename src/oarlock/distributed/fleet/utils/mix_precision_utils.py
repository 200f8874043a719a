"""Paddle's wrappers for float32 gradients behind half weights.

Paddle keeps those in `main_grad`. Here `grad` itself is wide, which every optimizer and scaler
takes. So the wrappers have nothing more to do.
"""

from __future__ import annotations

from typing import Any

from oarlock.amp.casting import half_type
from oarlock.core.access import widen_gradients
from oarlock.core.dtypes import DTypeLike
from oarlock.distributed.fleet.optimizers import WrappedOptimizer
from oarlock.nn import Layer


class MixPrecisionLayer:
    """Makes the gradients of the layer's half weights float32, as `master_grad=True` does."""

    def __new__(cls, layers: Layer, dtype: DTypeLike = "float16") -> Any:
        half_type(dtype)
        for parameter in layers.parameters():
            widen_gradients(parameter)
        return layers


class MixPrecisionOptimizer(WrappedOptimizer):
    """The optimizer, in a wrapper that adds nothing."""


class MixPrecisionScaler:
    """The scaler itself."""

    def __new__(cls, scaler: Any) -> Any:
        return scaler
