"""CUDA's graphs. `compiler/replay/` decides what goes into one, and when."""

from __future__ import annotations

import contextlib
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from oarlock.core.torch_private import drop_cublas_workspaces, stop_allocating_to_pool
from oarlock.fusion.graphs import Usage

_WAITED = "called a synchronizing CUDA operation"


class CudaGraphs:
    """A `Graphs`. One thread uses it at a time."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # The default stream cannot be captured, and graphs that share a pool must share a stream.
        self._side, self._latest = torch.cuda.Stream(device), torch.cuda.current_stream(device)
        self._pool: Any = None
        self._in_pool: weakref.WeakSet[torch.cuda.CUDAGraph] = weakref.WeakSet()
        self._failed: list[torch.cuda.CUDAGraph] = []

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        if (stream := torch.cuda.current_stream(self._device)) != self._latest:
            stream.wait_stream(self._latest)
            self._latest = stream
        yield

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        self._side.wait_stream(self._latest)
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(self._side):
                yield
        finally:
            self._latest.wait_stream(self._side)

    @contextlib.contextmanager
    def rehearsal(self, on_wait: Callable[[], None]) -> Iterator[None]:
        """A wait inside a kernel would ruin a capture, and only this debugging mode shows one."""
        usual, thread = torch.cuda.get_sync_debug_mode(), threading.get_ident()
        show_as_usual = warnings.showwarning

        def show(message: Any, *rest: Any, **named: Any) -> None:
            if _WAITED not in str(message):
                show_as_usual(message, *rest, **named)
            elif threading.get_ident() == thread:  # The mode is the whole process's.
                on_wait()

        with warnings.catch_warnings(), self._aside():
            warnings.showwarning = show
            warnings.filterwarnings("always", f".*{_WAITED}")
            warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
            torch.cuda.set_sync_debug_mode(max(usual, 1))
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode(usual)

    def capture(self, launch: Callable[[], None]) -> Callable[[], None]:
        # A pool cannot be used again once its last graph is gone.
        if not (others := list(self._in_pool)):
            self._pool = torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        with self._aside(), _own_workspaces():
            # Other threads, such as a loader's, may go on using the device.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                launch()
            finally:
                self._end(graph)
        self._in_pool.update([*others, graph])
        return graph.replay

    def _end(self, graph: torch.cuda.CUDAGraph) -> None:
        """After a failure the allocators still point at the graph, and the generator refuses to
        draw until another capture has ended."""
        try:
            graph.capture_end()
        except RuntimeError:
            self._failed.append(graph)
            self._in_pool.clear()
            with contextlib.suppress(RuntimeError):  # Newer releases have stopped by themselves.
                stop_allocating_to_pool(self._device, self._pool)
            sound = torch.cuda.CUDAGraph()
            sound.capture_begin(capture_error_mode="thread_local")
            torch.zeros(1, device=self._device)
            sound.capture_end()
            raise

    def trim(self) -> None:
        torch.cuda.empty_cache()

    def usage(self) -> Usage:
        reserved, (free, _) = (
            torch.cuda.memory_reserved(self._device),
            torch.cuda.mem_get_info(self._device),
        )
        return Usage(reserved, free + reserved - torch.cuda.memory_allocated(self._device))


@contextlib.contextmanager
def _own_workspaces() -> Iterator[None]:
    """Puts cuBLAS's workspace in the graph's pool. PyTorch frees a stream's usual one along with
    any graph that was captured there, and the others would go on writing to it."""
    drop_cublas_workspaces()
    try:
        yield
    finally:
        drop_cublas_workspaces()
