"""The ResNet family, with the attribute names that Paddle's weights and subclasses expect."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock import nn
from oarlock.core.tensor import Tensor
from oarlock.vision.models.pretrained import HAPI, constructor

_BLOCKS_BY_DEPTH = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def _conv(
    inputs: int, outputs: int, size: int, stride: int = 1, dilation: int = 1, groups: int = 1
) -> nn.Layer:
    padding = size // 2 * dilation
    return nn.Conv2D(inputs, outputs, size, stride, padding, dilation, groups, bias_attr=False)


class _Block(nn.Layer):
    """Convolutions, each with its norm, added to a shortcut."""

    expansion: int

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[[int], nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        convs = self._convs(inplanes, planes, stride, groups, base_width, dilation)
        for index, conv in enumerate(convs, 1):
            self.add_sublayer(f"conv{index}", conv)
            self.add_sublayer(f"bn{index}", (norm_layer or nn.BatchNorm2D)(conv.weight.shape[0]))
        self.relu, self.downsample, self.stride = nn.ReLU(), downsample, stride

    def _convs(self, *sizes: int) -> list[nn.Layer]:
        raise NotImplementedError

    def _joined(self, x: Tensor, branch: Tensor) -> Tensor:
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """Two 3x3 convolutions."""

    expansion = 1

    def _convs(self, *sizes: int) -> list[nn.Layer]:
        inplanes, planes, stride, *wide = sizes
        if wide != [1, 64, 1]:
            raise ValueError("BasicBlock needs groups=1, base_width=64 and dilation=1")
        return [_conv(inplanes, planes, 3, stride), _conv(planes, planes, 3)]

    def forward(self, x: Tensor) -> Tensor:
        return self._joined(x, self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))


class BottleneckBlock(_Block):
    """A 3x3 convolution between two 1x1, which narrow and widen."""

    expansion = 4

    def _convs(self, *sizes: int) -> list[nn.Layer]:
        inplanes, planes, stride, groups, base_width, dilation = sizes
        width = planes * base_width // 64 * groups
        return [
            _conv(inplanes, width, 1),
            _conv(width, width, 3, stride, groups=groups, dilation=dilation),
            _conv(width, planes * self.expansion, 1),
        ]

    def forward(self, x: Tensor) -> Tensor:
        branch = self.relu(self.bn1(self.conv1(x)))
        branch = self.relu(self.bn2(self.conv2(branch)))
        return self._joined(x, self.bn3(self.conv3(branch)))


class ResNet(nn.Layer):
    """Gives logits or, with `num_classes=0`, features. `width` and `groups` make a ResNeXt."""

    def __init__(
        self,
        block: type[_Block],
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        if depth not in _BLOCKS_BY_DEPTH:
            raise ValueError(f"depth must be one of {list(_BLOCKS_BY_DEPTH)}, got {depth!r}")
        self.groups, self.base_width, self.inplanes, self.dilation = groups, width, 64, 1
        self.num_classes, self.with_pool, self._norm_layer = num_classes, with_pool, nn.BatchNorm2D
        self.conv1, self.bn1 = _conv(3, 64, 7, 2), nn.BatchNorm2D(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2D(3, 2, 1)
        for index, count in enumerate(_BLOCKS_BY_DEPTH[depth]):
            stage = self._make_layer(block, 64 << index, count, 2 if index else 1)
            self.add_sublayer(f"layer{index + 1}", stage)
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((1, 1))
        if num_classes > 0:
            self.fc = nn.Linear(self.inplanes, num_classes)

    def _make_layer(
        self, block: type[_Block], planes: int, blocks: int, stride: int = 1
    ) -> nn.Layer:
        inputs, self.inplanes = self.inplanes, planes * block.expansion
        shortcut = None
        if stride != 1 or inputs != self.inplanes:
            conv = _conv(inputs, self.inplanes, 1, stride)
            shortcut = nn.Sequential(conv, self._norm_layer(self.inplanes))
        shared = (self.groups, self.base_width, self.dilation, self._norm_layer)
        first = block(inputs, planes, stride, shortcut, *shared)
        rest = [block(self.inplanes, planes, 1, None, *shared) for _ in range(blocks - 1)]
        return nn.Sequential(first, *rest)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        x = self.avgpool(x) if self.with_pool else x
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


def _variant(name: str, block: type[_Block], depth: int, **sizes: Any) -> Callable[..., ResNet]:
    return constructor(name, HAPI.format(name), ResNet, block, depth, **sizes)


resnet18 = _variant("resnet18", BasicBlock, 18)
resnet34 = _variant("resnet34", BasicBlock, 34)
resnet50 = _variant("resnet50", BottleneckBlock, 50)
resnet101 = _variant("resnet101", BottleneckBlock, 101)
resnet152 = _variant("resnet152", BottleneckBlock, 152)
resnext50_32x4d = _variant("resnext50_32x4d", BottleneckBlock, 50, groups=32, width=4)
resnext50_64x4d = _variant("resnext50_64x4d", BottleneckBlock, 50, groups=64, width=4)
resnext101_32x4d = _variant("resnext101_32x4d", BottleneckBlock, 101, groups=32, width=4)
resnext101_64x4d = _variant("resnext101_64x4d", BottleneckBlock, 101, groups=64, width=4)
resnext152_32x4d = _variant("resnext152_32x4d", BottleneckBlock, 152, groups=32, width=4)
resnext152_64x4d = _variant("resnext152_64x4d", BottleneckBlock, 152, groups=64, width=4)
wide_resnet50_2 = _variant("wide_resnet50_2", BottleneckBlock, 50, width=128)
wide_resnet101_2 = _variant("wide_resnet101_2", BottleneckBlock, 101, width=128)
