"""Lists the PyTorch kernels that are given half tensors."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.op import tensors_in


class HalfKernels(TorchDispatchMode):
    """Inside its block, `names` collects all but the views and the pointwise ones."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        is_plain = kernel.is_view or torch.Tag.pointwise in kernel.tags
        if not is_plain and any(each.dtype in HALF_TYPES for each in tensors_in(args)):
            self.names.add(kernel.overloadpacket.__name__)
        return kernel(*args, **(kwargs or {}))
