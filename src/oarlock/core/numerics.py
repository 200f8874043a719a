"""Looks for NaN and inf in a tensor, and says where they are. `amp.debugging` is built on it."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

import torch

from oarlock.core import flags
from oarlock.core.console import writable
from oarlock.core.dtypes import FLOAT8_TYPES, dtype_label
from oarlock.core.inspection import Sighting, set_inspector
from oarlock.core.op import Effect
from oarlock.core.places import device_label
from oarlock.core.torch_private import sparse_values

LARGEST_FLOAT16 = torch.finfo(torch.float16).max


class DebugMode(enum.Enum):
    """What to report. Each takes in those before it, and only the first raises an error."""

    CHECK_NAN_INF_AND_ABORT = 0
    CHECK_NAN_INF = 1
    CHECK_ALL_FOR_OVERFLOW = 2  # Values beyond the range of float16.
    CHECK_ALL = 3


class NumericsError(RuntimeError):
    """A checked tensor holds NaN or inf."""


class Numerics(NamedTuple):
    """`max` and `min` pass over NaNs."""

    numel: int
    num_nan: int
    num_inf: int
    num_zero: int
    max: float
    min: float
    mean: float

    @staticmethod
    def of(tensor: torch.Tensor) -> Numerics:
        data = _real_elements(tensor)
        if not data.numel():
            return Numerics(0, 0, 0, 0, 0.0, 0.0, 0.0)
        is_nan = data.isnan()
        counts = [int(each.count_nonzero()) for each in (is_nan, data.isinf(), data == 0)]
        known = data[~is_nan] if 0 < counts[0] < data.numel() else data
        least, most = map(float, known.aminmax())
        mean = float(data.cpu().mean(dtype=torch.float64))
        return Numerics(data.numel(), *counts, most, least, mean)  # type: ignore[call-arg]

    @property
    def is_finite(self) -> bool:
        return not (self.num_nan or self.num_inf)


def _real_elements(tensor: torch.Tensor) -> torch.Tensor:
    data = sparse_values(tensor) if tensor.is_sparse else tensor.detach()
    if data.dtype in FLOAT8_TYPES:
        return data.float()
    return torch.view_as_real(data.resolve_conj()) if data.is_complex() else data


def is_notable(tensor: torch.Tensor, mode: DebugMode) -> bool:
    """Whether `mode` reports it. This takes one pass."""
    if tensor.is_meta or not (tensor.is_floating_point() or tensor.is_complex()):
        return False
    data = _real_elements(tensor)
    if mode is DebugMode.CHECK_ALL or not data.numel():
        return mode is DebugMode.CHECK_ALL
    peak = max(abs(float(each)) for each in data.aminmax())
    is_wary = mode is DebugMode.CHECK_ALL_FOR_OVERFLOW
    return not math.isfinite(peak) or (is_wary and peak > LARGEST_FLOAT16)


def description(tensor: torch.Tensor, op: str, name: str, place: str) -> str:
    """Paddle's line, and then `place`."""
    found = Numerics.of(tensor)
    dtype = dtype_label(tensor.dtype).replace("bfloat", "bf").replace("float", "fp")
    faults = "" if found.is_finite else f"num_nan={found.num_nan}, num_inf={found.num_inf}, "
    return (
        f"[PRECISION] {'' if found.is_finite else '[ERROR] '}"
        f"in [device={device_label(tensor.device)}, op={op}, tensor={name}, dtype={dtype}], "
        f"numel={found.numel}, {faults}num_zero={found.num_zero}, "
        f"max={found.max:e}, min={found.min:e}, mean={found.mean:e}{place}"
    )


def report(tensor: torch.Tensor, op: str, name: str, place: str, mode: DebugMode) -> None:
    """Raises or prints, if the tensor is notable."""
    if is_notable(tensor, mode):
        if mode is DebugMode.CHECK_NAN_INF_AND_ABORT:
            raise NumericsError(f"There are NaN or Inf: {description(tensor, op, name, place)}")
        print(writable(description(tensor, op, name, place)))


def place_of(location: str | None, layer: str | None) -> str:
    return (f", at {location}" if location else "") + (f", in the layer {layer}" if layer else "")


def makes_numbers(sighting: Sighting) -> bool:
    """A view only shows again what was checked already."""
    return sighting.is_gradient or sighting.op.effect not in (Effect.VIEW, Effect.REPORTS)


def _check_for_flag(sighting: Sighting, tensor: torch.Tensor) -> None:
    if makes_numbers(sighting):
        place = place_of(sighting.location, sighting.layer)
        mode = DebugMode(flags.CHECK_NAN_INF_LEVEL.value)
        report(tensor, sighting.op_name, sighting.tensor, place, mode)


flags.CHECK_NAN_INF.watch(lambda is_on: set_inspector("flag", _check_for_flag if is_on else None))
