"""GoogLeNet (Szegedy and others, 2014).

It has fewer ReLUs than the paper, since Paddle's outputs and published weights are without them.
"""

from __future__ import annotations

from functools import partial

from oarlock import nn, ops
from oarlock.core.tensor import Tensor
from oarlock.nn import functional
from oarlock.vision.models.parts import ConvUnit, dropout, uniform
from oarlock.vision.models.pretrained import CLASSIFIERS, constructor


class _Inception(nn.Layer):
    """Four branches side by side. The 3x3 and the 5x5 have their narrow and output channels."""

    def __init__(
        self, inputs: int, ones: int, threes: tuple[int, int], fives: tuple[int, int], pooled: int
    ) -> None:
        super().__init__()
        self._conv1 = ConvUnit(inputs, ones, 1)
        self._conv3r, self._conv3 = ConvUnit(inputs, threes[0], 1), ConvUnit(*threes, 3)
        self._conv5r, self._conv5 = ConvUnit(inputs, fives[0], 1), ConvUnit(*fives, 5)
        self._pool, self._convprj = nn.MaxPool2D(3, 1, 1), ConvUnit(inputs, pooled, 1)

    def forward(self, x: Tensor) -> Tensor:
        threes, fives = self._conv3(self._conv3r(x)), self._conv5(self._conv5r(x))
        branches = [self._conv1(x), threes, fives, self._convprj(self._pool(x))]
        return functional.relu(ops.concat(branches, 1))


class GoogLeNet(nn.Layer):
    """Gives the main logits and two auxiliary ones, for 224 x 224 images. With `num_classes=0`,
    it gives the features of each."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self._conv, self._pool = ConvUnit(3, 64, 7, 2), nn.MaxPool2D(3, 2)
        self._conv_1, self._conv_2 = ConvUnit(64, 64, 1), ConvUnit(64, 192, 3)
        self._ince3a = _Inception(192, 64, (96, 128), (16, 32), 32)
        self._ince3b = _Inception(256, 128, (128, 192), (32, 96), 64)
        self._ince4a = _Inception(480, 192, (96, 208), (16, 48), 64)
        self._ince4b = _Inception(512, 160, (112, 224), (24, 64), 64)
        self._ince4c = _Inception(512, 128, (128, 256), (24, 64), 64)
        self._ince4d = _Inception(512, 112, (144, 288), (32, 64), 64)
        self._ince4e = _Inception(528, 256, (160, 320), (32, 128), 128)
        self._ince5a = _Inception(832, 256, (160, 320), (32, 128), 128)
        self._ince5b = _Inception(832, 384, (192, 384), (48, 128), 128)
        if with_pool:
            self._pool_5 = nn.AdaptiveAvgPool2D(1)
            self._pool_o1, self._pool_o2 = nn.AvgPool2D(5, 3), nn.AvgPool2D(5, 3)
        if num_classes > 0:
            head = partial(nn.Linear, 1024, num_classes, uniform(1024 / 3))
            hidden = partial(nn.Linear, 1152, 1024, uniform(2048 / 3))
            self._drop, self._fc_out = dropout(0.4), head()
            self._conv_o1, self._fc_o1 = ConvUnit(512, 128, 1), hidden()
            self._drop_o1, self._out1 = dropout(0.7), head()
            self._conv_o2, self._fc_o2 = ConvUnit(528, 128, 1), hidden()
            self._drop_o2, self._out2 = dropout(0.7), head()

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self._pool(self._conv_2(self._conv_1(self._pool(self._conv(inputs)))))
        early = self._ince4a(self._pool(self._ince3b(self._ince3a(x))))
        late = self._ince4d(self._ince4c(self._ince4b(early)))
        x = self._ince5b(self._ince5a(self._pool(self._ince4e(late))))
        if self.with_pool:
            x, early, late = self._pool_5(x), self._pool_o1(early), self._pool_o2(late)
        if self.num_classes > 0:
            x = self._fc_out(self._drop(x).flatten(1))
            early = functional.relu(self._fc_o1(self._conv_o1(early).flatten(1)))
            late = self._fc_o2(self._conv_o2(late).flatten(1))
            early, late = self._out1(self._drop_o1(early)), self._out2(self._drop_o2(late))
        return x, early, late


googlenet = constructor("googlenet", CLASSIFIERS.format("GoogLeNet"), GoogLeNet)
