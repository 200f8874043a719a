"""The user's choice of formats for an optimizer's state, and what it means for each parameter."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass

from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.kernels.master_formats import MASTER_FORMATS
from oarlock.kernels.moment_formats import MOMENT_FORMATS, Blocks
from oarlock.optimizer.masters import HALVES

# Biases and norms are smaller than this. They hold little, and each of their elements matters.
_FEWEST_CODED_ELEMENTS = 4096
_XPU_VARIABLE = "xpu_adamw_moment_dtype"
_XPU_SPELLINGS = {"fp32": "float32", "fp16": "float16"}


@dataclass(frozen=True)
class Storage:
    """None leaves a choice to Paddle's own switches, whose default is float32."""

    moment_dtype: str | None = None
    master_weights: str | None = None
    use_lowprecision_moment: bool = False
    reads_environment: bool = False

    def moments_for(self, parameter: Tensor | None, is_lazy: bool) -> str:
        """The format of a parameter's moments, or of most parameters'."""
        chosen = self.moment_dtype or self._by_switches(parameter)
        if chosen == "float16" and is_lazy:
            raise ValueError(
                "float16 moments share one scale, which a step of a few rows cannot renew: "
                "with lazy_mode, use moment_dtype 'bfloat16', 'int8' or 'int4'"
            )
        is_small = parameter is not None and math.prod(parameter.shape) < _FEWEST_CODED_ELEMENTS
        return "float32" if is_small and isinstance(MOMENT_FORMATS[chosen], Blocks) else chosen

    def _by_switches(self, parameter: Tensor | None) -> str:
        spelling = os.environ.get(_XPU_VARIABLE) if self.reads_environment else None
        if spelling and spelling not in _XPU_SPELLINGS:
            raise ValueError(f"{_XPU_VARIABLE} must be fp32 or fp16, but is set to {spelling!r}")
        if self.use_lowprecision_moment and parameter is not None and parameter.dtype in HALVES:
            return parameter.dtype.name.lower()
        return _XPU_SPELLINGS[spelling or "fp32"]

    def needs_seed(self, moments: str) -> bool:
        masters = MASTER_FORMATS[self.master_weights or "none"]
        return masters.needs_noise or MOMENT_FORMATS[moments].needs_noise


def checked_moments(moment_dtype: object) -> str | None:
    if isinstance(moment_dtype, dtypes.dtype):
        moment_dtype = moment_dtype.name.lower()
    return _one_of("moment_dtype", moment_dtype, list(MOMENT_FORMATS))


def checked_masters(master_weights: object) -> str | None:
    choices = [each for each in MASTER_FORMATS if each != "none"]
    return _one_of("master_weights", master_weights, choices)


def _one_of(name: str, value: object, choices: list[str]) -> str | None:
    if value is None or (isinstance(value, str) and value in choices):
        return value
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
