"""AlexNet (Krizhevsky, 2014), in its form for one device."""

from __future__ import annotations

from oarlock import nn
from oarlock.core.tensor import Tensor
from oarlock.nn import functional
from oarlock.vision.models.parts import chain, dropout, uniform
from oarlock.vision.models.pretrained import CLASSIFIERS, constructor


def _conv(inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 1) -> nn.Layer:
    first = uniform(inputs * size * size)
    return nn.Conv2D(inputs, outputs, size, stride, padding, weight_attr=first, bias_attr=first)


def _pooled(conv: nn.Layer) -> nn.Layer:
    return chain(_conv=conv, relu=nn.ReLU(), _pool=nn.MaxPool2D(3, 2))


class AlexNet(nn.Layer):
    """Gives logits for 224 x 224 images or, with `num_classes=0`, features."""

    def __init__(self, num_classes: int = 1000) -> None:
        super().__init__()
        self.num_classes = num_classes
        self._conv1 = _pooled(_conv(3, 64, 11, 4, 2))
        self._conv2 = _pooled(_conv(64, 192, 5, 1, 2))
        self._conv3, self._conv4 = _conv(192, 384, 3), _conv(384, 256, 3)
        self._conv5 = _pooled(_conv(256, 256, 3))
        if num_classes > 0:
            features = 256 * 6 * 6
            first = uniform(features)
            self._drop1, self._fc6 = dropout(0.5), nn.Linear(features, 4096, first, first)
            self._drop2, self._fc7 = dropout(0.5), nn.Linear(4096, 4096, first, first)
            self._fc8 = nn.Linear(4096, num_classes, first, first)

    def forward(self, inputs: Tensor) -> Tensor:
        x = functional.relu(self._conv3(self._conv2(self._conv1(inputs))))
        x = self._conv5(functional.relu(self._conv4(x)))
        if self.num_classes <= 0:
            return x
        x = functional.relu(self._fc6(self._drop1(x.flatten(1))))
        return self._fc8(functional.relu(self._fc7(self._drop2(x))))


alexnet = constructor("alexnet", CLASSIFIERS.format("AlexNet"), AlexNet)
