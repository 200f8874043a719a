"""The marks of sequence parallelism, which models set and trainers read whether or not it is on."""

from __future__ import annotations

from typing import Any


def mark_as_sequence_parallel_parameter(parameter: Any) -> None:
    """Notes that each rank's gradient would be for a part of the sequence."""
    parameter.sequence_parallel = True


def is_sequence_parallel_parameter(parameter: Any) -> bool:
    """Whether it was marked."""
    return getattr(parameter, "sequence_parallel", False)
