"""The product's inner loop on Intel's matrix unit, for bfloat16.

The unit has eight registers of 16 x 16 words. Four hold a block of sums, two the block's rows of
the left operand, and two its columns of the right. A register is loaded from evenly spaced rows,
so the left operand is always packed, with zeros up to a whole register of depth.
"""

from __future__ import annotations

import itertools
import struct

import torch
from llvmlite import ir

from oarlock.backends.cpu.kernels.product import LINE_BYTES, Registers, untagged
from oarlock.backends.cpu.kernels.sweep import SUMS_STRIDE
from oarlock.backends.cpu.native.emitter import Emitter, Span
from oarlock.backends.cpu.native.llvm import I8, I64, intrinsic
from oarlock.backends.cpu.native.values import Int

SIDE = 16
REGISTERS = Registers(rows=2 * SIDE, vectors=2, lanes=SIDE, is_paired=True)
_ROW_BYTES, _PANEL_STRIDE = SIDE * 4, REGISTERS.columns * 4
_SUMS = {cell: at for at, cell in enumerate(itertools.product(range(2), range(2)))}
_LEFT, _RIGHT = (4, 5), (6, 7)
# What `ldtilecfg` reads: palette 1, then each register's bytes in a row, then its rows.
_CONFIGURATION = struct.pack("<B15x8H16x8B8x", 1, *[_ROW_BYTES] * 8, *[SIDE] * 8)


def multiply(k: Emitter) -> None:
    """A routine in place of `product.multiply`."""
    left, _, _, rows, depth, panel, sums, tagged = k.parameters
    _, depth_before = untagged(tagged)
    with k.each(depth * REGISTERS.columns, _whole(depth) * REGISTERS.columns, SIDE) as at:
        k.store(panel, torch.float32, Span(at), k.floats(0))

    # PyTorch's kernels use the unit on the same threads, so it is taken and given back each time.
    _configure(k)
    with k.each(0, rows, REGISTERS.rows) as first:
        block = sums + first * SUMS_STRIDE
        places = {
            register: block + (down * SIDE * SUMS_STRIDE + across * _ROW_BYTES)
            for (down, across), register in _SUMS.items()
        }
        with k.when(depth_before.eq(0)):
            for register in places:
                _instruction(k, "tilezero", I8(register))
        with k.when(k.integer(0) < depth_before):
            for register, place in places.items():
                _move(k, "tileloadd64", register, place, SUMS_STRIDE)
        with k.each(0, depth, SIDE) as word:
            for (down, across), register in _SUMS.items():
                if across == 0:
                    # This hint leaves the first-level cache to the panel, which every block reads.
                    start = left + (first + down * SIDE) * LINE_BYTES + word * 4
                    _move(k, "tileloaddt164", _LEFT[down], start, LINE_BYTES)
                if down == 0:
                    start = panel + word * _PANEL_STRIDE + across * _ROW_BYTES
                    _move(k, "tileloadd64", _RIGHT[across], start, _PANEL_STRIDE)
                _instruction(k, "tdpbf16ps", I8(register), I8(_LEFT[down]), I8(_RIGHT[across]))
        for register, place in places.items():
            _move(k, "tilestored64", register, place, SUMS_STRIDE)
    _instruction(k, "tilerelease")


def _whole(depth: Int) -> Int:
    return depth.ceil_divide(SIDE) * SIDE


def _configure(k: Emitter) -> None:
    memory = k.scratch(len(_CONFIGURATION))
    for at, (word,) in enumerate(struct.iter_unpack("<q", _CONFIGURATION)):
        k.set_word(memory, at, k.integer(word))
    _instruction(k, "ldtilecfg", k.pointer(memory))


def _move(k: Emitter, name: str, register: int, address: Int, stride: int) -> None:
    _instruction(k, name, I8(register), k.pointer(address), I64(stride))


def _instruction(k: Emitter, name: str, *operands: ir.Value) -> None:
    intrinsic(k.builder, f"llvm.x86.{name}", ir.VoidType(), *operands)
