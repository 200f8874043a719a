"""Datasets of the image files in a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.io import Dataset
from oarlock.vision.datasets.files import PathLike
from oarlock.vision.images import get_image_backend, image_load

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def default_loader(path: str) -> Any:
    """The image in RGB, as the current backend holds it."""
    if get_image_backend() == "cv2":
        return image_load(path)[..., ::-1].copy()
    with image_load(path, "pil") as image:
        return image.convert("RGB")


class _Folder(Dataset[Any]):
    samples: list[Any]

    def __init__(
        self,
        root: PathLike,
        loader: Callable[[str], Any] | None = None,
        extensions: Sequence[str] | None = None,
        transform: Callable[[Any], Any] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        if extensions is not None and is_valid_file is not None:
            raise ValueError("give extensions or is_valid_file, not both")
        self.root = root
        self.loader = loader or default_loader
        self.extensions = IMG_EXTENSIONS if extensions is None else extensions
        self.transform = transform
        self._is_valid_file = is_valid_file
        self.samples = self._find_samples(os.path.expanduser(root))
        if not self.samples:
            wanted = "is_valid_file accepts" if is_valid_file else f"ends in {self.extensions}"
            raise RuntimeError(f"found no file under {os.fspath(root)} that {wanted}")

    def __len__(self) -> int:
        return len(self.samples)

    def _find_samples(self, root: str) -> list[Any]:
        paths = (
            os.path.join(folder, name)
            for folder, _, names in sorted(os.walk(root, followlinks=True))
            for name in sorted(names)
        )
        given = [self.extensions] if isinstance(self.extensions, str) else self.extensions
        endings = tuple(each.lower() for each in given)
        return list(filter(self._is_valid_file or (lambda x: x.lower().endswith(endings)), paths))

    def _load(self, path: str) -> Any:
        image = self.loader(path)
        return image if self.transform is None else self.transform(image)


class ImageFolder(_Folder):
    """Every image below `root`, without labels. A sample is `[image]`."""

    def __getitem__(self, index: int) -> list[Any]:
        return [self._load(self.samples[index])]


class DatasetFolder(_Folder):
    """Images in a folder for each class. A sample is `(image, the index of its class's name)`."""

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, target = self.samples[index]
        return self._load(path), target

    def _find_classes(self, dir: str) -> tuple[list[str], dict[str, int]]:
        classes = sorted(entry.name for entry in os.scandir(dir) if entry.is_dir())
        return classes, {name: index for index, name in enumerate(classes)}

    def _find_samples(self, root: str) -> list[Any]:
        self.classes, self.class_to_idx = self._find_classes(root)
        find = super()._find_samples
        samples = [
            (path, index)
            for name, index in sorted(self.class_to_idx.items())
            for path in find(os.path.join(root, name))
        ]
        self.targets = [index for _, index in samples]
        return samples
