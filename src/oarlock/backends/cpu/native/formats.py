"""How each dtype is stored: its type in memory, and conversion to and from registers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from llvmlite import ir

from oarlock.backends.cpu.native.llvm import F16, F32, F64, I8, I16, I32, I64, constant, lanes_of
from oarlock.kernels import host

_Conversion = Callable[[ir.IRBuilder, ir.Value], ir.Value]


@dataclass(frozen=True)
class Format:
    stored: ir.Type
    decode: _Conversion
    encode: _Conversion
    # For a number that the dtype holds exactly, if that is quicker.
    truncate: _Conversion | None = None


def _unchanged(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return value


def _resized(instruction: str, element: ir.Type) -> _Conversion:
    return lambda builder, value: getattr(builder, instruction)(value, lanes_of(value, element))


def _decode_float16(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    if host.converts_float16():
        return builder.fpext(builder.bitcast(bits, lanes_of(bits, F16)), lanes_of(bits, F32))
    ints, floats = lanes_of(bits, I32), lanes_of(bits, F32)
    wide = builder.zext(bits, ints)
    size = builder.shl(builder.and_(wide, constant(ints, 0x7FFF)), constant(ints, 13))
    # The product moves the exponent to float32's bias, and normalises a subnormal number.
    finite = builder.fmul(builder.bitcast(size, floats), constant(floats, 2.0**112))
    is_finite = builder.icmp_unsigned("<", size, constant(ints, 0x7C00 << 13))
    special = builder.or_(size, constant(ints, 0x7F800000))
    size = builder.select(is_finite, builder.bitcast(finite, ints), special)
    sign = builder.shl(builder.and_(wide, constant(ints, 0x8000)), constant(ints, 16))
    return builder.bitcast(builder.or_(sign, size), floats)


def _encode_float16(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    if host.converts_float16():
        return builder.bitcast(builder.fptrunc(value, lanes_of(value, F16)), lanes_of(value, I16))
    ints = lanes_of(value, I32)
    bits, thirteen = builder.bitcast(value, ints), constant(ints, 13)
    size = builder.and_(bits, constant(ints, 0x7FFFFFFF))
    # Beside 0.5, float32's last bit is worth float16's smallest number, so the sum rounds to it.
    shifted = builder.fadd(builder.bitcast(size, value.type), constant(value.type, 0.5))
    code = builder.sub(builder.bitcast(shifted, ints), constant(ints, 0x3F000000))
    is_odd = builder.and_(builder.lshr(size, thirteen), constant(ints, 1))
    rounded = builder.add(size, builder.add(is_odd, constant(ints, 0xFFF - (112 << 23))))
    for least, chosen in (
        (113 << 23, builder.lshr(rounded, thirteen)),
        (143 << 23, constant(ints, 0x7C00)),
        (0x7F800001, constant(ints, 0x7E00)),
    ):
        code = builder.select(builder.icmp_signed(">=", size, constant(ints, least)), chosen, code)
    sign = builder.and_(builder.lshr(bits, constant(ints, 16)), constant(ints, 0x8000))
    return builder.trunc(builder.or_(sign, code), lanes_of(value, I16))


def _decode_bfloat16(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    ints = lanes_of(bits, I32)
    widened = builder.shl(builder.zext(bits, ints), constant(ints, 16))
    return builder.bitcast(widened, lanes_of(bits, F32))


def _encode_bfloat16(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Rounds to nearest, ties to even. The carry would turn some NaNs into zero or infinity."""
    ints = lanes_of(value, I32)
    bits, sixteen = builder.bitcast(value, ints), constant(ints, 16)
    is_odd = builder.and_(builder.lshr(bits, sixteen), constant(ints, 1))
    rounded = builder.lshr(builder.add(bits, builder.add(is_odd, constant(ints, 0x7FFF))), sixteen)
    is_nan = builder.fcmp_unordered("uno", value, value)
    chosen = builder.select(is_nan, constant(ints, 0x7FC0), rounded)
    return builder.trunc(chosen, lanes_of(value, I16))


def _truncate_bfloat16(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    ints = lanes_of(value, I32)
    upper = builder.lshr(builder.bitcast(value, ints), constant(ints, 16))
    return builder.trunc(upper, lanes_of(value, I16))


FORMATS = {
    torch.float64: Format(F64, _unchanged, _unchanged),
    torch.float32: Format(F32, _unchanged, _unchanged),
    torch.float16: Format(I16, _decode_float16, _encode_float16),
    torch.bfloat16: Format(I16, _decode_bfloat16, _encode_bfloat16, _truncate_bfloat16),
    torch.int64: Format(I64, _unchanged, _unchanged),
    torch.int32: Format(I32, _unchanged, _unchanged),
    torch.int8: Format(I8, _resized("sext", I32), _resized("trunc", I8)),
    torch.uint8: Format(I8, _resized("zext", I32), _resized("trunc", I8)),
    torch.bool: Format(I8, _resized("zext", I32), _resized("trunc", I8)),
}
