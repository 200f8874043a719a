"""Every use of a PyTorch name that its releases do not promise to keep."""

from __future__ import annotations

from collections.abc import Sequence

import torch


def version(tensor: torch.Tensor) -> int:
    """A counter that rises with each in-place write to the tensor or a view of it."""
    return tensor._version


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def accumulate_gradients(
    outputs: Sequence[torch.Tensor], seeds: Sequence[torch.Tensor], retain_graph: bool
) -> None:
    """`torch.autograd.backward`, for seeds that are already checked."""
    torch.autograd.graph._engine_run_backward(
        tuple(outputs), tuple(seeds), retain_graph, False, (), True, True
    )


def extension_path() -> str:
    """The shared object through which PyTorch's OpenMP runtime can be found."""
    return torch._C.__file__
