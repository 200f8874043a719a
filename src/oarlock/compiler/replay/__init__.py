"""Runs a program that keeps being called as one graph of a device's launches."""

from oarlock.compiler.replay.replayer import Replayer

__all__ = ["Replayer"]
