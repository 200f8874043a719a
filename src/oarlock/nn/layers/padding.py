"""Padding layers. `padding` is one amount, or [left, right, top, bottom, front, back] as needed.

`data_format` defaults to channels first.
"""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import ClassVar, TypeAlias

from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.layers.settings import Configured
from oarlock.ops.layouts import CHANNELS_FIRST

Amounts: TypeAlias = int | Sequence[int] | Tensor


class _PadnD(Configured):
    _rank: ClassVar[int]

    def __init__(
        self,
        padding: Amounts,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            padding=[padding] * 2 * self._rank
            if isinstance(padding, numbers.Integral)
            else padding,
            _mode=mode,
            value=value,
            _data_format=data_format or CHANNELS_FIRST[self._rank],
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, self.padding, self._mode, self.value, self._data_format, False)


class _WithValue(_PadnD):
    def __init__(
        self,
        padding: Amounts,
        value: float,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(padding, "constant", value, data_format)


class _InOneMode(_PadnD):
    _mode = "constant"

    def __init__(
        self, padding: Amounts, data_format: str | None = None, name: str | None = None
    ) -> None:
        super().__init__(padding, self._mode, 0.0, data_format)


class Pad1D(_PadnD):
    """Pads sequences in any mode of `functional.pad`."""

    _rank = 1


class Pad2D(_PadnD):
    """Pads images in any mode of `functional.pad`."""

    _rank = 2


class Pad3D(_PadnD):
    """Pads volumes in any mode of `functional.pad`."""

    _rank = 3


class ConstantPad1D(_WithValue, Pad1D):
    """Pads sequences with `value`."""


class ConstantPad2D(_WithValue, Pad2D):
    """Pads images with `value`."""


class ConstantPad3D(_WithValue, Pad3D):
    """Pads volumes with `value`."""


class ZeroPad1D(_InOneMode, Pad1D):
    """Pads sequences with zeros."""


class ZeroPad2D(_InOneMode, Pad2D):
    """Pads images with zeros."""


class ZeroPad3D(_InOneMode, Pad3D):
    """Pads volumes with zeros."""


class ReflectionPad1D(_InOneMode, Pad1D):
    """Pads sequences with their mirror image."""

    _mode = "reflect"


class ReflectionPad2D(_InOneMode, Pad2D):
    """Pads images with their mirror image."""

    _mode = "reflect"


class ReflectionPad3D(_InOneMode, Pad3D):
    """Pads volumes with their mirror image."""

    _mode = "reflect"


class ReplicationPad1D(_InOneMode, Pad1D):
    """Pads sequences with copies of their end cells."""

    _mode = "replicate"


class ReplicationPad2D(_InOneMode, Pad2D):
    """Pads images with copies of their end cells."""

    _mode = "replicate"


class ReplicationPad3D(_InOneMode, Pad3D):
    """Pads volumes with copies of their end cells."""

    _mode = "replicate"


class CircularPad1D(_InOneMode, Pad1D):
    """Pads sequences with cells from their other end."""

    _mode = "circular"


class CircularPad2D(_InOneMode, Pad2D):
    """Pads images with cells from their other end."""

    _mode = "circular"


class CircularPad3D(_InOneMode, Pad3D):
    """Pads volumes with cells from their other end."""

    _mode = "circular"
