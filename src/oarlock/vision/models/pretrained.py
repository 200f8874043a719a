"""Models with the ImageNet weights that Paddle publishes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from oarlock import nn
from oarlock.checkpoint import load
from oarlock.utils.download import get_weights_path_from_url

HAPI = "https://paddle-hapi.bj.bcebos.com/models/{}.pdparams"
CLASSIFIERS = "https://paddle-imagenet-models-name.bj.bcebos.com/dygraph/{}_pretrained.pdparams"

Model = TypeVar("Model", bound=nn.Layer)


def with_weights(model: Model, name: str, url: str | None) -> Model:
    """Downloads the weights once. A head for other classes keeps its own."""
    if url is None:
        raise ValueError(f"no weights are published for {name}: use pretrained=False")
    weights = load(get_weights_path_from_url(url))
    if model.num_classes != 1000:
        shapes = {key: list(each.shape) for key, each in model.state_dict().items()}
        weights = {key: x for key, x in weights.items() if shapes.get(key) == list(x.shape)}
    model.set_state_dict(weights)
    return model


def constructor(
    name: str, url: str, family: Callable[..., Model], *args: Any, **fixed: Any
) -> Callable[..., Model]:
    """The public function for one member of a family."""

    def build(pretrained: bool = False, **kwargs: Any) -> Model:
        """`pretrained` loads Paddle's ImageNet weights, which it downloads once."""
        model = family(*args, **(kwargs | fixed))
        return with_weights(model, name, url) if pretrained else model

    build.__name__ = build.__qualname__ = name
    return build


def scaled_constructor(name: str, url: str, family: Callable[..., Model]) -> Callable[..., Model]:
    """The same, for a family whose widths are multiplied by `scale`."""

    def build(pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> Model:
        """`pretrained` loads Paddle's ImageNet weights, which exist for a `scale` of 1."""
        model, published = family(scale, **kwargs), url if scale == 1 else None
        return with_weights(model, f"{name} at scale {scale}", published) if pretrained else model

    build.__name__ = build.__qualname__ = name
    return build
