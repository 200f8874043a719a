"""The base of every schedule: stepping, and saving and restoring its state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from oarlock.core.console import writable
from oarlock.core.errors import checked_number, plain_number, warn


class LRScheduler:
    """A learning rate that changes with each `step()`. Calling the scheduler gives the rate.

    A subclass defines `get_lr` from `base_lr` and `last_epoch`. It sets its own attributes before
    calling this constructor, which takes the first step, and names any that change in `state_keys`.
    """

    keys: list[str]
    verbose = False

    def __init__(
        self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.base_lr = self.last_lr = checked_number("learning_rate", learning_rate, at_least=0)
        checked_number("last_epoch", last_epoch)
        self.last_epoch = plain_number(last_epoch)
        self.verbose = verbose
        self.step()

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        """The rate at `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def step(self, epoch: int | None = None) -> None:
        """Moves to the next epoch, or to `epoch`. If `get_lr` raises, nothing changes."""
        if epoch is None:
            self._move_to(self.last_epoch + 1)
        else:
            checked_number("epoch", epoch)
            self._move_to(plain_number(epoch))

    def state_keys(self) -> None:
        """Sets `keys` to the names of the attributes that `state_dict` saves."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """The attributes that change as the schedule runs."""
        self.state_keys()
        return {key: plain_number(getattr(self, key)) for key in self.keys if hasattr(self, key)}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores what `state_dict` returned. A state that is refused changes nothing."""
        for key, value in self._checked_state(state_dict).items():
            setattr(self, key, value)

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Another name for `set_state_dict`."""
        self.set_state_dict(state_dict)

    def _move_to(self, epoch: int) -> None:
        previous, self.last_epoch = self.last_epoch, epoch
        try:
            self.last_lr = plain_number(self.get_lr())
        except BaseException:
            self.last_epoch = previous
            raise
        self._report()

    def _report(self) -> None:
        if self.verbose:
            name = type(self).__name__
            print(f"Epoch {self.last_epoch}: {writable(name)} set learning rate to {self.last_lr}.")

    def _checked_state(self, state_dict: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes to set from `state_dict`, or the reason that it does not fit."""
        name = type(self).__name__
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"the state of {name} must be a dict, got {type(state_dict).__name__}")
        self.state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise RuntimeError(f"the state of {name} lacks {missing}")
        state = {key: plain_number(state_dict[key]) for key in self.keys}
        checked_number("last_epoch", state.get("last_epoch", 0))
        checked_number("last_lr", state.get("last_lr", 0))
        if unused := [key for key in state_dict if key not in state]:
            warn(f"{name} has no use for {unused}: the state may be another scheduler's")
        return state


def checked_choice(name: str, value: str, *choices: str) -> str:
    """Returns the argument `name`, or lists what it may be."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, got {value!r}")
    return value
