"""VGG (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock import nn
from oarlock.core.tensor import Tensor
from oarlock.vision.models.pretrained import HAPI, with_weights


class VGG(nn.Layer):
    """A head on `features`, which give 512 channels. With `num_classes=0` there is none."""

    def __init__(self, features: nn.Layer, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.features, self.num_classes, self.with_pool = features, num_classes, with_pool
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((7, 7))
        if num_classes > 0:
            self.classifier = nn.Sequential(
                *(nn.Linear(512 * 7 * 7, 4096), nn.ReLU(), nn.Dropout()),
                *(nn.Linear(4096, 4096), nn.ReLU(), nn.Dropout()),
                nn.Linear(4096, num_classes),
            )

    def forward(self, x: Tensor) -> Tensor:
        x = self.features(x)
        x = self.avgpool(x) if self.with_pool else x
        return self.classifier(x.flatten(1)) if self.num_classes > 0 else x


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> nn.Sequential:
    """The features: a 3x3 convolution for each number of channels, and a pool for each `'M'`."""
    layers: list[nn.Layer] = []
    channels = 3
    for each in cfg:
        if each == "M":
            layers.append(nn.MaxPool2D(2, 2))
        else:
            conv, channels = nn.Conv2D(channels, int(each), 3, padding=1), int(each)
            layers += [conv, *([nn.BatchNorm2D(channels)] if batch_norm else []), nn.ReLU()]
    return nn.Sequential(*layers)


def _variant(name: str, depths: Sequence[int], is_published: bool = False) -> Callable[..., VGG]:
    plan: list[int | str] = []
    for width, depth in zip((64, 128, 256, 512, 512), depths, strict=True):
        plan += [*[width] * depth, "M"]

    def build(pretrained: bool = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
        """Paddle's ImageNet weights exist for 16 and 19 layers, without `batch_norm`."""
        model = VGG(make_layers(plan, batch_norm), **kwargs)
        url = HAPI.format(name) if is_published and not batch_norm else None
        return with_weights(model, f"{name}({batch_norm=})", url) if pretrained else model

    build.__name__ = build.__qualname__ = name
    return build


vgg11 = _variant("vgg11", (1, 1, 2, 2, 2))
vgg13 = _variant("vgg13", (2, 2, 2, 2, 2))
vgg16 = _variant("vgg16", (2, 2, 3, 3, 3), is_published=True)
vgg19 = _variant("vgg19", (2, 2, 4, 4, 4), is_published=True)
