"""Passes over a program that is about to be run."""

from oarlock.compiler.passes.driver import SIMPLIFYING, optimize, planning

__all__ = ["SIMPLIFYING", "optimize", "planning"]
