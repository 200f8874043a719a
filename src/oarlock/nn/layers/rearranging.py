"""Layers that move cells about. `nn.functional` describes their arguments."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core.errors import checked_integer
from oarlock.nn import functional as F
from oarlock.nn.layers.settings import Configured, ConfiguredOnInput
from oarlock.ops.layouts import is_channels_last


class Flatten(ConfiguredOnInput, function=ops.flatten):
    """Merges the axes from `start_axis` to `stop_axis`."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__(start_axis=start_axis, stop_axis=stop_axis)


class Unflatten(ConfiguredOnInput, function=ops.unflatten):
    """Splits `axis` into axes of `shape`."""

    def __init__(self, axis: int, shape: Any, name: str | None = None) -> None:
        super().__init__(axis=axis, shape=shape)


class Unfold(ConfiguredOnInput, function=F.unfold):
    """Makes each window of an image a column."""

    def __init__(
        self,
        kernel_sizes: Any,
        dilations: Any = 1,
        paddings: Any = 0,
        strides: Any = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_sizes=kernel_sizes, dilations=dilations, paddings=paddings, strides=strides
        )


class Fold(ConfiguredOnInput, function=F.fold):
    """Adds columns into the windows of an image."""

    def __init__(
        self,
        output_sizes: Any,
        kernel_sizes: Any,
        dilations: Any = 1,
        paddings: Any = 0,
        strides: Any = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(
            output_sizes=output_sizes,
            kernel_sizes=kernel_sizes,
            dilations=dilations,
            paddings=paddings,
            strides=strides,
        )


class _Shuffle(Configured):
    def __init__(self, setting: str, value: int, data_format: str) -> None:
        is_channels_last(data_format, 2)
        value = checked_integer(setting, value, at_least=1)
        super().__init__(**{f"_{setting}": value}, _data_format=data_format)


class PixelShuffle(_Shuffle, function=F.pixel_shuffle):
    """Trades channels for resolution."""

    def __init__(
        self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__("upscale_factor", upscale_factor, data_format)


class PixelUnshuffle(_Shuffle, function=F.pixel_unshuffle):
    """Trades resolution for channels."""

    def __init__(
        self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__("downscale_factor", downscale_factor, data_format)


class ChannelShuffle(_Shuffle, function=F.channel_shuffle):
    """Interleaves `groups` equal groups of channels."""

    def __init__(self, groups: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__("groups", groups, data_format)
