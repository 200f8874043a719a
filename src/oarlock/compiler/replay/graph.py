"""One program's launches for one set of layouts and addresses."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

import torch

from oarlock.compiler.codegen import Code
from oarlock.compiler.regions import tracing_after
from oarlock.compiler.replay.obstacles import Lookout
from oarlock.core import graph_memory
from oarlock.core.torch_private import increment_versions
from oarlock.fusion import arena
from oarlock.fusion.graphs import Graphs

Tensors = list[torch.Tensor]


class Graph:
    """The inputs at the positions `copied` pass through buffers of its own, and it reads the rest
    where they lie. Results are copied out, so nothing that a caller holds lies in the pool."""

    _launch: Callable[[], None]

    def __init__(
        self,
        code: Code,
        device: torch.device,
        inputs: Tensors,
        copied: Sequence[int],
        written: Collection[int],
    ) -> None:
        self._code, self._memory = code, graph_memory.GraphMemory(device)
        self._lookout = Lookout(self._memory)
        with torch.inference_mode(False):
            self._buffers = {at: _empty_like(inputs[at]) for at in copied}
        self._copied_back = [at for at in copied if at in written]
        self._written_in_place = [at for at in written if at not in self._buffers]
        self._results: Tensors = []

    def rehearse(self, graphs: Graphs, inputs: Tensors) -> tuple[Tensors, str | None]:
        """A real run, just as it would be captured. Gives its results, and any obstacle."""
        self._load(inputs)
        with graphs.rehearsal(self._lookout.note), self._as_captured():
            results = self._code.run(self._operands(inputs))
        return self._unload(inputs, results), self._lookout.obstacle

    def capture(self, graphs: Graphs, inputs: Tensors) -> int:
        """Changes no tensor. Gives the bytes that it took from the device."""

        def launch() -> None:
            self._results = self._code.run(self._operands(inputs))

        self._memory.reserve()
        arena.release()
        graphs.trim()
        before = graphs.usage().reserved
        try:
            with torch.inference_mode(False), self._as_captured(), _no_collection():
                self._launch = graphs.capture(launch)
        finally:
            arena.release()  # Its block lies in the pool.
        self._memory.fill()
        buffers = sum(each.untyped_storage().nbytes() for each in self._buffers.values())
        return max(graphs.usage().reserved - before, 0) + buffers

    def replay(self, inputs: Tensors) -> Tensors:
        self._load(inputs)
        self._launch()
        increment_versions([inputs[at] for at in self._written_in_place])
        return self._unload(inputs, self._results)

    def _operands(self, inputs: Tensors) -> Tensors:
        return [self._buffers.get(at, each) for at, each in enumerate(inputs)]

    @torch.no_grad()
    def _load(self, inputs: Tensors) -> None:
        for at, buffer in self._buffers.items():
            _copy(buffer, inputs[at])

    @torch.no_grad()
    def _unload(self, inputs: Tensors, results: Tensors) -> Tensors:
        for at in self._copied_back:
            _copy(inputs[at], self._buffers[at])
        return [_copy(_empty_like(each), each) for each in results]

    @contextmanager
    def _as_captured(self) -> Iterator[None]:
        """Autograd's thread for the device would see none of this thread's context. Some of
        PyTorch's ops choose other kernels while they are watched, so both runs must be."""
        token = graph_memory.active.set(self._memory)
        try:
            with tracing_after(0), torch.autograd.set_multithreading_enabled(False), self._lookout:
                yield
        finally:
            graph_memory.active.reset(token)


@contextmanager
def _no_collection() -> Iterator[None]:
    """The collector might destroy another graph, which would ruin the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _empty_like(x: torch.Tensor) -> torch.Tensor:
    """With the very same strides, which decide whether a reshape is a view."""
    return x.new_empty_strided(x.shape, x.stride())


def _copy(into: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """Both have the same strides. PyTorch refuses to write along one that is 0."""
    if 0 not in (strides := into.stride()):
        return into.copy_(source)
    distinct = tuple(slice(None if each else 1) for each in strides)
    into[distinct].copy_(source[distinct])
    return into
