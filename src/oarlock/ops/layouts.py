"""`data_format`: whether channels come straight after the batch axis, or last."""

from __future__ import annotations

from collections.abc import Sequence

# By the number of spatial axes.
CHANNELS_FIRST = ("NC", "NCL", "NCHW", "NCDHW")
CHANNELS_LAST = ("NC", "NLC", "NHWC", "NDHWC")
_ALL = CHANNELS_FIRST + CHANNELS_LAST[1:]


def is_channels_last(data_format: str, rank: int | None = None) -> bool:
    """Reads a format, which must have `rank` spatial axes if that is given."""
    known = _ALL if rank is None else (CHANNELS_FIRST[rank], CHANNELS_LAST[rank])
    if data_format not in known:
        raise ValueError(f"data_format must be one of {known}, got {data_format!r}")
    return data_format[1] != "C"


def check_spatial_rank(shape: Sequence[int], rank: int) -> None:
    if len(shape) != rank + 2:
        raise ValueError(
            f"expected a batch axis, a channel axis and {rank} more, got shape {list(shape)}"
        )
