"""Named random streams, so that the ranks that share a layer can draw alike or apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from oarlock.core.dispatch import active_mode, running_in
from oarlock.core.errors import checked_integer
from oarlock.core.mode import EAGER
from oarlock.core.tensor import Tensor
from oarlock.device import generators
from oarlock.distributed.fleet.base.topology import model_group
from oarlock.distributed.objects import from_everyone
from oarlock.kernels.streams import TRACKED, Streams
from oarlock.nn import functional

__all__ = [
    "MODEL_PARALLEL_RNG",
    "RNGStatesTracker",
    "dropout",
    "get_rng_state_tracker",
    "model_parallel_random_seed",
]

MODEL_PARALLEL_RNG = "model_parallel_rng"


class RNGStatesTracker:
    """Generator states by name. Drawing from one leaves the others, and the default, alone."""

    def __init__(self, _streams: Streams | None = None) -> None:
        self._streams = _streams or Streams()
        self.states_ = self._streams.states
        self.seeds_: set[int] = set()

    def reset(self) -> None:
        """Forgets every stream."""
        active_mode().frozen("forgetting the random streams")
        self.states_.clear()
        self.seeds_.clear()

    def add(self, name: str, seed: int) -> None:
        """Starts a stream from a seed that no other has."""
        active_mode().frozen("seeding")
        seed = checked_integer("seed", seed, at_least=0)
        if name in self.states_ or seed in self.seeds_:
            raise ValueError(f"there is already a stream named {name!r} or seeded with {seed}")
        self._streams.start(name, seed)
        self.seeds_.add(seed)

    def get_states_tracker(self) -> dict[str, list[Tensor]]:
        """Each stream's state by its name, for a checkpoint."""
        states = {}
        for name in self.states_:
            with self._streams.drawing_from(name):
                states[name] = generators.get_rng_state()
        return states

    def set_states_tracker(self, states: Mapping[str, Sequence[Any]]) -> None:
        """Restores the streams that `get_states_tracker` gave. If one is refused, none changes."""
        restored = Streams()
        for name, state in states.items():
            restored.start(name, 0)
            with restored.drawing_from(name):
                generators.set_rng_state(state)
        self.states_.update(restored.states)

    def rng_state(self, name: str = MODEL_PARALLEL_RNG) -> AbstractContextManager[None]:
        """Draws from the named stream inside the block, as does a recording of it on each run."""
        return self._streams.in_use(name)


RNG_STATE_TRACKER = RNGStatesTracker(TRACKED)


def get_rng_state_tracker() -> RNGStatesTracker:
    """The process's one tracker."""
    return RNG_STATE_TRACKER


def model_parallel_random_seed(seed: int | None = None) -> None:
    """Seeds the default stream alike on the ranks that share layers, and the tracker's apart.

    Without a seed, the first of those ranks draws one from NumPy.
    """
    active_mode().frozen("seeding")
    group = model_group()
    if not seed:
        with running_in(EAGER):  # A static graph is seeded at once too.
            seed = int(from_everyone(np.random.randint(10000), group)[0])
    generators.seed(seed)
    RNG_STATE_TRACKER.reset()
    RNG_STATE_TRACKER.add(MODEL_PARALLEL_RNG, seed + 1 + group.rank)


def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: int | Sequence[int] | None = None,
    rng_name: str | None = None,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """`nn.functional.dropout`, which draws from the stream `rng_name` if that is given."""
    with nullcontext() if rng_name is None else RNG_STATE_TRACKER.rng_state(rng_name):
        return functional.dropout(x, p, axis=axis, training=training, mode=mode)
