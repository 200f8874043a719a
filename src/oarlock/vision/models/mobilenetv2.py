"""MobileNetV2 (Sandler and others, 2018)."""

from __future__ import annotations

from functools import partial

from oarlock import nn
from oarlock.core.tensor import Tensor
from oarlock.vision.models.parts import divisible
from oarlock.vision.models.pretrained import HAPI, scaled_constructor
from oarlock.vision.ops import ConvNormActivation

# Each stage's expansion, output channels, blocks and first stride.
_STAGES = (
    *((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)),
    *((6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)),
)
_conv = partial(ConvNormActivation, activation_layer=nn.ReLU6)


class InvertedResidual(nn.Layer):
    """Widens, filters each channel, and narrows. It adds its input where the shapes agree."""

    def __init__(self, inputs: int, outputs: int, stride: int, expansion: float) -> None:
        super().__init__()
        wide = round(inputs * expansion)
        self.has_shortcut = stride == 1 and inputs == outputs
        self.conv = nn.Sequential(
            *([] if expansion == 1 else [_conv(inputs, wide, 1)]),
            _conv(wide, wide, 3, stride, groups=wide),
            nn.Conv2D(wide, outputs, 1, bias_attr=False),
            nn.BatchNorm2D(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x) if self.has_shortcut else self.conv(x)


class MobileNetV2(nn.Layer):
    """Gives logits or, with `num_classes=0`, features. `scale` multiplies the widths."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        channels, self.last_channel = divisible(32 * scale), divisible(1280 * max(1.0, scale))
        layers: list[nn.Layer] = [_conv(3, channels, 3, 2)]
        for expansion, width, count, stride in _STAGES:
            for index in range(count):
                inputs, channels = channels, divisible(width * scale)
                layers.append(InvertedResidual(inputs, channels, 1 if index else stride, expansion))
        self.features = nn.Sequential(*layers, _conv(channels, self.last_channel, 1))
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            head = nn.Linear(self.last_channel, num_classes)
            self.classifier = nn.Sequential(nn.Dropout(0.2), head)

    def forward(self, x: Tensor) -> Tensor:
        x = self.features(x)
        x = self.pool2d_avg(x) if self.with_pool else x
        return self.classifier(x.flatten(1)) if self.num_classes > 0 else x


mobilenet_v2 = scaled_constructor("mobilenet_v2", HAPI.format("mobilenet_v2_x1.0"), MobileNetV2)
