"""`paddle.distributed.fleet.meta_parallel`: named random streams, which trainers set up always."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.core.backends import generators_in_use
from oarlock.core.tensor import Tensor
from oarlock.device import generators

__all__ = ["RNGStatesTracker", "get_rng_state_tracker"]


class RNGStatesTracker:
    """Generator states by name. Drawing from one leaves the others, and the default, alone."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forgets every stream."""
        self.states_: dict[str, list[Tensor]] = {}
        self.seeds_: set[int] = set()

    def add(self, name: str, seed: int) -> None:
        """Starts a stream from a seed that no other has."""
        if name in self.states_ or seed in self.seeds_:
            raise ValueError(f"there is already a stream named {name!r} or seeded with {seed}")
        generators.get_rng_state()  # Starts the current device, so that its state is kept too.
        outer = [(each, each.get_state()) for each in generators_in_use()]
        generators.seed(seed)
        self.states_[name] = generators.get_rng_state()
        self.seeds_.add(seed)
        for generator, state in outer:
            generator.set_state(state)

    def get_states_tracker(self) -> dict[str, list[Tensor]]:
        """Each stream's state by its name, for a checkpoint."""
        return dict(self.states_)

    def set_states_tracker(self, states: dict[str, list[Tensor]]) -> None:
        """Replaces the streams by those that `get_states_tracker` gave."""
        self.states_ = dict(states)

    @contextmanager
    def rng_state(self, name: str = "model_parallel_rng") -> Iterator[None]:
        """Draws from the named stream inside the block."""
        if name not in self.states_:
            raise ValueError(f"there is no stream named {name!r}: add it first")
        outer = generators.get_rng_state()
        generators.set_rng_state(self.states_[name])
        try:
            yield
        finally:
            self.states_[name] = generators.get_rng_state()
            generators.set_rng_state(outer)


_TRACKER = RNGStatesTracker()


def get_rng_state_tracker() -> RNGStatesTracker:
    """The process's one tracker."""
    return _TRACKER
