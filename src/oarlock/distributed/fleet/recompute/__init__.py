"""Recomputation: backward computes activations again, so that they need not be kept."""

from oarlock.distributed.fleet.recompute.calls import recompute, recompute_sequential

__all__ = ["recompute", "recompute_sequential"]
