"""Passes over the executor's copy of a program."""

from oarlock.compiler.passes.driver import PIPELINE, PLANNING, SIMPLIFYING, optimize

__all__ = ["PIPELINE", "PLANNING", "SIMPLIFYING", "optimize"]
