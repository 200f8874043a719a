"""A device that has values, for a machine without one. It goes by the name `mps`.

Its tensors are the CPU's, but say otherwise to Python code. So the paths for other devices run,
and what a real device would refuse is refused: operands from two devices, and NumPy's view of its
memory. A tensor that C++ made unseen, such as a gradient, counts as the device's.
"""

import contextlib

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from oarlock.core import backends, deferred_errors, places, transfers

HOST, DEVICE = torch.device("cpu"), torch.device("mps", 0)
T = torch.Tensor
# These take operands from the host: copies, indices, and lengths or positions.
_MIXING = {
    *("copy_", "__getitem__", "__setitem__", "index_put", "index_put_", "tensor_split"),
    *("ctc_loss", "lstm", "gru", "rnn_tanh", "rnn_relu", "__set__", "__get__", "is_set_to"),
    *("view_as", "expand_as", "reshape_as", "new_tensor", "_has_compatible_shallow_copy_type"),
}
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray)


def _memory(x):
    with torch._C.DisableTorchFunction():
        return (x._values() if x.is_sparse else x).untyped_storage()


def _is_real(x):
    with torch._C.DisableTorchFunction():
        return x.is_cpu and (x.layout is torch.strided or x.is_sparse) and not x._is_zerotensor()


def _place(x):
    return getattr(_memory(x), "place", None) if _is_real(x) else None


def _put(result, place):
    for each in tree_leaves(result):
        if isinstance(each, T) and _is_real(each) and _place(each) is None:
            _memory(each).place = place
    return result


class _Simulation(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        operands = [x for x in tree_leaves((args, kwargs)) if isinstance(x, T) and _is_real(x)]
        if name == "__get__" and operands and _place(args[0]) != HOST:
            answers = {"device": DEVICE, "is_cpu": False}
            if func.__self__.__name__ in answers:
                return answers[func.__self__.__name__]
        if name in ("numpy", "__array__") and _place(args[0]) == DEVICE and not kwargs:
            raise TypeError("a device's tensor cannot be seen as an array")
        if name in ("to", "cpu"):
            return self._moved(func, args, kwargs)
        found = {_place(x) for x in operands if x.ndim or _place(x) != HOST}
        is_mixed = {HOST, DEVICE} <= found
        if is_mixed and (name not in _MIXING or ("item" in name and _place(args[0]) == HOST)):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        place = DEVICE if DEVICE in found else None if None in found else HOST
        if (asked := kwargs.get("device")) is not None and torch.device(asked).type != "meta":
            place, kwargs["device"] = DEVICE if torch.device(asked).type == "mps" else HOST, HOST
            if func in _FROM_DATA and operands:
                return self._moved(T.to, (func(*args, **kwargs), asked), {})
        if name.endswith("_like") and kwargs.pop("pin_memory", False):
            place = HOST
        result = func(*args, **kwargs)
        return result if place is None or name == "__get__" else _put(result, place)

    def _moved(self, func, args, kwargs):
        x, wanted = args[0], HOST if func is T.cpu else None

        def on_host(value):
            nonlocal wanted
            if isinstance(value, T):
                wanted = _place(value) or DEVICE if _is_real(value) else None
            elif torch.device(value).type in ("cpu", "mps"):
                wanted = HOST if torch.device(value).type == "cpu" else DEVICE
                return HOST
            return value

        rest, kwargs = tree_map_only((str, torch.device, T), on_host, (args[1:], kwargs))
        result, own = func(x, *rest, **kwargs), _place(x)
        if wanted is None:
            return result if own is None else _put(result, own)
        if result is x and wanted != (own or DEVICE):
            result = x.clone()
        return result if result is x else _put(result, wanted)


@contextlib.contextmanager
def simulated_device():
    """Makes it the current device."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("from_numpy", "frombuffer", "from_dlpack"):
            make = getattr(torch, name)
            patch.setattr(torch, name, lambda *a, make=make, **k: _put(make(*a, **k), HOST))
        patch.setattr(backends.Backend, "count", lambda self: int(self is backends.MPS))
        patch.setattr(backends, "mps_generator", lambda: torch.default_generator)
        patch.setattr(torch.mps, "synchronize", lambda: None)
        patch.setattr(torch, "Event", lambda device: _Done())
        patch.setattr(torch.accelerator, "current_stream", lambda device: None)
        patch.setattr(deferred_errors, "_ledgers", {})
        patch.setattr(places, "_current", DEVICE)
        with _Simulation():
            yield DEVICE
        transfers._sent_lately.cache_clear()


class _Done:
    def record(self, stream):
        pass

    def query(self):
        return True
