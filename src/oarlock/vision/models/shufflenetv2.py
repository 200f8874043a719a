"""ShuffleNet V2 (Ma and others, 2018)."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from oarlock import nn, ops
from oarlock.core.tensor import Tensor
from oarlock.nn import functional
from oarlock.vision.models.pretrained import HAPI, constructor
from oarlock.vision.ops import ConvNormActivation

# By scale: the channels of the three stages, and of the last convolution.
_WIDTHS = {
    0.25: (24, 48, 96, 512),
    0.33: (32, 64, 128, 512),
    0.5: (48, 96, 192, 1024),
    1.0: (116, 232, 464, 1024),
    1.5: (176, 352, 704, 1024),
    2.0: (224, 488, 976, 2048),  # The paper has 244, but the published weights have 224.
}
_ACTIVATIONS = {"relu": nn.ReLU, "swish": nn.Swish, None: None}


def _depthwise(channels: int, stride: int) -> nn.Layer:
    return ConvNormActivation(channels, channels, 3, stride, groups=channels, activation_layer=None)


def _shuffled(left: Tensor, right: Tensor) -> Tensor:
    return functional.channel_shuffle(ops.concat([left, right], 1), 2)


class _Unit(nn.Layer):
    """Transforms half of the channels, and passes the rest."""

    def __init__(self, half: int, conv: Callable[..., nn.Layer]) -> None:
        super().__init__()
        self._conv_pw, self._conv_dw = conv(half, half, 1), _depthwise(half, 1)
        self._conv_linear = conv(half, half, 1)

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = x.chunk(2, 1)
        return _shuffled(kept, self._conv_linear(self._conv_dw(self._conv_pw(changed))))


class _HalvingUnit(nn.Layer):
    """Halves the image on two branches, each of which sees all the channels."""

    def __init__(self, inputs: int, half: int, conv: Callable[..., nn.Layer]) -> None:
        super().__init__()
        self._conv_dw_1, self._conv_linear_1 = _depthwise(inputs, 2), conv(inputs, half, 1)
        self._conv_pw_2, self._conv_dw_2 = conv(inputs, half, 1), _depthwise(half, 2)
        self._conv_linear_2 = conv(half, half, 1)

    def forward(self, x: Tensor) -> Tensor:
        left = self._conv_linear_1(self._conv_dw_1(x))
        return _shuffled(left, self._conv_linear_2(self._conv_dw_2(self._conv_pw_2(x))))


class ShuffleNetV2(nn.Layer):
    """Gives logits or, with `num_classes=0`, features. `act` is `'relu'`, `'swish'` or None."""

    def __init__(
        self,
        scale: float = 1.0,
        act: str | None = "relu",
        num_classes: int = 1000,
        with_pool: bool = True,
    ) -> None:
        super().__init__()
        if scale not in _WIDTHS:
            raise ValueError(f"scale must be one of {list(_WIDTHS)}, got {scale!r}")
        if act not in _ACTIVATIONS:
            raise ValueError(f"act must be one of {list(_ACTIVATIONS)}, got {act!r}")
        self.scale, self.num_classes, self.with_pool = scale, num_classes, with_pool
        conv = partial(ConvNormActivation, activation_layer=_ACTIVATIONS[act])
        channels, (*widths, last) = 24, _WIDTHS[scale]
        self._conv1, self._max_pool = conv(3, channels, 3, 2), nn.MaxPool2D(3, 2, 1)
        self._unit_names = []
        for stage, width, count in zip((2, 3, 4), widths, (4, 8, 4), strict=True):
            half = width // 2
            for index in range(count):
                unit = _Unit(half, conv) if index else _HalvingUnit(channels, half, conv)
                self._unit_names.append(f"{stage}_{index + 1}")
                self.add_sublayer(self._unit_names[-1], unit)
            channels = width
        self._last_conv = conv(channels, last, 1)
        if with_pool:
            self._pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self._fc = nn.Linear(last, num_classes)

    def forward(self, inputs: Tensor) -> Tensor:
        x = self._max_pool(self._conv1(inputs))
        for name in self._unit_names:
            x = getattr(self, name)(x)
        x = self._last_conv(x)
        x = self._pool2d_avg(x) if self.with_pool else x
        return self._fc(x.flatten(1)) if self.num_classes > 0 else x


def _variant(suffix: str, scale: float, **fixed: Any) -> Callable[..., ShuffleNetV2]:
    name = f"shufflenet_v2_{suffix}"
    return constructor(name, HAPI.format(name), ShuffleNetV2, scale, **fixed)


shufflenet_v2_x0_25 = _variant("x0_25", 0.25)
shufflenet_v2_x0_33 = _variant("x0_33", 0.33)
shufflenet_v2_x0_5 = _variant("x0_5", 0.5)
shufflenet_v2_x1_0 = _variant("x1_0", 1.0)
shufflenet_v2_x1_5 = _variant("x1_5", 1.5)
shufflenet_v2_x2_0 = _variant("x2_0", 2.0)
shufflenet_v2_swish = _variant("swish", 1.0, act="swish")
