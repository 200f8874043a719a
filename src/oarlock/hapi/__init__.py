"""The high-level API: `Model`, its callbacks, and descriptions of a network."""

from oarlock.hapi import callbacks, progressbar
from oarlock.hapi.describing import flops, summary
from oarlock.hapi.model import Model

__all__ = ["Model", "callbacks", "flops", "progressbar", "summary"]
