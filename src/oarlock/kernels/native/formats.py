"""How each dtype is stored: its type in memory, and conversion to and from registers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from llvmlite import ir

from oarlock.kernels.native.values import F16, F32, F64, I16, I32, constant, vector

_Conversion = Callable[[ir.IRBuilder, ir.Value], ir.Value]


@dataclass(frozen=True)
class Format:
    stored: ir.Type
    decode: _Conversion
    encode: _Conversion


def _unchanged(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return value


def _decode_float16(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    return builder.fpext(builder.bitcast(bits, vector(F16)), vector(F32))


def _encode_float16(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.bitcast(builder.fptrunc(value, vector(F16)), vector(I16))


def _decode_bfloat16(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    widened = builder.shl(builder.zext(bits, vector(I32)), constant(I32, 16))
    return builder.bitcast(widened, vector(F32))


def _encode_bfloat16(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Rounds to nearest, ties to even. The carry would turn some NaNs into zero or infinity."""
    bits, sixteen = builder.bitcast(value, vector(I32)), constant(I32, 16)
    is_odd = builder.and_(builder.lshr(bits, sixteen), constant(I32, 1))
    rounded = builder.lshr(builder.add(bits, builder.add(is_odd, constant(I32, 0x7FFF))), sixteen)
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.trunc(builder.select(is_nan, constant(I32, 0x7FC0), rounded), vector(I16))


FORMATS = {
    torch.float64: Format(F64, _unchanged, _unchanged),
    torch.float32: Format(F32, _unchanged, _unchanged),
    torch.float16: Format(I16, _decode_float16, _encode_float16),
    torch.bfloat16: Format(I16, _decode_bfloat16, _encode_bfloat16),
}
