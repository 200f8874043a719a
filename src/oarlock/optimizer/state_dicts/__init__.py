"""Optimizer state under Paddle's keys, and its way back to the right parameters."""

from oarlock.optimizer.state_dicts.accumulators import own_entries
from oarlock.optimizer.state_dicts.following import load_state
from oarlock.optimizer.state_dicts.writing import write_state

__all__ = ["load_state", "own_entries", "write_state"]
