"""Compiles a kernel's source, and launches it.

Every argument is a 64-bit word, addresses too. So a kernel has one compiled form, a launch looks at
no tensor, and the promises that make it fast are in its source.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import linecache
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource

IS_INTERPRETED: bool = triton.knobs.runtime.interpret
_OPTIONS = {
    "sanitize_overflow": False,  # The noise and the codes rely on integers that wrap around.
    "enable_fp_fusion": False,  # A product is rounded, and overflows, before it is added to.
}
# Triton 3.6 runs a C compiler for each new list of argument types, so few lengths are used.
_WORDS_AT_ONCE = 8


class _Source(ASTSource):
    """One thread at a time reads its source: Python 3.11's parser fails if two overlap."""

    _parsing = threading.RLock()

    def hash(self) -> str:
        with self._parsing:
            return super().hash()

    def make_ir(self, *arguments: Any) -> Any:
        with self._parsing:
            return super().make_ir(*arguments)


class Kernel:
    """Triton keeps what it compiles on disk."""

    def __init__(self, name: str, parameters: Sequence[str], body: str, warps: int) -> None:
        self.name, self.parameters, self.warps = name, parameters, warps
        self._padding = (0,) * (-len(parameters) % _WORDS_AT_ONCE)
        names = [*parameters, *(f"unused{at}" for at in range(len(self._padding)))]
        self.source = f"def {name}({', '.join(names)}):\n{body}\n"
        self._started: dict[torch.device, Future[Any]] = {}
        self._compiled: dict[torch.device, Any] = {}

    @functools.cached_property
    def _function(self) -> Any:
        # Triton reads a function's source through `inspect`.
        file = f"<oarlock {self.name} {hashlib.sha256(self.source.encode()).hexdigest()[:16]}>"
        linecache.cache[file] = (len(self.source), None, self.source.splitlines(True), file)
        scope: dict[str, Any] = {"tl": tl, "__name__": __name__}
        exec(compile(self.source, file, "exec"), scope)
        return triton.jit(scope[self.name])

    def compiled_for(self, target: Any) -> Any:
        """No GPU need be present."""
        source = _Source(self._function, dict.fromkeys(self._function.arg_names, "i64"))
        return triton.compile(source, target, _OPTIONS | {"num_warps": self.warps})

    def start_compiling(self, device: torch.device) -> None:
        """In another thread. If that fails, the first launch tries again, and raises."""
        if not (IS_INTERPRETED or device in self._started):
            with contextlib.suppress(Exception):
                self._started[device] = _compilers().submit(self.compiled_for, _target_of(device))

    def run(self, programs: int, words: Sequence[int], device: torch.device) -> None:
        """On the current stream of `device`, which must be the current device."""
        if IS_INTERPRETED:
            self._function[(programs,)](*words, *self._padding)
            return
        if device not in self._compiled:  # Each device loads its own copy.
            started = self._started.get(device)
            is_done = started is not None and started.exception() is None
            self._compiled[device] = (
                started.result() if started and is_done else self.compiled_for(_target_of(device))
            )
        self._compiled[device][programs, 1, 1](*words, *self._padding)

    def launch(self, programs: int, arguments: Mapping[str, torch.Tensor | int]) -> None:
        """`run`, from any current device, with each tensor's address."""
        given = [arguments[name] for name in self.parameters]
        device = next(each.device for each in given if isinstance(each, torch.Tensor))
        if programs:
            with torch.accelerator.device_index(device.index):
                self.run(
                    programs, [x if isinstance(x, int) else x.data_ptr() for x in given], device
                )


_kernels: dict[tuple[Sequence[str], str, int], Kernel] = {}


def kernel_of(name: str, parameters: tuple[str, ...], body: str, warps: int) -> Kernel:
    """Equal code is one kernel, under the first name that it had."""
    key = parameters, body, warps
    return _kernels.get(key) or _kernels.setdefault(key, Kernel(name, *key))


def _target_of(device: torch.device) -> Any:
    with torch.accelerator.device_index(device.index):
        return triton.runtime.driver.active.get_current_target()


@functools.cache
def _compilers() -> ThreadPoolExecutor:
    """Triton lets go of Python's lock for much of its work."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 16), "oarlock-triton")
