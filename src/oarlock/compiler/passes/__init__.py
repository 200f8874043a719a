"""Passes over the executor's copy of a program."""

from oarlock.compiler.passes.driver import PIPELINE, optimize

__all__ = ["PIPELINE", "optimize"]
