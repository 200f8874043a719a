"""What ops on images share. A sequence is written as an image of height one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops.padding_spec import spatial_padding

_LAYOUTS = {2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def is_channels_last(data_format: str) -> bool:
    return data_format in ("NLC", "NWC", "NHWC", "NDHWC")


def layout(rank: int, channels_last: bool) -> str:
    return _LAYOUTS[max(rank, 2)][channels_last]


def as_images(x: Tensor, channels_last: bool, write: Callable[[Tensor], Any]) -> Any:
    """What `write` gives for `x`, which gets a height for the while if it has none."""
    if x.ndim > 3:
        return write(x)
    results = write(x.unsqueeze(2 - channels_last))
    if isinstance(results, Tensor):
        return results.squeeze(2 - channels_last)
    return [each.squeeze(2 - channels_last) for each in results]


def with_height(values: Sequence[Any], filling: int) -> list[Any]:
    return [filling] * (2 - len(values)) + list(values)


def read_padding(paddings: Sequence[int], algorithm: str) -> Any:
    return list(paddings) if algorithm == "EXPLICIT" else algorithm


def written_padding(padding: Any, rank: int, channels_last: bool) -> dict[str, Any]:
    if isinstance(padding, str):
        return {"paddings": [0] * max(rank, 2), "padding_algorithm": padding.upper()}
    ones = [1] * rank
    pairs = [(0, 0)] * (2 - rank) + spatial_padding(padding, ones, ones, ones, ones, channels_last)
    is_even = all(before == after for before, after in pairs)
    cells = [before for before, _ in pairs] if is_even else [n for pair in pairs for n in pair]
    return {"paddings": cells, "padding_algorithm": "EXPLICIT"}
