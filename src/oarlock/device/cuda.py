"""`paddle.device.cuda`."""

import torch

from oarlock.core import heap

__all__ = ["empty_cache"]


def empty_cache() -> None:
    """Hands back the memory, on GPUs and on the host too, that was freed but kept for reuse."""
    heap.release_freed_memory()
    torch.cuda.empty_cache()
