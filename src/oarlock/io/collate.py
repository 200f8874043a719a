"""Turning samples into a batch."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from oarlock import ops
from oarlock.core.tensor import Tensor, wrap


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stacks each field of the samples along a new first axis. Strings stay in a list."""
    first = batch[0]
    if isinstance(first, np.ndarray | Tensor | torch.Tensor):
        shapes = {tuple(np.shape(each)) for each in batch}
        if len(shapes) > 1:
            raise ValueError(
                f"cannot stack samples of shapes {sorted(map(list, shapes))}; give the loader a "
                "collate_fn that pads them"
            )
        if isinstance(first, torch.Tensor):
            return wrap(torch.stack(list(batch)))
        return ops.stack(list(batch)) if isinstance(first, Tensor) else np.stack(batch)
    if isinstance(first, numbers.Number | np.bool_):
        return np.array(batch)
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, Mapping):
        return {key: default_collate_fn([each[key] for each in batch]) for key in first}
    if isinstance(first, Sequence):
        lengths = sorted({len(each) for each in batch})
        if len(lengths) > 1:
            raise RuntimeError(
                f"the samples of a batch have different numbers of fields: {lengths}"
            )
        return [default_collate_fn(field) for field in zip(*batch, strict=True)]
    raise TypeError(
        f"cannot batch samples that hold a {type(first).__name__}; give the loader a collate_fn"
    )


def default_convert_fn(batch: Any) -> Any:
    """What a loader without a batch size does to a sample: it only makes the containers plain."""
    return map_arrays(lambda each: each, batch)


def map_arrays(function: Callable[[Any], Any], batch: Any) -> Any:
    """`batch` as dicts and lists, with `function` applied to its tensors and numeric arrays."""
    if isinstance(batch, np.ndarray):
        return function(batch) if batch.dtype.kind in "biufc" else batch
    if isinstance(batch, Tensor | torch.Tensor):
        return function(batch)
    if isinstance(batch, Mapping):
        return {key: map_arrays(function, each) for key, each in batch.items()}
    if isinstance(batch, Sequence) and not isinstance(batch, str | bytes):
        return [map_arrays(function, each) for each in batch]
    return batch
