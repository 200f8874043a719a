"""Layers that resize. `nn.functional.interpolate` describes their arguments."""

from __future__ import annotations

from typing import Any

from oarlock.nn import functional as F
from oarlock.nn.layers.settings import Configured


class Upsample(Configured, function=F.interpolate):
    """Resizes sequences, images or volumes to `size`, or by `scale_factor`."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            align_mode=align_mode,
            data_format=data_format,
            recompute_scale_factor=recompute_scale_factor,
        )


class _Upsampling2D(Configured, function=F.interpolate):
    _mode: str

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            size=size,
            scale_factor=scale_factor,
            mode=self._mode,
            align_corners=self._mode == "bilinear",
            data_format=data_format,
        )


class UpsamplingNearest2D(_Upsampling2D):
    """Resizes images by repeating or dropping cells."""

    _mode = "nearest"


class UpsamplingBilinear2D(_Upsampling2D):
    """Resizes images bilinearly, with their corners aligned."""

    _mode = "bilinear"
