"""Turns a kernel's body into machine code, through a cache on disk."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from llvmlite import binding

from oarlock.backends.cpu.native.emitter import ENTRY_POINT, emit, emit_routine
from oarlock.core import caches
from oarlock.kernels import host

_WORKER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# In the large model, each use of a constant would first load its 64-bit address.
_CODE_MODEL = ("pic", "small")
_LOADABLE_FORMATS = (b"\x7fELF", b"\xcf\xfa\xed\xfe")  # How ELF and Mach-O begin.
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
    return _loaded(_object(emit, body, variant))


@functools.cache
def routine(body: Callable[..., Any], *variant: Hashable) -> Kernel:
    """As `compiled`, for code that kernels call by its `address`."""
    return _loaded(_object(emit_routine, body, variant))


def _object(write: Callable[..., str], body: Callable[..., Any], variant: Any) -> bytes:
    """It is kept under its text, and since writing that takes a while, also under its name."""
    toolchain = host.target(), _CODE_MODEL, binding.llvm_version_info
    name = caches.installation(), write.__name__, body.__module__, body.__qualname__, variant
    # A closure, or an object that prints as its address, is not told by its name.
    is_plain = "<" not in body.__qualname__ and " at 0x" not in repr(variant)
    is_named = is_plain and body.__module__.startswith("oarlock.")
    if is_named and (code := caches.read((name, toolchain))):
        return code
    text = write(lambda emitter: body(emitter, *variant))
    if (code := caches.read((text, *toolchain))) is None:
        with _llvm:
            code = build(text)
        caches.write((text, *toolchain), code)
    if is_named:
        caches.write((name, toolchain), code)
    return code


def _loaded(code: bytes) -> Kernel:
    with _llvm:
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


def _machine() -> binding.TargetMachine:
    triple, cpu, features = host.target()
    if triple == binding.get_process_triple():  # The others' code would be paged in for nothing.
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
    else:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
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
