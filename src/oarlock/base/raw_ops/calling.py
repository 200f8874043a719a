"""Calls the declaration of one of Paddle's ops with a user's arguments, rather than a file's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.access import become
from oarlock.core.dispatch import casting
from oarlock.core.tensor import Tensor
from oarlock.exchange.graph import Variable
from oarlock.exchange.messages import DTYPES
from oarlock.exchange.operands import as_argument
from oarlock.exchange.signatures import REQUIRED, Kind, PaddleOp, Unused
from oarlock.ir import Value
from oarlock.ir.operation import instances, mapped

RawOp = Callable[..., Any]
_VIEWS = ("flatten", "reshape", "squeeze", "transpose", "unsqueeze")
# Without a file to say otherwise, a quotient of integers is floating.
_FLOATING_RESULT = Variable(dtype=dtypes.float32, shape=())


def call(op: PaddleOp, given: Mapping[str, Any]) -> Any:
    """The op's results. Those that only Paddle's backward pass reads are None."""
    arguments: dict[str, Any] = {}
    for name, (kind, default) in op.parameters.items():
        if kind is Kind.DECLARED:
            arguments[name] = _FLOATING_RESULT
        elif given.get(name) is not None:
            arguments[name] = _converted(kind, given[name])
        elif default is REQUIRED and kind is not Kind.DTYPE:
            raise TypeError(f"the op {op.name} needs its argument {name}")
        else:
            arguments[name] = None if default is REQUIRED else default
    results = op.read(**arguments)
    if op.name == "assign":  # A file's tensors never change, so its `assign` need not copy.
        return results.clone()
    return mapped(results, Unused, lambda unused: None)


def _converted(kind: Kind, value: Any) -> Any:
    if kind is Kind.DTYPE:
        return DTYPES.get(value) if type(value) is int else dtypes.as_dtype(value)
    if kind in (Kind.TENSOR, Kind.TENSORS):
        return value
    if kind is Kind.NUMBER and isinstance(value, Tensor):
        return value.reshape([])
    return as_argument(kind, mapped(value, np.ndarray | np.generic | Tensor, _plain))  # type: ignore[arg-type]


def _plain(holder: Any) -> Any:
    return holder if isinstance(holder, Value) else holder.tolist()


def in_place(name: str, function: RawOp) -> RawOp:
    """The form of an op that leaves its first result in its first operand, or for `where` in x."""
    at = 1 if name == "where" else 0

    def writing(*arguments: Any) -> Any:
        target, operands = arguments[at], arguments
        is_view = name.removesuffix("2").removesuffix("_contiguous_range") in _VIEWS
        flows = any(not each.stop_gradient for each in instances(arguments, Tensor))
        with casting(None):
            if flows and torch.is_grad_enabled() and not is_view:
                # Backward may need what is about to be overwritten.
                operands = mapped(arguments, Tensor, lambda each: each.clone())
            results = function(*operands)
            first, *rest = results if type(results) is tuple else [results]
            if is_view or first.dtype is not target.dtype:
                become(target, first)
            else:
                ops.assign_out_(target, first)
        return (target, *rest) if rest else target

    return writing


def found(module: str, name: str, look_up: Callable[[str], RawOp | None]) -> RawOp:
    """The op `name` of a module of raw ops. A trailing underscore asks for its in-place form."""
    if name.startswith("_"):
        raise AttributeError(name, name=name)
    function = look_up(name)
    if function is None and name.endswith("_") and (plain := look_up(name[:-1])) is not None:
        function = in_place(name[:-1], plain)
    if function is None:
        instead = "paddle.grad" if name.endswith("_grad") else "the public function that it serves"
        raise AttributeError(
            f"Oarlock lacks the raw op paddle.{module}.{name}: call {instead} instead, or write "
            "it in other ops",
            name=f"{module}.{name}",
        )
    return function
