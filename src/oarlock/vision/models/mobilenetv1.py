"""MobileNet (Howard and others, 2017)."""

from __future__ import annotations

from oarlock import nn
from oarlock.core.tensor import Tensor
from oarlock.vision.models.parts import chain
from oarlock.vision.models.pretrained import HAPI, scaled_constructor
from oarlock.vision.ops import ConvNormActivation

# Each block's name, output channels and stride.
_BLOCKS = (
    *(("conv2_1", 64, 1), ("conv2_2", 128, 2), ("conv3_1", 128, 1), ("conv3_2", 256, 2)),
    *(("conv4_1", 256, 1), ("conv4_2", 512, 2)),
    *((f"conv5_{index}", 512, 1) for index in range(1, 6)),
    *(("conv5_6", 1024, 2), ("conv6", 1024, 1)),
)


class MobileNetV1(nn.Layer):
    """Gives logits or, with `num_classes=0`, features. `scale` multiplies every width."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.scale, self.num_classes, self.with_pool = scale, num_classes, with_pool
        channels = int(32 * scale)
        self.conv1 = ConvNormActivation(3, channels, 3, 2)
        for name, width, stride in _BLOCKS:
            inputs, channels = channels, int(width * scale)
            block = chain(
                _depthwise_conv=ConvNormActivation(inputs, inputs, 3, stride, groups=inputs),
                _pointwise_conv=ConvNormActivation(inputs, channels, 1),
            )
            self.add_sublayer(name, block)
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.fc = nn.Linear(channels, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(x)
        for name, _, _ in _BLOCKS:
            x = getattr(self, name)(x)
        x = self.pool2d_avg(x) if self.with_pool else x
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


mobilenet_v1 = scaled_constructor("mobilenet_v1", HAPI.format("mobilenetv1_1.0"), MobileNetV1)
