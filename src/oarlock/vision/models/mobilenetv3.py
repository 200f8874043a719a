"""MobileNetV3 (Howard and others, 2019)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from oarlock import nn
from oarlock.core.tensor import Tensor
from oarlock.vision.models.parts import divisible
from oarlock.vision.models.pretrained import HAPI, scaled_constructor
from oarlock.vision.ops import ConvNormActivation

# Each block's kernel size, wide and output channels, whether it is gated, activation and stride.
_Row = tuple[int, int, int, bool, type[nn.Layer], int]
_SMALL: Sequence[_Row] = (
    (3, 16, 16, True, nn.ReLU, 2),
    (3, 72, 24, False, nn.ReLU, 2),
    (3, 88, 24, False, nn.ReLU, 1),
    (5, 96, 40, True, nn.Hardswish, 2),
    *[(5, 240, 40, True, nn.Hardswish, 1)] * 2,
    (5, 120, 48, True, nn.Hardswish, 1),
    (5, 144, 48, True, nn.Hardswish, 1),
    (5, 288, 96, True, nn.Hardswish, 2),
    *[(5, 576, 96, True, nn.Hardswish, 1)] * 2,
)
_LARGE: Sequence[_Row] = (
    (3, 16, 16, False, nn.ReLU, 1),
    (3, 64, 24, False, nn.ReLU, 2),
    (3, 72, 24, False, nn.ReLU, 1),
    (5, 72, 40, True, nn.ReLU, 2),
    *[(5, 120, 40, True, nn.ReLU, 1)] * 2,
    (3, 240, 80, False, nn.Hardswish, 2),
    (3, 200, 80, False, nn.Hardswish, 1),
    *[(3, 184, 80, False, nn.Hardswish, 1)] * 2,
    (3, 480, 112, True, nn.Hardswish, 1),
    (3, 672, 112, True, nn.Hardswish, 1),
    (5, 672, 160, True, nn.Hardswish, 2),
    *[(5, 960, 160, True, nn.Hardswish, 1)] * 2,
)
_conv = partial(ConvNormActivation, norm_layer=partial(nn.BatchNorm2D, epsilon=1e-3, momentum=0.99))


class _Gate(nn.Layer):
    """Squeeze and excitation: the channels' means decide how much of each passes."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = divisible(channels // 4)
        self.avgpool = nn.AdaptiveAvgPool2D(1)
        self.fc1, self.fc2 = nn.Conv2D(channels, narrow, 1), nn.Conv2D(narrow, channels, 1)
        self.activation, self.scale_activation = nn.ReLU(), nn.Hardsigmoid()

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale_activation(self.fc2(self.activation(self.fc1(self.avgpool(x)))))


class _Block(nn.Layer):
    def __init__(self, inputs: int, row: _Row, scale: float) -> None:
        super().__init__()
        size, wide, outputs, is_gated, activation, stride = row
        wide, self.outputs = divisible(wide * scale), divisible(outputs * scale)
        self.has_shortcut = stride == 1 and inputs == self.outputs
        if wide != inputs:
            self.expand_conv = _conv(inputs, wide, 1, activation_layer=activation)
        self.bottleneck_conv = _conv(
            wide, wide, size, stride, groups=wide, activation_layer=activation
        )
        if is_gated:
            self.mid_se = _Gate(wide)
        self.linear_conv = _conv(wide, self.outputs, 1, activation_layer=None)

    def forward(self, x: Tensor) -> Tensor:
        branch = x
        for layer in self.children():
            branch = layer(branch)
        return x + branch if self.has_shortcut else branch


class _MobileNetV3(nn.Layer):
    _rows: Sequence[_Row]
    _head_width: int

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.scale, self.num_classes, self.with_pool = scale, num_classes, with_pool
        channels, self.last_channel = divisible(16 * scale), divisible(self._head_width * scale)
        self.conv = _conv(3, channels, 3, 2, activation_layer=nn.Hardswish)
        blocks = []
        for row in self._rows:
            blocks.append(_Block(channels, row, scale))
            channels = blocks[-1].outputs
        self.blocks = nn.Sequential(*blocks)
        self.lastconv = _conv(channels, 6 * channels, 1, activation_layer=nn.Hardswish)
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.classifier = nn.Sequential(
                *(nn.Linear(6 * channels, self.last_channel), nn.Hardswish(), nn.Dropout(0.2)),
                nn.Linear(self.last_channel, num_classes),
            )

    def forward(self, x: Tensor) -> Tensor:
        x = self.lastconv(self.blocks(self.conv(x)))
        x = self.avgpool(x) if self.with_pool else x
        return self.classifier(x.flatten(1)) if self.num_classes > 0 else x


class MobileNetV3Small(_MobileNetV3):
    """11 blocks. Gives logits or, with `num_classes=0`, features. `scale` multiplies the widths."""

    _rows, _head_width = _SMALL, 1024


class MobileNetV3Large(_MobileNetV3):
    """15 blocks. Gives logits or, with `num_classes=0`, features. `scale` multiplies the widths."""

    _rows, _head_width = _LARGE, 1280


mobilenet_v3_small = scaled_constructor(
    "mobilenet_v3_small", HAPI.format("mobilenet_v3_small_x1.0"), MobileNetV3Small
)
mobilenet_v3_large = scaled_constructor(
    "mobilenet_v3_large", HAPI.format("mobilenet_v3_large_x1.0"), MobileNetV3Large
)
