"""Matches what a file gives an op with what the op takes, and lists all that we cannot honour."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock.core import dtypes
from oarlock.exchange.graph import Variable
from oarlock.exchange.signatures import REQUIRED, Kind, PaddleOp
from oarlock.ir.operation import instances

# Attributes that choose a kernel or a device, describe the op, or matter only in training.
_HINTS = re.compile(
    r"op_\w+|use_(cudnn|mkldnn|onednn|gpudnn|addto|quantizer)|(mkldnn|onednn)_data_type|place(_type)?"
    r"|force_cpu|is_test|name|struct_name|stop_gradient|persistable|trainable|chunk_id|origin_id"
    r"|workspace_size_MB|exhaustive_search|[xy]_data_format|in_dtype|infer_flags|inplace"
    r"|(fuse_brelu|out|\w+\d)_threshold|with_quant_attr|skip_quant|skip_eager_deletion_vars"
    r"|is_sparse|is_distributed|remote_prefetch|entry|table_class|fix_seed|im2col_step|summarize"
)
# Attributes that change nothing while they are one.
_FACTORS = re.compile(r"Scale_\w+|head_number")
# Those that an older op has and ours lacks: no conversion, and float32.
_DTYPE_CODES = {"out_dtype": -1, "dtype": 5}
_PLAIN: dict[Kind, Any] = {
    Kind.BOOL: int,
    Kind.STR: str,
    Kind.DTYPE: dtypes.dtype | None,
    **dict.fromkeys((Kind.I32, Kind.I64), int),
    **dict.fromkeys((Kind.F32, Kind.F64), int | float),
}
_LISTS: dict[Kind, Any] = {
    Kind.TENSORS: Variable,
    **dict.fromkeys((Kind.I32S, Kind.I64S, Kind.SHAPE), int),
    **dict.fromkeys((Kind.F32S, Kind.F64S), int | float),
}


class Lacking(ValueError):
    def __init__(self, ops: list[str]) -> None:
        super().__init__(f"it has ops that Oarlock lacks: {', '.join(ops)}")
        self.ops = ops


class Gaps:
    """What a file needs and we lack. They are gathered, so that one error names them all."""

    def __init__(self) -> None:
        self._found: dict[str, None] = {}

    def add(self, description: str) -> None:
        self._found[f"{description:.120}"] = None

    def bound(self, op: PaddleOp, given: Mapping[str, Any]) -> dict[str, Any]:
        """The op's arguments, with defaults for those that the file leaves out."""
        for name, value in given.items():
            if name not in op.parameters and not changes_nothing(name, value):
                shown = "a tensor" if any(instances(value, Variable)) else repr(value)
                self.add(f"{op.name} with {name}={shown}")
        arguments = {}
        for name, (kind, default) in op.parameters.items():
            is_absent = kind is Kind.DECLARED or given.get(name) is None
            if is_absent and default is REQUIRED and kind is not Kind.DTYPE:
                raise ValueError(f"a {op.name} op has no {name}")
            if is_absent:
                arguments[name] = None if default is REQUIRED else default
            elif _fits(kind, given[name]):
                arguments[name] = given[name]
            else:
                raise ValueError(f"the {name} of a {op.name} op cannot be {given[name]!r:.60}")
        return arguments

    def check(self) -> None:
        if self._found:
            raise Lacking(sorted(self._found))


def shortest_float32(value: float) -> float:
    """The number that was meant by one stored in 32 bits: 0.7, and not 0.699999988."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(value)))


def changes_nothing(name: str, value: Any) -> bool:
    if _FACTORS.fullmatch(name):
        return value in (1, [1])
    if name in _DTYPE_CODES:
        return value in (None, _DTYPE_CODES[name])
    return not value or _HINTS.fullmatch(name) is not None


def _fits(kind: Kind, value: Any) -> bool:
    if kind in _LISTS and not isinstance(value, Variable):
        items = value if isinstance(value, list) else [value]
        return all(isinstance(each, _LISTS[kind] | Variable) for each in items)
    if kind is Kind.TENSOR:
        return isinstance(value, Variable)
    return kind not in _PLAIN or isinstance(value, _PLAIN[kind] | Variable)
