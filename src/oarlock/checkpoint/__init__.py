"""Checkpoints in Paddle's format: written atomically, checksummed, read without running code."""

from oarlock.checkpoint.files import load, save

__all__ = ["load", "save"]
