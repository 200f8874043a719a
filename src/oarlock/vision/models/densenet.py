"""DenseNet (Huang and others, 2017)."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from oarlock import nn, ops
from oarlock.core.tensor import Tensor
from oarlock.vision.models.parts import chain, dropout, uniform
from oarlock.vision.models.pretrained import CLASSIFIERS, constructor

# By depth: the channels that each layer adds, and the layers in each block.
_PLANS = {
    121: (32, (6, 12, 24, 16)),
    161: (48, (6, 12, 36, 24)),
    169: (32, (6, 12, 32, 32)),
    201: (32, (6, 12, 48, 32)),
    264: (32, (6, 12, 64, 48)),
}
_norm = partial(nn.BatchNorm, act="relu")


def _norm_then_conv(inputs: int, outputs: int, size: int) -> nn.Layer:
    return chain(
        _batch_norm=_norm(inputs),
        _conv=nn.Conv2D(inputs, outputs, size, padding=size // 2, bias_attr=False),
    )


class _DenseLayer(nn.Layer):
    """Appends `growth` channels to its input."""

    def __init__(self, inputs: int, narrow: int, growth: int, dropped: float) -> None:
        super().__init__()
        self.bn_ac_func1 = _norm_then_conv(inputs, narrow, 1)
        self.bn_ac_func2 = _norm_then_conv(narrow, growth, 3)
        self.dropout_func = dropout(dropped) if dropped else None

    def forward(self, x: Tensor) -> Tensor:
        new = self.bn_ac_func2(self.bn_ac_func1(x))
        return ops.concat([x, new if self.dropout_func is None else self.dropout_func(new)], 1)


class DenseNet(nn.Layer):
    """Gives logits or, with `num_classes=0`, features. `bn_size` sets the bottlenecks' width."""

    def __init__(
        self,
        layers: int = 121,
        bn_size: int = 4,
        dropout: float = 0.0,
        num_classes: int = 1000,
        with_pool: bool = True,
    ) -> None:
        super().__init__()
        if layers not in _PLANS:
            raise ValueError(f"layers must be one of {list(_PLANS)}, got {layers!r}")
        self.num_classes, self.with_pool = num_classes, with_pool
        growth, counts = _PLANS[layers]
        channels = 2 * growth
        stem = nn.Conv2D(3, channels, 7, 2, 3, bias_attr=False)
        self.conv1_func = chain(_conv=stem, _batch_norm=_norm(channels))
        self.pool2d_max = nn.MaxPool2D(3, 2, 1)
        for stage, count in enumerate(counts, 2):
            block = self.add_sublayer(f"db_conv_{stage}", nn.Sequential())
            for index in range(1, count + 1):
                layer = _DenseLayer(channels, bn_size * growth, growth, dropout)
                block.add_sublayer(f"conv{stage}_{index}", layer)
                channels += growth
            if stage < 5:
                conv, channels = _norm_then_conv(channels, channels // 2, 1), channels // 2
                transition = chain(conv_ac_func=conv, pool2d_avg=nn.AvgPool2D(2, 2))
                self.add_sublayer(f"tr_conv{stage}_blk", transition)
        self.batch_norm = _norm(channels)
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.out = nn.Linear(channels, num_classes, uniform(channels))

    def forward(self, input: Tensor) -> Tensor:
        x = self.pool2d_max(self.conv1_func(input))
        x = self.tr_conv3_blk(self.db_conv_3(self.tr_conv2_blk(self.db_conv_2(x))))
        x = self.batch_norm(self.db_conv_5(self.tr_conv4_blk(self.db_conv_4(x))))
        x = self.pool2d_avg(x) if self.with_pool else x
        return self.out(x.flatten(1)) if self.num_classes > 0 else x


def _variant(depth: int) -> Callable[..., DenseNet]:
    return constructor(f"densenet{depth}", CLASSIFIERS.format(f"DenseNet{depth}"), DenseNet, depth)


densenet121, densenet161, densenet169, densenet201, densenet264 = map(_variant, _PLANS)
