"""Reading image files into tensors."""

from __future__ import annotations

import io
import os

import numpy as np

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.vision.images import library

_MODES = {"unchanged": None, "gray": "L", "rgb": "RGB"}


def read_file(filename: str | os.PathLike[str], name: str | None = None) -> Tensor:
    """The file's bytes, as a uint8 vector."""
    return ops.to_tensor(np.fromfile(filename, np.uint8), place="cpu")


def decode_jpeg(x: Tensor, mode: str = "unchanged", name: str | None = None) -> Tensor:
    """A JPEG file's bytes as a uint8 CHW image: as stored, in 'gray' or in 'rgb'."""
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {[*_MODES]}, got {mode!r}")
    with library("PIL.Image").open(io.BytesIO(x.numpy().tobytes()), formats=["JPEG"]) as image:
        pixels = np.atleast_3d(image.convert(_MODES[mode]))
    return ops.to_tensor(pixels.transpose(2, 0, 1))
