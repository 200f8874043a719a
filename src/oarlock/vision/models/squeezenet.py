"""SqueezeNet (Iandola and others, 2016), and its lighter version 1.1."""

from __future__ import annotations

from oarlock import nn, ops
from oarlock.core.tensor import Tensor
from oarlock.nn import functional
from oarlock.vision.models.parts import ConvUnit, dropout
from oarlock.vision.models.pretrained import CLASSIFIERS, constructor

# By version: the stem's channels, size and padding, and the fire modules that a pool follows.
_PLANS = {"1.0": (96, 7, 0, (3, 7)), "1.1": (64, 3, 1, (2, 4))}
_SQUEEZED = (16, 16, 32, 32, 48, 48, 64, 64)


class _Fire(nn.Layer):
    """Squeezes the channels, and expands them eightfold by 1x1 and 3x3 convolutions."""

    def __init__(self, inputs: int, narrow: int) -> None:
        super().__init__()
        self._conv = ConvUnit(inputs, narrow, 1, bias=True)
        self._conv_path1 = ConvUnit(narrow, 4 * narrow, 1, bias=True)
        self._conv_path2 = ConvUnit(narrow, 4 * narrow, 3, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.relu(self._conv(x))
        return functional.relu(ops.concat([self._conv_path1(x), self._conv_path2(x)], 1))


class SqueezeNet(nn.Layer):
    """Gives scores or, with `num_classes=0`, features. `version` is `'1.0'` or `'1.1'`."""

    def __init__(self, version: str, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        if version not in _PLANS:
            raise ValueError(f"version must be one of {list(_PLANS)}, got {version!r}")
        self.version, self.num_classes, self.with_pool = version, num_classes, with_pool
        channels, size, padding, self._pooled = _PLANS[version]
        self._conv, self._pool = nn.Conv2D(3, channels, size, 2, padding), nn.MaxPool2D(3, 2)
        for index, narrow in enumerate(_SQUEEZED, 1):
            self.add_sublayer(f"_conv{index}", _Fire(channels, narrow))
            channels = 8 * narrow
        if num_classes > 0:
            self._drop, self._conv9 = dropout(0.5), nn.Conv2D(channels, num_classes, 1)
        self._avg_pool = nn.AdaptiveAvgPool2D(1)

    def forward(self, inputs: Tensor) -> Tensor:
        x = self._pool(functional.relu(self._conv(inputs)))
        for index in range(1, len(_SQUEEZED) + 1):
            x = getattr(self, f"_conv{index}")(x)
            x = self._pool(x) if index in self._pooled else x
        x = self._conv9(self._drop(x)) if self.num_classes > 0 else x
        return self._avg_pool(functional.relu(x)).flatten(1) if self.with_pool else x


squeezenet1_0 = constructor("squeezenet1_0", CLASSIFIERS.format("SqueezeNet1_0"), SqueezeNet, "1.0")
squeezenet1_1 = constructor("squeezenet1_1", CLASSIFIERS.format("SqueezeNet1_1"), SqueezeNet, "1.1")
