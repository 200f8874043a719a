"""Nests: lists, tuples and dicts inside each other. A dict is walked in the order of its keys."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

# So that NumPy's scalars pass, and an integer passes for a float.
_NUMBER_KINDS: dict[type, type] = {int: numbers.Integral, float: numbers.Real}


def is_sequence(seq: Any) -> bool:
    """Whether `seq` is a nest, and not a leaf."""
    return isinstance(seq, dict | Sequence) and not isinstance(seq, str)


def flatten(nest: Any) -> list[Any]:
    """The leaves of a nest. A leaf gives a list of itself."""
    if not is_sequence(nest):
        return [nest]
    return [leaf for each in _parts(nest) for leaf in flatten(each)]


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """A nest like `structure`, whose leaves are `flat_sequence`."""
    if not is_sequence(flat_sequence):
        raise TypeError(f"flat_sequence must be a sequence, got {type(flat_sequence).__name__}")
    if (count := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(f"the structure has {count} leaves, but {len(flat_sequence)} were given")
    return _packed(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """A nest like the first, of `func` applied to the matching leaves of them all."""
    leaves = zip(*map(flatten, structure), strict=True)
    return pack_sequence_as(structure[0], [func(*each) for each in leaves])


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """Raises ValueError if two nests differ in shape, and TypeError if in their containers."""
    if not (is_sequence(nest1) or is_sequence(nest2)):
        return
    if not (is_sequence(nest1) and is_sequence(nest2) and len(nest1) == len(nest2)):
        raise ValueError(f"{nest1!r} and {nest2!r} do not have the same structure")
    if check_types and type(nest1) is not type(nest2):
        raise TypeError(f"one nest has a {type(nest1)} where the other has a {type(nest2)}")
    if check_types and isinstance(nest1, dict) and nest1.keys() != nest2.keys():
        raise ValueError(f"the keys {list(nest1)} and {list(nest2)} differ")
    for pair in zip(_parts(nest1), _parts(nest2), strict=True):
        assert_same_structure(*pair, check_types)


def convert_to_list(value: Any, n: int, name: str, dtype: type = int) -> list[Any]:
    """`value`, the argument `name`, as a list of `n`. A single number is repeated."""
    is_listed = is_sequence(value) or (isinstance(value, np.ndarray) and value.ndim > 0)
    values, kind = list(value) if is_listed else [value] * n, _NUMBER_KINDS.get(dtype, dtype)
    if len(values) != n or not all(isinstance(each, kind) for each in values):
        raise ValueError(f"{name} must be one {dtype.__name__} or {n} of them, got {value!r}")
    return values


def _parts(nest: Any) -> Sequence[Any]:
    return [nest[key] for key in sorted(nest)] if isinstance(nest, dict) else nest


def _packed(structure: Any, leaves: Iterator[Any]) -> Any:
    if not is_sequence(structure):
        return next(leaves)
    kind, parts = type(structure), [_packed(each, leaves) for each in _parts(structure)]
    if isinstance(structure, dict):
        by_key = dict(zip(sorted(structure), parts, strict=True))
        return kind((key, by_key[key]) for key in structure)
    return kind(*parts) if hasattr(structure, "_fields") else kind(parts)
