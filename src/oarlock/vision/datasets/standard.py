"""MNIST and CIFAR, from the files that their authors publish."""

from __future__ import annotations

import gzip
import io
import math
import os
import struct
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import numpy.typing as npt

from oarlock.checkpoint.unpickling import load_plain
from oarlock.core.dtypes import get_default_dtype
from oarlock.io import Dataset
from oarlock.vision.datasets.files import PathLike, located
from oarlock.vision.images import checked_backend, library

_UNSIGNED_BYTES = b"\x00\x00\x08"
_GZIP = b"\x1f\x8b"
_DAMAGE = (ValueError, EOFError, gzip.BadGzipFile, zlib.error)


class _Pictures(Dataset[tuple[Any, Any]]):
    def __init__(
        self, mode: str, transform: Callable[[Any], Any] | None, backend: str | None
    ) -> None:
        if mode.lower() not in ("train", "test"):
            raise ValueError(f"mode must be 'train' or 'test', got {mode!r}")
        self.mode = mode.lower()
        self.transform = transform
        self.backend = checked_backend(backend)
        self.dtype = get_default_dtype()

    def _sample(self, pixels: npt.NDArray[Any], label: Any) -> tuple[Any, Any]:
        is_pillow = self.backend == "pil"
        image = library("PIL.Image").fromarray(pixels.astype(np.uint8)) if is_pillow else pixels
        if self.transform is not None:
            image = self.transform(image)
        return (image if is_pillow else image.astype(self.dtype)), np.array(label, np.int64)


class MNIST(_Pictures):
    """28 x 28 grey digits, with labels of shape [1]. The IDX files may be gzipped.

    An image is a Pillow image for the backend 'pil', and a floating array for 'cv2'.
    """

    NAME = "mnist"

    def __init__(
        self,
        image_path: PathLike | None = None,
        label_path: PathLike | None = None,
        mode: str = "train",
        transform: Callable[[Any], Any] | None = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        part = "train" if self.mode == "train" else "t10k"
        self.image_path = located(
            image_path, "image_path", self.NAME, f"{part}-images-idx3-ubyte.gz"
        )
        self.label_path = located(
            label_path, "label_path", self.NAME, f"{part}-labels-idx1-ubyte.gz"
        )
        images, labels = _read_idx(self.image_path, 3), _read_idx(self.label_path, 1)
        if len(images) != len(labels):
            raise ValueError(
                f"{self.image_path} has {len(images)} images, but {self.label_path} has "
                f"{len(labels)} labels"
            )
        self._size = images.shape[1:]
        self.images = images.reshape(len(images), math.prod(self._size)).astype(np.float32)
        self.labels = labels[:, None].astype(np.int64)

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        return self._sample(self.images[idx].reshape(self._size).copy(), self.labels[idx])

    def __len__(self) -> int:
        return len(self.labels)


class FashionMNIST(MNIST):
    """28 x 28 grey pictures of clothes, in MNIST's format."""

    NAME = "fashion-mnist"


class Cifar10(_Pictures):
    """32 x 32 colour pictures in 10 classes, from the "python version" of the archive.

    An image is a Pillow image for the backend 'pil', and a floating HWC array for 'cv2'.
    """

    _archive, _training_files, _label_key = "cifar-10-python.tar.gz", "data_batch", "labels"

    def __init__(
        self,
        data_file: PathLike | None = None,
        mode: str = "train",
        transform: Callable[[Any], Any] | None = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        self.data_file = located(data_file, "data_file", "cifar", self._archive)
        prefix = self._training_files if self.mode == "train" else "test"
        try:
            batches = _read_batches(self.data_file, prefix)
            self.data = [
                sample
                for batch in batches
                for sample in zip(batch["data"], batch[self._label_key], strict=True)
            ]
        except (*_DAMAGE, tarfile.TarError, KeyError) as error:
            raise ValueError(
                f"{self.data_file} is not a whole {self._archive}: {error!r}"
            ) from error

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        pixels, label = self.data[idx]
        return self._sample(pixels.reshape(3, 32, 32).transpose(1, 2, 0).copy(), label)

    def __len__(self) -> int:
        return len(self.data)


class Cifar100(Cifar10):
    """32 x 32 colour pictures in 100 classes."""

    _archive, _training_files, _label_key = "cifar-100-python.tar.gz", "train", "fine_labels"


def _read_idx(path: Path, rank: int) -> npt.NDArray[np.uint8]:
    contents = path.read_bytes()
    try:
        if contents.startswith(_GZIP):
            contents = gzip.decompress(contents)
        magic, *shape = struct.unpack_from(f">4s{rank}I", contents)
        if magic != _UNSIGNED_BYTES + bytes([rank]):
            raise ValueError(f"it starts with {magic!r}")
        return np.frombuffer(contents, np.uint8, offset=4 + 4 * rank).reshape(shape)
    except (*_DAMAGE, struct.error) as error:
        raise ValueError(f"{path} is not a whole idx{rank}-ubyte file: {error}") from error


def _read_batches(path: Path, prefix: str) -> list[dict[str, Any]]:
    """The pickles in the archive whose names start with `prefix`, in the order of their names."""
    batches = {}
    with tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if (
                name.startswith(prefix)
                and member.isfile()
                and (file := archive.extractfile(member))
            ):
                batch = load_plain(io.BytesIO(file.read()), allowed=set())
                batches[name] = {os.fsdecode(key): each for key, each in batch.items()}
    if not batches:
        raise ValueError(f"no file's name starts with {prefix!r}")
    return [batches[name] for name in sorted(batches)]
