"""`meta` as a stand-in for any accelerator: it has no values, and here no float64 either.

On its own, `meta` also accepts operands from the CPU, which a real device would refuse.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import oarlock as paddle

aten = torch.ops.aten
_READS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2}
_FROM_HOST_DATA = {torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor}


class Unportable(AssertionError):
    pass


class Waits(AssertionError):
    """On a GPU, the host would stop here until the device's queue was empty."""


def _tensors(values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


class _Kernels(TorchDispatchMode):
    def __init__(self, may_upload):
        super().__init__()
        self.may_upload, self.calls = may_upload, []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, op = kwargs or {}, func.overloadpacket
        operands = _tensors((args, kwargs))
        on_device = [each for each in operands if each.is_meta]
        self.calls.append((op, [each.dtype for each in on_device]))
        if op is aten._to_copy:
            self._copy(args[0], kwargs.get("device") or args[0].device, kwargs.get("non_blocking"))
        elif op is aten.copy_:
            self._copy(args[1], args[0].device, any(args[2:]))
        elif on_device and (op in _READS or _has_mask(op, args)):
            raise Waits(f"{func} reads a value")
        elif on_device and any(each.is_cpu and each.ndim for each in operands):
            raise Unportable(f"{func} mixes devices")
        result = func(*args, **kwargs)
        if any(
            x.is_meta and x.dtype in (torch.float64, torch.complex128) for x in _tensors(result)
        ):
            raise Unportable(f"{func} gives float64")
        return result

    def _copy(self, source, destination, non_blocking):
        if source.is_meta and destination.type == "cpu":
            raise Waits("a value is copied to the host")
        if source.is_cpu and destination.type == "meta" and not (non_blocking or self.may_upload):
            raise Waits("a copy from the host blocks")


def _has_mask(op, args):
    return op is aten.index and any(each.dtype is torch.bool for each in _tensors(args[1]))


class _HostData(TorchFunctionMode):
    """`torch.tensor` makes a blocking copy, which on `meta` no kernel call shows."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func in _FROM_HOST_DATA and result.is_meta:
            data = args[func is torch.Tensor.new_tensor]
            if not (isinstance(data, torch.Tensor) and data.is_meta):
                raise Waits(f"{func.__name__} makes a copy from the host, which blocks")
        return result


@contextmanager
def strict_device(may_upload=False):
    """Gives the list of kernel calls. Work that is done once `may_upload` with blocking copies."""
    with paddle.device.device_guard("meta"), _Kernels(may_upload) as kernels:
        if may_upload:
            yield kernels.calls
        else:
            with _HostData():
                yield kernels.calls


class _NoReads(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        op = func.overloadpacket
        if op in _READS or _has_mask(op, args):
            raise Waits(f"{func} reads a value")
        return func(*args, **(kwargs or {}))


@contextmanager
def never_waiting():
    """For tensors that have values. A GPU finds every wait itself, and the CPU those that read."""
    if paddle.get_device().startswith("gpu"):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
    else:
        with _NoReads():
            yield
