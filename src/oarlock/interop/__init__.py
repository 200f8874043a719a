"""PyTorch beside Oarlock: tensors, layers and modules that share memory and one backward pass."""

from oarlock.interop.tensors import from_torch
from oarlock.interop.wrappers import as_layer, as_module

__all__ = ["as_layer", "as_module", "from_torch"]
