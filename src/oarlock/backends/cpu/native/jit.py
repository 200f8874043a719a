"""Turns a kernel's body into machine code, through a cache on disk."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llvmlite import binding

from oarlock.backends.cpu.native.emitter import ENTRY_POINT, emit, emit_routine
from oarlock.kernels import host

_WORKER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# In the large model, each use of a constant would first load its 64-bit address.
_CODE_MODEL = ("pic", "small")
_LOADABLE_FORMATS = (b"\x7fELF", b"\xcf\xfa\xed\xfe")  # How ELF and Mach-O begin.
_DIGEST_BYTES = hashlib.sha256().digest_size
# LLVM's context is not thread-safe, and a child must not inherit it in the middle of a change.
_llvm = threading.Lock()
# Each owns a kernel's code, which schedules know only by its address.
_engines: list[binding.ExecutionEngine] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_llvm.acquire, after_in_parent=_llvm.release, after_in_child=_llvm.release
    )


@dataclass(frozen=True)
class Kernel:
    """Loaded code. ctypes releases the GIL while `worker` runs."""

    worker: Callable[[Any], None]
    address: int


@functools.cache
def compiled(body: Callable[..., None], *variant: Hashable) -> Kernel:
    """The kernel that `body(emitter, *variant)` writes."""
    return _loaded(emit(lambda emitter: body(emitter, *variant)))


@functools.cache
def routine(body: Callable[..., Any], *variant: Hashable) -> Kernel:
    """As `compiled`, for code that kernels call by its `address`."""
    return _loaded(emit_routine(lambda emitter: body(emitter, *variant)))


def _loaded(text: str) -> Kernel:
    with _llvm:
        key = repr((text, host.target(), _CODE_MODEL, binding.llvm_version_info)).encode()
        path = cache_directory() / hashlib.sha256(key).hexdigest()
        code = _read(path)
        if code is None:
            code = build(text)
            _write(path, code)
        # LLVM would end the process over an object that it cannot link, or memory that cannot run.
        if not code.startswith(_LOADABLE_FORMATS):
            raise RuntimeError(f"LLVM cannot load its own objects for {host.target().triple}")
        binding.check_jit_execution()
        # llvmlite's memory manager puts code and constants side by side, as the small model needs.
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(), use_lmm=True)
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
        address = engine.get_function_address(ENTRY_POINT)
        if not address:
            raise RuntimeError("LLVM's loader lost a kernel's entry point")
        return Kernel(_WORKER(address), address)


def cache_directory() -> Path:
    if chosen := os.environ.get("OARLOCK_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "oarlock")


def _machine() -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    triple, cpu, features = host.target()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(cpu, ",".join(features), 3, *_CODE_MODEL, jit=True)


def build(text: str) -> bytes:
    """An object file for `host.target()`."""
    machine, module = _machine(), binding.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(2))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _read(path: Path) -> bytes | None:
    """A cached object file, if it is whole: running a damaged one could give wrong numbers."""
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    digest, code = contents[:_DIGEST_BYTES], contents[_DIGEST_BYTES:]
    return code if digest == hashlib.sha256(code).digest() else None


def _write(path: Path, code: bytes) -> None:
    # The cache only saves time, so a read-only or full disk is not an error.
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)
