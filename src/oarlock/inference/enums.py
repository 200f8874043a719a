"""The predictor's names for precisions, dtypes and devices. Their numbers are Paddle's."""

from __future__ import annotations

import enum

import torch

from oarlock.core import dtypes


class PrecisionType(enum.IntEnum):
    """What a model computes in. `Int8` is refused wherever it is given."""

    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


class DataType(enum.IntEnum):
    """The dtype of an input or an output."""

    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


class PlaceType(enum.IntEnum):
    """A kind of device."""

    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    """The size of one element."""
    return dtypes.as_dtype(DataType(dtype).name.lower()).itemsize


def half_type(precision: PrecisionType) -> torch.dtype | None:
    """None for float32."""
    if not isinstance(precision, PrecisionType):
        raise TypeError(f"a precision must be a PrecisionType, got {precision!r}")
    if precision is PrecisionType.Int8:
        raise NotImplementedError(
            "int8 needs quantisation, which Oarlock lacks: use PrecisionType.Half or Bfloat16"
        )
    halves = {PrecisionType.Half: torch.float16, PrecisionType.Bfloat16: torch.bfloat16}
    return halves.get(precision)
