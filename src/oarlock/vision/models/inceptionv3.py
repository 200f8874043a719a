"""Inception v3 (Szegedy and others, 2015)."""

from __future__ import annotations

from typing import Any

from oarlock import nn, ops
from oarlock.core.tensor import Tensor
from oarlock.vision.models.parts import dropout, uniform
from oarlock.vision.models.pretrained import HAPI, constructor
from oarlock.vision.ops import ConvNormActivation

_ROW, _COLUMN = (1, 7), (7, 1)


def _conv(inputs: int, outputs: int, size: Any, stride: int = 1) -> nn.Layer:
    height, width = (size, size) if isinstance(size, int) else size
    padding = (height // 2, width // 2) if stride == 1 else 0
    return ConvNormActivation(inputs, outputs, size, stride, padding)


class _Mixed(nn.Layer):
    """Branches of convolutions side by side, and then a pooled one.

    A convolution is its output channels, its size and any stride. A branch that ends in a list
    forks there. Without `pooled` channels, the block halves the image.
    """

    def __init__(self, inputs: int, pooled: int | None, **branches: list[Any]) -> None:
        super().__init__()
        # For each branch: the layers that run in turn, and those that each give an output.
        self._branches: list[tuple[list[str], list[str]]] = []
        for branch, (*trunk, last) in branches.items():
            channels, names = inputs, [f"{branch}_{index + 1}" for index in range(len(trunk))]
            for name, conv in zip(names, trunk, strict=True):
                self.add_sublayer(name, _conv(channels, *conv))
                channels = conv[0]
            end = f"{branch}_{len(trunk) + 1}" if trunk else branch
            ends = {end + "a": last[0], end + "b": last[1]} if type(last) is list else {end: last}
            for name, conv in ends.items():
                self.add_sublayer(name, _conv(channels, *conv))
            self._branches.append((names, list(ends)))
        if pooled is None:
            self.branch_pool: nn.Layer = nn.MaxPool2D(3, 2)
            self._branches.append(([], ["branch_pool"]))
        else:
            self.branch_pool = nn.AvgPool2D(3, 1, 1, exclusive=False)
            self.branch_pool_conv = _conv(inputs, pooled, 1)
            self._branches.append((["branch_pool"], ["branch_pool_conv"]))

    def forward(self, x: Tensor) -> Tensor:
        outputs = []
        for trunk, ends in self._branches:
            branch = x
            for name in trunk:
                branch = getattr(self, name)(branch)
            outputs += [getattr(self, name)(branch) for name in ends]
        return ops.concat(outputs, 1)


def _blocks() -> list[nn.Layer]:
    doubled, fork = [(64, 1), (96, 3)], [(384, (1, 3)), (384, (3, 1))]
    fine = [
        _Mixed(
            inputs,
            pooled,
            branch1x1=[(64, 1)],
            branch5x5=[(48, 1), (64, 5)],
            branch3x3dbl=[*doubled, (96, 3)],
        )
        for inputs, pooled in ((192, 32), (256, 64), (288, 64))
    ]
    fine.append(_Mixed(288, None, branch3x3=[(384, 3, 2)], branch3x3dbl=[*doubled, (96, 3, 2)]))
    middle = [
        _Mixed(
            768,
            192,
            branch1x1=[(192, 1)],
            branch7x7=[(width, 1), (width, _ROW), (192, _COLUMN)],
            branch7x7dbl=[*((width, size) for size in (1, _COLUMN, _ROW, _COLUMN)), (192, _ROW)],
        )
        for width in (128, 160, 160, 192)
    ]
    sevens = [(192, 1), (192, _ROW), (192, _COLUMN), (192, 3, 2)]
    middle.append(_Mixed(768, None, branch3x3=[(192, 1), (320, 3, 2)], branch7x7x3=sevens))
    coarse = [
        _Mixed(
            inputs,
            192,
            branch1x1=[(320, 1)],
            branch3x3=[(384, 1), fork],
            branch3x3dbl=[(448, 1), (384, 3), fork],
        )
        for inputs in (1280, 2048)
    ]
    return [*fine, *middle, *coarse]


class _Stem(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.conv_1a_3x3 = _conv(3, 32, 3, 2)
        self.conv_2a_3x3 = ConvNormActivation(32, 32, 3, padding=0)
        self.conv_2b_3x3, self.max_pool = _conv(32, 64, 3), nn.MaxPool2D(3, 2)
        self.conv_3b_1x1 = _conv(64, 80, 1)
        self.conv_4a_3x3 = ConvNormActivation(80, 192, 3, padding=0)

    def forward(self, x: Tensor) -> Tensor:
        x = self.max_pool(self.conv_2b_3x3(self.conv_2a_3x3(self.conv_1a_3x3(x))))
        return self.max_pool(self.conv_4a_3x3(self.conv_3b_1x1(x)))


class InceptionV3(nn.Layer):
    """Gives logits or, with `num_classes=0`, features. Images are at least 75 x 75."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self.inception_stem, self.inception_block_list = _Stem(), nn.LayerList(_blocks())
        if with_pool:
            self.avg_pool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.dropout, self.fc = dropout(0.2), nn.Linear(2048, num_classes, uniform(2048))

    def forward(self, x: Tensor) -> Tensor:
        x = self.inception_stem(x)
        for block in self.inception_block_list:
            x = block(x)
        x = self.avg_pool(x) if self.with_pool else x
        return self.fc(self.dropout(x.reshape([-1, 2048]))) if self.num_classes > 0 else x


inception_v3 = constructor("inception_v3", HAPI.format("inception_v3"), InceptionV3)
