"""The base of the transforms, and those that do the same to every image."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.vision.transforms import functional as F


class Compose:
    """Applies transforms in order."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data

    def __repr__(self) -> str:
        lines = "".join(f"\n    {each}" for each in self.transforms)
        return f"{type(self).__name__}({lines}\n)"


class BaseTransform:
    """Transforms an image, or a tuple whose first fields `keys` names.

    A field named 'image', 'boxes', 'mask' or 'coords' goes to the method `_apply_<name>`, and any
    other stays as it is. `self.params` holds what `_get_params` made for this call.
    """

    def __init__(self, keys: Sequence[str] | None = None) -> None:
        if keys is not None and (isinstance(keys, str) or not isinstance(keys, Sequence)):
            raise ValueError(f"keys must be a sequence of names, got {keys!r}")
        self.keys = ("image",) if keys is None else keys
        self.params: Any = None

    def __call__(self, inputs: Any) -> Any:
        fields = list(inputs) if isinstance(inputs, tuple) else [inputs]
        self.params = self._get_params(tuple(fields))
        for at, key in enumerate(self.keys[: len(fields)]):
            if (apply := self._get_apply(key)) is not None:
                fields[at] = apply(fields[at])
        return fields[0] if len(fields) == 1 else tuple(fields)

    def _get_params(self, inputs: tuple[Any, ...]) -> Any:
        return None

    def _get_apply(self, key: str) -> Any:
        apply = getattr(self, f"_apply_{key}", None)
        if apply is None and key in ("image", "boxes", "mask", "coords"):
            raise NotImplementedError(f"{type(self).__name__} does not define _apply_{key}")
        return apply


class ToTensor(BaseTransform):
    """`to_tensor`."""

    def __init__(self, data_format: str = "CHW", keys: Sequence[str] | None = None) -> None:
        super().__init__(keys)
        self.data_format = data_format

    def _apply_image(self, img: Any) -> Any:
        return F.to_tensor(img, self.data_format)


class Transpose(BaseTransform):
    """Reorders the axes of an array or a tensor. A Pillow image becomes an array."""

    def __init__(self, order: Sequence[int] = (2, 0, 1), keys: Sequence[str] | None = None) -> None:
        super().__init__(keys)
        self.order = order

    def _apply_image(self, img: Any) -> Any:
        return (img if F._is_tensor_image(img) else np.atleast_3d(img)).transpose(self.order)


class Normalize(BaseTransform):
    """`normalize`. One number stands for three, so it makes a grey image three channels."""

    def __init__(
        self,
        mean: F.Fill = 0.0,
        std: F.Fill = 1.0,
        data_format: str = "CHW",
        to_rgb: bool = False,
        keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(keys)
        self.mean: Any = mean if np.ndim(mean) else [mean] * 3
        self.std: Any = std if np.ndim(std) else [std] * 3
        self.data_format = data_format
        self.to_rgb = to_rgb

    def _apply_image(self, img: Any) -> Any:
        return F.normalize(img, self.mean, self.std, self.data_format, self.to_rgb)


class Resize(BaseTransform):
    """`resize`."""

    def __init__(
        self, size: F.Size, interpolation: str = "bilinear", keys: Sequence[str] | None = None
    ) -> None:
        super().__init__(keys)
        F.checked_size(size)
        self.size = size
        self.interpolation = interpolation

    def _apply_image(self, img: Any) -> Any:
        return F.resize(img, self.size, self.interpolation)


class CenterCrop(BaseTransform):
    """`center_crop`."""

    def __init__(self, size: F.Size, keys: Sequence[str] | None = None) -> None:
        super().__init__(keys)
        self.size = F.checked_size(size)

    def _apply_image(self, img: Any) -> Any:
        return F.center_crop(img, self.size)


class Pad(BaseTransform):
    """`pad`."""

    def __init__(
        self,
        padding: F.Size,
        fill: F.Fill = 0,
        padding_mode: str = "constant",
        keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(keys)
        F.checked_padding(padding, padding_mode)
        self.padding = padding
        self.fill = fill
        self.padding_mode = padding_mode

    def _apply_image(self, img: Any) -> Any:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(BaseTransform):
    """`to_grayscale`."""

    def __init__(self, num_output_channels: int = 1, keys: Sequence[str] | None = None) -> None:
        super().__init__(keys)
        self.num_output_channels = num_output_channels

    def _apply_image(self, img: Any) -> Any:
        return F.to_grayscale(img, self.num_output_channels)
