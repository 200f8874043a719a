"""Passes over the executor's copy of a program."""

from oarlock.compiler.passes.driver import (
    FUSING_PIPELINE,
    PATTERNS,
    PIPELINE,
    PLANNING,
    SIMPLIFYING,
    UNTAPING,
    optimize,
)

__all__ = [
    "FUSING_PIPELINE",
    "PATTERNS",
    "PIPELINE",
    "PLANNING",
    "SIMPLIFYING",
    "UNTAPING",
    "optimize",
]
