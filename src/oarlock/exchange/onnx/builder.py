"""Adds nodes to an ONNX graph, and the two ways in which a rule is declared."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oarlock.core import dtypes
from oarlock.exchange.signatures import PADDLE_OPS, Unwritable

_Function = TypeVar("_Function", bound=Callable[..., Any])
TRANSLATIONS: dict[str, Callable[..., Any]] = {}
REWRITES: dict[str, Callable[..., Any]] = {}
_GIVE_BOOLS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf")
_GIVE_INDICES = ("Shape", "Size", "NonZero", "ArgMax", "ArgMin")


def _declaring(table: dict[str, Any], names: Sequence[str]) -> Callable[[_Function], _Function]:
    def declare(rule: _Function) -> _Function:
        table.update({PADDLE_OPS[name].name: rule for name in names})
        return rule

    return declare


def translates(*names: str) -> Callable[[_Function], _Function]:
    """The rule takes a builder and the op's arguments, by name, and adds the op's nodes."""
    return _declaring(TRANSLATIONS, names)


def rewrites(*names: str) -> Callable[[_Function], _Function]:
    """The rule takes the op's arguments, by name, and computes its results with simpler ops of
    ours. Or it gives a dict of arguments to change, and the op is then translated."""
    return _declaring(REWRITES, names)


class Wire(NamedTuple):
    """A value in the ONNX graph. Only an op's own operands have a `shape`."""

    name: str
    dtype: dtypes.dtype
    shape: tuple[int, ...] = ()


def computed_in(dtype: dtypes.dtype) -> dtypes.dtype:
    """ONNX Runtime has next to no kernels for bfloat16."""
    return dtypes.float32 if dtype is dtypes.bfloat16 else dtype


def element_type(dtype: dtypes.dtype) -> int:
    if dtype is dtypes.bfloat16:
        return onnx.TensorProto.BFLOAT16
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype.label))


def fixed(value: Any, name: str) -> Any:
    """An argument that ONNX takes as an attribute."""
    if isinstance(value, Wire):
        raise Unwritable(f"its {name} is a tensor")
    return value


class Builder:
    """`g.Add(x, 1)` adds a node. A number takes the dtype of the other operands, a list is of
    int64, and None leaves an operand out."""

    def __init__(self, opset: int) -> None:
        self.opset = self.needed_opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[Any, onnx.TensorProto] = {}
        # Each is a zero that cannot be computed if an assertion fails.
        self.assertions: list[Wire] = []
        self._numbers = itertools.count()

    def __getattr__(self, op: str) -> Callable[..., Wire]:
        return functools.partial(self._single, op)

    def _single(self, op: str, *operands: Any, dtype: Any = None, **attributes: Any) -> Wire:
        if dtype is None:
            given = dtypes.bool if op in _GIVE_BOOLS else _data_type(op, operands)
            dtype = dtypes.int64 if op in _GIVE_INDICES else given
        return self.several(op, operands, [dtype], **attributes)[0]

    def several(
        self, op: str, operands: Sequence[Any], types: Sequence[dtypes.dtype], **attributes: Any
    ) -> list[Wire]:
        self.needs(next(n for n in itertools.count(self.opset) if onnx.defs.has(op, n)))
        names = ["" if x is None else self._operand(x, op, operands).name for x in operands]
        results = [self.new(op, each) for each in types]
        attributes.setdefault("name", results[0].name)
        self.nodes.append(helper.make_node(op, names, [x.name for x in results], **attributes))
        return results

    def _operand(self, given: Any, op: str, operands: Sequence[Any]) -> Wire:
        if isinstance(given, Wire):
            return given
        if isinstance(given, list | tuple):
            return self.constant(given, dtypes.int64)
        return self.constant(given, _data_type(op, operands))

    def new(self, hint: str, dtype: dtypes.dtype) -> Wire:
        return Wire(f"/{hint}_{next(self._numbers)}", dtype)

    def needs(self, opset: int) -> None:
        self.needed_opset = max(self.needed_opset, opset)

    def constant(self, value: Any, dtype: dtypes.dtype) -> Wire:
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(dtype.label)
        if (key := (dtype, array.shape, array.tobytes())) not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, self.new("constant", dtype).name)
        return Wire(self.constants[key].name, dtype, array.shape)

    def cast(self, x: Wire, dtype: dtypes.dtype) -> Wire:
        if x.dtype is dtype:
            return x
        return self.Cast(x, to=element_type(dtype), dtype=dtype)._replace(shape=x.shape)

    def scalar(self, value: Any, dtype: dtypes.dtype) -> Wire:
        if not isinstance(value, Wire):
            return self.constant(value, dtype)
        return self.cast(self.Reshape(value, []) if value.shape else value, dtype)

    def integers(self, value: Any) -> Wire:
        if isinstance(value, Wire):
            return self.cast(value, dtypes.int64)
        return self.constant(list(value), dtypes.int64)

    def reduced(self, op: str, x: Wire, axes: Any, keepdims: bool) -> Wire:
        """No axes means all of them."""
        if not isinstance(axes, Wire) and not axes:
            return self._single(op, x, keepdims=int(keepdims))
        if op == "ReduceSum" or self.opset >= 18 or isinstance(axes, Wire):
            self.needs(13 if op == "ReduceSum" else 18)
            return self._single(op, x, self.integers(axes), keepdims=int(keepdims))
        return self._single(op, x, axes=list(axes), keepdims=int(keepdims))


def _data_type(op: str, operands: Sequence[Any]) -> Any:
    return next((x.dtype for x in operands[op == "Where" :] if isinstance(x, Wire)), None)
