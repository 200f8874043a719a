"""`paddle.base.data_feeder`: the argument checks that libraries borrow from Paddle."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from oarlock.core import dtypes
from oarlock.core.tensor import Tensor

__all__ = ["check_dtype", "check_type", "check_variable_and_dtype", "convert_dtype"]


def convert_dtype(dtype: dtypes.DTypeLike) -> str:
    """NumPy's name for a dtype, which for bfloat16 is 'uint16'."""
    chosen = dtypes.as_dtype(dtype)
    return "uint16" if chosen is dtypes.bfloat16 else chosen.label


def check_type(
    input: Any, input_name: str, expected_type: Any, op_name: str, extra_message: str = ""
) -> None:
    """Raises TypeError unless `input` is of `expected_type`. An eager tensor passes for a Value."""
    kinds = expected_type if isinstance(expected_type, tuple) else (expected_type,)
    if not isinstance(input, tuple(Tensor if issubclass(each, Tensor) else each for each in kinds)):
        raise TypeError(
            f"{op_name}: {input_name} must be {expected_type}, got {type(input)}. {extra_message}"
        )


def check_dtype(
    input_dtype: dtypes.DTypeLike,
    input_name: str,
    expected_dtype: Collection[str],
    op_name: str,
    extra_message: str = "",
) -> None:
    """Raises TypeError unless the dtype is one of those named. Half types pass for float32."""
    chosen = dtypes.as_dtype(input_dtype)
    names = {
        convert_dtype(chosen),
        chosen.label,
        convert_dtype(dtypes.wide_type(chosen.torch_type)),
    }
    if not any(name in expected_dtype for name in names):
        raise TypeError(
            f"{op_name}: {input_name} must be in {expected_dtype}, got {chosen}. {extra_message}"
        )


def check_variable_and_dtype(
    input: Any,
    input_name: str,
    expected_dtype: Collection[str],
    op_name: str,
    extra_message: str = "",
) -> None:
    """`check_type` for a tensor, then `check_dtype`."""
    check_type(input, input_name, Tensor, op_name, extra_message)
    check_dtype(input.dtype, input_name, expected_dtype, op_name, extra_message)
