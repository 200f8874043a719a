"""`oarlock check`: reads Python files, runs none of them, and finds the Paddle names we lack."""

from oarlock.cli.check.command import report

__all__ = ["report"]
