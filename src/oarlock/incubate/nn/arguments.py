"""The checks that a fused layer makes when it is built, and its function at each call."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from oarlock.core.errors import checked_number
from oarlock.nn.functional.dropping import checked_rate


def rate(name: str, value: float) -> float:
    return checked_number(name, value, at_least=0, at_most=1)


def epsilon(name: str, value: float) -> float:
    return checked_number(name, value, at_least=0)


def upscales(mode: str) -> bool:
    """Whether a dropout's `mode`, once checked, divides what it keeps by `1 - p` in training."""
    checked_rate(0.0, mode)
    return mode == "upscale_in_train"


def activation(name: str, known: Collection[str]) -> str:
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"activation must be one of {list(known)}, got {name!r}")
    return name


def refuse_tensor_parallelism(ring_id: int, nranks: int = 1) -> None:
    refuse("tensor parallelism", ring_id=(ring_id, -1), nranks=(nranks, 1))


def refuse(feature: str, **given_and_default: tuple[Any, Any]) -> None:
    """Raises if any of the arguments that ask for `feature` is not at its default."""
    for name, (given, default) in given_and_default.items():
        if given != default:
            raise NotImplementedError(
                f"{feature} is not supported, so {name} must be {default}, got {given!r}"
            )
