"""Which layer is running. Looking up the stack costs nothing until a recorder asks."""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

from oarlock.core.errors import user_frame

# `Layer.__call__` puts its code here, since this floor cannot import it.
LAYER_CALLS: set[CodeType] = set()


def running_layer() -> Any:
    """The innermost layer that is being called, or None."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code in LAYER_CALLS:
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def running_layer_name() -> str | None:
    layer = running_layer()
    return None if layer is None else layer.full_name()


class Stack(NamedTuple):
    """The user's innermost frame, and the layers that are being called, innermost first."""

    frame: FrameType
    layers: list[Any]
    # How many of the layers were called from that frame, and so are Oarlock's own.
    built_in: int


def running_stack() -> Stack:
    users, _ = user_frame()
    layers, built_in = list[Any](), 0
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame is users:
            built_in = len(layers)
        elif frame.f_code in LAYER_CALLS:
            layers.append(frame.f_locals["self"])
        frame = frame.f_back
    return Stack(users, layers, built_in)
