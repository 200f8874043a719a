"""3 x 3 matrices that take a point (x, y, 1) of a warped image to its source."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Matrix: TypeAlias = npt.NDArray[np.floating[Any]]


def affine(
    size: tuple[int, int],
    angle: float,
    translate: Sequence[float] = (0, 0),
    scale: float = 1.0,
    shear: Sequence[float] = (0, 0),
    center: Sequence[float] | None = None,
) -> Matrix:
    """For a shear, a clockwise turn and a scaling about `center`, and then a move."""
    turn, along_x, along_y = np.radians([angle, *shear])
    middle = np.divide(size[::-1], 2) if center is None else np.asarray(center, np.float64)
    cos, sin = math.cos(turn), math.sin(turn)
    forward = np.eye(3)
    forward[:2, :2] = (
        scale
        * np.array([[cos, -sin], [sin, cos]])
        @ np.array([[1, 0], [-math.tan(along_y), 1]])
        @ np.array([[1, -math.tan(along_x)], [0, 1]])
    )
    forward[:2, 2] = middle + translate - forward[:2, :2] @ middle
    return np.linalg.inv(forward)


def rotation(
    size: tuple[int, int], angle: float, center: Sequence[float] | None, expand: bool
) -> tuple[Matrix, tuple[int, int]]:
    """For an anticlockwise turn, with the new size, which holds the whole image if `expand`."""
    source_of = affine(size, -angle, center=center)
    if not expand:
        return source_of, size
    height, width = size
    corners = np.linalg.solve(source_of, [[0, width, width, 0], [0, 0, height, height], [1] * 4])
    # Rounding keeps a right angle from adding a row.
    corners = corners[:2].round(6)
    extent = np.ceil(corners.max(1)) - np.floor(corners.min(1))
    move = np.eye(3)
    move[:2, 2] = ((width, height) - extent) / 2
    return source_of @ move, (int(extent[1]), int(extent[0]))


def perspective(startpoints: Any, endpoints: Any) -> Matrix:
    """For the projection that takes four points to four others."""
    if not np.shape(startpoints) == np.shape(endpoints) == (4, 2):
        raise ValueError("startpoints and endpoints must each be four (x, y) pairs")
    equations = []
    for (u, v), (x, y) in zip(startpoints, endpoints, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    terms = np.linalg.lstsq(np.array(equations, np.float64), np.ravel(startpoints), rcond=None)[0]
    return np.append(terms, 1.0).reshape(3, 3)
