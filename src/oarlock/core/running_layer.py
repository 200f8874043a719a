"""Which layer is running. Looking up the stack costs nothing until a recorder asks."""

from __future__ import annotations

import sys
from types import CodeType, FrameType

# `Layer.__call__` puts its code here, since this floor cannot import it.
LAYER_CALLS: set[CodeType] = set()


def running_layer_name() -> str | None:
    """The full name of the innermost layer that is being called."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code in LAYER_CALLS:
            return frame.f_locals["self"].full_name()
        frame = frame.f_back
    return None
