"""CUDA's graphs, acted by the CPU.

A capture changes no tensor. It notes each PyTorch kernel and each Triton launch, with raw addresses
and the scalar arguments of that moment, and a replay runs those alone. As on a GPU, a graph keeps
nothing alive, moves no version counter, and overwrites the memory of every other graph.
"""

import ctypes
import weakref
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from triton.runtime.interpreter import InterpretedFunction

from oarlock import backends
from oarlock.compiler.recomputing import Draws
from oarlock.core import graph_memory
from oarlock.fusion.graphs import Usage
from oarlock.kernels.transcripts import Transcript
from oarlock.kernels.widening import needs_widening

aten = torch.ops.aten
_ALLOCATING = {aten.empty, aten.empty_strided, aten.empty_like, aten.empty_permuted}
_ALLOCATING |= {aten.new_empty, aten.new_empty_strided}
_READING = {torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.item, torch.Tensor.__bool__}
_run_kernel = InterpretedFunction.run


def _tensors(values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and not x.is_meta]


def _start(x):
    return x.untyped_storage().data_ptr()


def _is_host_work():
    memory = graph_memory.active.get()
    return memory is not None and memory.is_uploading


class Pointer:
    """All that a graph knows of a tensor."""

    def __init__(self, x):
        storage = x.untyped_storage()
        self.address, self._size = storage.data_ptr(), storage.nbytes()
        self._owner = StorageWeakRef(storage)
        self.layout = x.dtype, x.storage_offset(), x.shape, x.stride()

    def tensor(self):
        dtype, *geometry = self.layout
        if not self._size:
            return torch.empty(geometry[1], dtype=dtype)
        assert not self._owner.expired(), "the graph uses memory that was freed"
        memory = (ctypes.c_uint8 * self._size).from_address(self.address)
        storage = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
        return torch.empty(0, dtype=dtype).set_(storage, *geometry)


class Launch(NamedTuple):
    kernel: object
    arguments: tuple  # Positional and named, with a `Pointer` for each tensor.
    results: dict  # Where each new one goes, by its position.
    draw: int | None  # The generator's offset from where the replay finds it.

    def signature(self):
        """Everything but the addresses."""
        layouts = tree_map_only(Pointer, lambda x: x.layout, self.arguments)
        return repr((self.kernel, tree_map_only(int, lambda x: min(x, 1 << 32), layouts)))


class StandInGraph:
    def __init__(self, siblings):
        self.launches, self.pool, self.offset, self.replays = [], {}, 0, 0
        self.baked = []  # Host tensors, whose values a launch takes as numbers.
        self._siblings = siblings

    def note(self, kernel, arguments, results=(), draws=False):
        arguments, results = tree_map_only(torch.Tensor, Pointer, (arguments, dict(results)))
        self.launches.append(Launch(kernel, arguments, results, self.offset if draws else None))
        self.offset += draws

    def __call__(self):
        self.replays += 1
        with _disable_current_modes(), torch.no_grad():
            for storage in (x for graph in self._siblings for x in graph.pool.values()):
                ctypes.memset(storage.data_ptr(), 0xFF, storage.nbytes())
            states = {0: torch.get_rng_state()}
            for kernel, arguments, results, draw in self.launches:
                args, kwargs = tree_map_only(Pointer, Pointer.tensor, arguments)
                if draw is not None:
                    torch.set_rng_state(states[draw])
                if isinstance(kernel, InterpretedFunction):
                    _run_kernel(kernel, *args, **kwargs)
                    continue
                found = tree_leaves(kernel(*args, **kwargs))
                for at, home in results.items():
                    home.tensor().copy_(found[at])
                if draw is not None:
                    states[draw + 1] = torch.get_rng_state()
            torch.set_rng_state(states[self.offset])


class _Waits(TorchFunctionMode):
    """Reads and blocking uploads. A tensor that was made for `device="cpu"` is the host's."""

    def __init__(self, on_wait):
        super().__init__()
        self._on_wait, self.on_host = on_wait, {}

    def is_on_host(self, values):
        return all(_start(each) in self.on_host for each in _tensors(values))

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if _is_host_work():
            return result
        if func is torch.tensor and kwargs.get("device", "cpu") == "cpu":
            self.on_host[_start(result)] = result
        elif func is torch.tensor or (func in _READING and not self.is_on_host(args[0])):
            self._on_wait()
        elif (operands := _tensors((args, kwargs))) and self.is_on_host(operands):
            self.on_host.update((_start(each), each) for each in _tensors(result))
        return result


class _Recorder(TorchDispatchMode):
    def __init__(self, graph, waits):
        super().__init__()
        self._graph, self._waits = graph, waits

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        graph, kwargs = self._graph, kwargs or {}
        operands = _tensors((args, kwargs))
        is_view = func.is_view or func is aten._unsafe_view.default
        is_on_host = _is_host_work() or (operands and self._waits.is_on_host(operands))
        if is_view or is_on_host or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        if torch.Tag.data_dependent_output in func.tags:
            _not_permitted()
        # Only the results' layouts count, so the kernel gets copies of what lies outside the pool.
        originals = {}

        def spare(x):
            twin = x if x.is_meta or _start(x) in graph.pool else x.clone()
            originals[id(twin)] = x, twin
            return twin

        state = torch.get_rng_state()
        result = func(
            *tree_map_only(torch.Tensor, spare, args), **tree_map_only(torch.Tensor, spare, kwargs)
        )
        draws = not torch.equal(state, torch.get_rng_state())
        torch.set_rng_state(state)
        new = {
            at: x
            for at, x in enumerate(tree_leaves(result))
            if _tensors(x) and id(x) not in originals
        }
        graph.pool.update((_start(x), x.untyped_storage()) for x in new.values())
        graph.baked += [each for each in operands if self._waits.is_on_host(each)]
        if func.overloadpacket in _ALLOCATING:
            return result.zero_()
        if operands or new:
            graph.note(func, (args, kwargs), new, draws)
        return tree_map_only(torch.Tensor, lambda x: originals.get(id(x), [x])[0], result)


def _is_half(x):
    return x.dtype.is_floating_point and x.itemsize == 2 and not x.is_meta


def _not_permitted():
    raise RuntimeError("operation not permitted when stream is capturing")


class StandInGraphs:
    """A `Graphs`, and its device's generator, whose state during a capture is an offset."""

    def __init__(self, monkeypatch):
        self.alive, self.captures, self.capacity = weakref.WeakSet(), 0, 1 << 40
        self._capturing = None
        monkeypatch.setattr(backends, "graphs_for", lambda device: self)
        monkeypatch.setattr(
            InterpretedFunction, "run", lambda *args, **kwargs: self._launch(*args, **kwargs)
        )
        # Kernels take a GPU's branches, but half operands still avoid PyTorch's CPU kernels.
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
        monkeypatch.setattr(needs_widening, "__code__", _is_half.__code__)
        monkeypatch.setattr(Draws, "on_accelerators", lambda: Draws([self]))
        for name in ("writing", "again"):
            monkeypatch.setattr(Transcript, name, lambda _: nullcontext())

    def _launch(self, kernel, *args, **kwargs):
        if self._capturing is None or kwargs["warmup"]:
            return _run_kernel(kernel, *args, **kwargs)
        return self._capturing.note(kernel, (args, kwargs))

    def get_state(self):
        return torch.get_rng_state() if self._capturing is None else self._capturing.offset

    def set_state(self, state):
        if self._capturing is None:
            torch.set_rng_state(state)
        else:
            self._capturing.offset = state

    def is_capturing(self):
        return self._capturing is not None

    def turn(self):
        return nullcontext()

    def rehearsal(self, on_wait):
        return _Waits(on_wait)

    def capture(self, launch):
        graph = StandInGraph(self.alive)
        with self._recording(graph):
            launch()
        self.alive.add(graph)
        self.captures += 1
        return graph

    @contextmanager
    def _recording(self, graph):
        self._capturing = graph
        try:
            with _Waits(_not_permitted) as waits, _Recorder(graph, waits):
                yield
        finally:
            self._capturing = None

    def trim(self):
        pass

    def usage(self):
        reserved = sum(x.nbytes() for graph in self.alive for x in graph.pool.values())
        return Usage(reserved, self.capacity)
