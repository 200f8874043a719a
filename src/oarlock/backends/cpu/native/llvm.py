"""Shorthands for LLVM's types, constants and intrinsics."""

from __future__ import annotations

from collections.abc import Iterable

from llvmlite import ir

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()


def lanes_of(vector: ir.Value, element: ir.Type) -> ir.VectorType:
    """The type that is as long as `vector`, with another element."""
    return ir.VectorType(element, vector.type.count)


def constant(type_: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(type_, [value] * type_.count)


def shuffled(builder: ir.IRBuilder, vector: ir.Value, lanes: Iterable[int]) -> ir.Value:
    chosen = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(chosen))(chosen))


def splat(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    undefined = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    return shuffled(builder, builder.insert_element(undefined, scalar, I32(0)), [0] * lanes)


def intrinsic(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """Calls LLVM's function `name`, which is declared on first use."""
    function = builder.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(result, [each.type for each in args])
        function = ir.Function(builder.module, signature, name)
    return builder.call(function, args)


def suffix(type_: ir.VectorType) -> str:
    """How an intrinsic's name spells a vector type."""
    return f"v{type_.count}{type_.element.intrinsic_name}"
