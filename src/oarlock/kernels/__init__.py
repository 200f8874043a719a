"""Tuned code on plain PyTorch tensors. Each kernel has a plain twin that serves other devices."""

from oarlock.kernels import (
    forking,  # noqa: F401 (it must see forks that precede any launch)
    tensor_memory,  # noqa: F401 (it must precede any backward pass)
)
