"""Arrays of tensors. They are only read: a list that we write is two ordinary tensors."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.signatures import I32, Bool, Declared, DType, Integers, Number, paddle_op
from oarlock.exchange.tensor_arrays import TensorArray


@paddle_op()
def _create_array(*, dtype: DType, declared: Declared = None) -> TensorArray:
    assert declared is not None
    return TensorArray.empty(declared)


@paddle_op("array_write_", "write_to_array", overwrites="array")
def _array_write(array: TensorArray, x: Tensor, i: Number) -> TensorArray:
    return array.with_item(i, x)


@paddle_op("array_read", "read_from_array array=X")
def _array_read(array: TensorArray, i: Number) -> Tensor:
    return array.item(i)


@paddle_op("array_length", "lod_array_length")
def _array_length(x: TensorArray) -> Tensor:
    return x.packed.length().reshape([1])


@paddle_op("array_to_tensor", "tensor_array_to_tensor -> Out OutIndex")
def _array_to_tensor(x: TensorArray, *, axis: I32 = 0, use_stack: Bool = False) -> Any:
    join = x.packed.stacked if use_stack else x.packed.joined
    sizes = x.packed.table[:, 1:]
    lengths = (
        sizes[:, axis]
        if -sizes.shape[1] <= axis < sizes.shape[1]
        else ops.ones_like(x.packed.table[:, 0])
    )
    return join(axis, x.element.shape), lengths.astype(dtypes.int32)


@paddle_op()
def _slice_array_dense(input: TensorArray, starts: Integers) -> Tensor:
    return input.item(starts[0])


@paddle_op()
def _slice_array(input: TensorArray, starts: Integers, ends: Integers) -> TensorArray:
    return input.part(starts[0], ends[0])


@paddle_op(overwrites="array")
def _array_pop(array: TensorArray, *, index: I32) -> tuple[TensorArray, Tensor]:
    rest = array.part(0, index)
    if index != -1:
        rest = rest.holding(*rest.packed.with_list(array.part(index + 1, None).packed))
    return rest, array.item(index)
