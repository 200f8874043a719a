"""Stands in for AVX-512's bfloat16 dot product and for AMX, so that any CPU runs their schedules.

Only the instructions are replaced, by plain arithmetic with the meaning that Intel documents.
"""

import contextlib

import pytest
import torch

from oarlock.backends.cpu import standalone
from oarlock.backends.cpu.kernels import amx
from oarlock.backends.cpu.native import jit
from oarlock.backends.cpu.native.emitter import Span
from oarlock.backends.cpu.native.values import Floats, Int
from oarlock.core import caches
from oarlock.kernels import host

F32, ROW = torch.float32, amx.SIDE * 4


def dot_add(first, second, total):
    for half in (lambda x: x << 16, lambda x: x & -(1 << 16)):
        x, y = (half(each.view(torch.int32)).view(F32) for each in (first, second))
        total = x.multiply_add(y, total)
    return total


def tile_instruction(k, name, *operands):
    if name == "ldtilecfg":
        k.tiles = k.scratch(8 * amx.SIDE * ROW)
    if name in ("ldtilecfg", "tilerelease"):
        return
    whole = Span(k.integer(0))

    def row_of(register, row):
        return k.tiles + register.constant * amx.SIDE * ROW + row * ROW

    with k.each(0, k.integer(amx.SIDE)) as row:
        own = row_of(operands[0], row)
        if name == "tilezero":
            k.store(own, F32, whole, k.floats(0))
        elif name == "tdpbf16ps":
            with k.each(0, k.integer(amx.SIDE)) as word:
                left = k.element(row_of(operands[1], row), F32, word)
                right = k.load(row_of(operands[2], word), F32, whole)
                k.store(own, F32, whole, dot_add(left, right, k.load(own, F32, whole)))
        else:
            start = Int(k.builder, k.builder.ptrtoint(operands[1], operands[2].type))
            memory = start + row * operands[2].constant
            source, target = (own, memory) if name == "tilestored64" else (memory, own)
            k.store(target, F32, whole, k.load(source, F32, whole))


def forget_kernels():
    for cache in (jit.compiled, jit.routine, standalone._schedule):
        cache.cache_clear()


@contextlib.contextmanager
def multiplying_pairs(on_matrix_unit):
    """The CPU's own instructions are used where it has them."""
    is_native = host.has_matrix_unit() if on_matrix_unit else host.multiplies_pairs(torch.bfloat16)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "has_matrix_unit", lambda: on_matrix_unit)
        if is_native:
            yield
            return
        features, installation = host.features() | {"avx512bf16"}, caches.installation()
        patch.setattr(host, "features", lambda: features)
        patch.setattr(host, "register_lanes", lambda: 16)
        patch.setattr(caches, "installation", lambda: f"{installation}, with stand-ins")
        patch.setattr(Floats, "dot_add", dot_add)
        patch.setattr(amx, "_instruction", tile_instruction)
        forget_kernels()
        try:
            yield
        finally:
            forget_kernels()
