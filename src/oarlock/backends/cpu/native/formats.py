"""How each dtype is stored: its type in memory, and conversion to and from registers."""

from __future__ import annotations

import math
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
    # `decode` of `encode`, if there is a quicker way.
    round: _Conversion | None = None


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


def _float8(dtype: torch.dtype) -> Format:
    """Both go by way of float16. e5m2 is its upper byte, and e4m3 a 256th of it, a bit along."""
    limits, is_e5m2 = torch.finfo(dtype), dtype is torch.float8_e5m2

    def decode(builder: ir.IRBuilder, codes: ir.Value) -> ir.Value:
        words = lanes_of(codes, I16)
        signed = builder.sext(codes, words)
        if is_e5m2:
            return _decode_float16(builder, builder.shl(signed, constant(words, 8)))
        bits = builder.and_(builder.shl(signed, constant(words, 7)), constant(words, ~0x4000))
        size = builder.and_(signed, constant(words, 0x7F))
        is_nan = builder.icmp_signed("==", size, constant(words, 0x7F))
        value = _decode_float16(builder, builder.select(is_nan, constant(words, 0x7E00), bits))
        return builder.fmul(value, constant(value.type, 256.0))

    def truncate(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        words = lanes_of(value, I16)
        if is_e5m2:
            code = builder.lshr(_encode_float16(builder, value), constant(words, 8))
            return builder.trunc(code, lanes_of(value, I8))
        bits = _encode_float16(builder, builder.fmul(value, constant(value.type, 1 / 256)))
        sign = builder.and_(builder.lshr(bits, constant(words, 8)), constant(words, 0x80))
        size = builder.and_(builder.lshr(bits, constant(words, 7)), constant(words, 0xFF))
        size = _least(builder, size, constant(words, 0x7F))
        return builder.trunc(builder.or_(sign, size), lanes_of(value, I8))

    def round_(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        """Beside a large enough number, float32's last bit is worth float8's."""
        ints, floats = lanes_of(value, I32), value.type
        bits = builder.bitcast(value, ints)
        size = builder.and_(bits, constant(ints, 0x7FFFFFFF))
        exponent = builder.and_(bits, constant(ints, 0x7F800000))
        lowest = constant(ints, (127 + int(math.log2(limits.tiny))) << 23)
        exponent = builder.select(builder.icmp_signed("<", exponent, lowest), lowest, exponent)
        exponent = _least(builder, exponent, constant(ints, (127 + 16) << 23))
        large = builder.add(exponent, constant(ints, (23 + int(math.log2(limits.eps))) << 23))
        large = builder.bitcast(large, floats)
        rounded = builder.fsub(builder.fadd(builder.bitcast(size, floats), large), large)
        overflows = builder.fcmp_ordered(">", rounded, constant(floats, limits.max))
        beyond = constant(floats, math.inf if is_e5m2 else math.nan)
        rounded = builder.bitcast(builder.select(overflows, beyond, rounded), ints)
        return builder.bitcast(builder.or_(rounded, builder.xor(bits, size)), floats)

    return Format(I8, decode, lambda b, value: truncate(b, round_(b, value)), truncate, round_)


def _least(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", x, y), x, y)


FORMATS = {
    torch.float64: Format(F64, _unchanged, _unchanged),
    torch.float32: Format(F32, _unchanged, _unchanged),
    torch.float16: Format(I16, _decode_float16, _encode_float16),
    torch.bfloat16: Format(I16, _decode_bfloat16, _encode_bfloat16, _truncate_bfloat16),
    torch.float8_e4m3fn: _float8(torch.float8_e4m3fn),
    torch.float8_e5m2: _float8(torch.float8_e5m2),
    torch.int64: Format(I64, _unchanged, _unchanged),
    torch.int32: Format(I32, _unchanged, _unchanged),
    torch.int8: Format(I8, _resized("sext", I32), _resized("trunc", I8)),
    torch.uint8: Format(I8, _resized("zext", I32), _resized("trunc", I8)),
    torch.bool: Format(I8, _resized("zext", I32), _resized("trunc", I8)),
}
