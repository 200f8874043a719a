"""Named streams of random numbers, which take turns in a device's default generators."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

import torch

from oarlock.core.backends import BACKENDS
from oarlock.core.dispatch import active_mode
from oarlock.core.places import torch_device
from oarlock.kernels.transcripts import is_running_again, received

# The `Streams.number` and the name of the stream that ops which are recorded now will draw from.
recorded_stream: ContextVar[tuple[int, str] | None] = ContextVar("stream", default=None)
# By number, since an op's attributes are plain values.
_STREAMS: WeakValueDictionary[int, Streams] = WeakValueDictionary()
_numbers = itertools.count()


def _generators() -> Sequence[torch.Generator]:
    backend = BACKENDS.get(torch_device().type)
    return [torch.default_generator] if backend is None else backend.generators()


def _states_of(generators: Sequence[torch.Generator]) -> torch.Tensor:
    return torch.stack([each.get_state() for each in generators])


class Streams:
    """A state has a row for each generator. That of the stream in use is in the generators."""

    def __init__(self) -> None:
        self.states: dict[str, torch.Tensor] = {}
        self.number = next(_numbers)
        _STREAMS[self.number] = self

    def start(self, name: str, seed: int) -> None:
        seeded = [torch.Generator(each.device).manual_seed(seed) for each in _generators()]
        self.states[name] = _states_of(seeded)

    def require(self, name: str) -> None:
        if name not in self.states:
            raise ValueError(f"there is no stream named {name!r}: add it first")

    @contextmanager
    def drawing_from(self, name: str) -> Iterator[None]:
        switch(self.number, name)
        try:
            yield
        finally:
            switch(self.number, None)

    @contextmanager
    def in_use(self, name: str) -> Iterator[None]:
        """Draws from the stream inside the block, as does a recording of it on each run."""
        self.require(name)
        if not active_mode().is_recording:
            with self.drawing_from(name):
                yield
            return
        token = recorded_stream.set((self.number, name))
        try:
            yield
        finally:
            recorded_stream.reset(token)


# The streams that were entered and not yet left, after the default one, which has no name.
_entered = [(Streams(), "")]

# Those of the process's tracker, to which an `rng_name` refers.
TRACKED = Streams()


def switch(number: int, name: str | None) -> None:
    """Enters a stream or, without a name, goes back to the one before."""
    state = _states_of(_generators())

    def take_turns() -> None:
        streams, current = _entered[-1]
        streams.states[current] = state.clone()
        if name is None:
            _entered.pop()
        else:
            _STREAMS[number].require(name)
            _entered.append((_STREAMS[number], name))
        streams, current = _entered[-1]
        state.copy_(streams.states[current])

    # A computation that runs again moves no stream on. A GPU's generator needs the states that it
    # had, and the CPU's draws are all in the transcript.
    received(state, take_turns)
    for generator, row in zip(_generators(), state, strict=True):
        if not (is_running_again() and generator is torch.default_generator):
            generator.set_state(row.clone())


def in_present_stream(draw: Callable[..., Any]) -> Callable[..., Any]:
    """`draw`, which will use the stream that is in use now, whenever it is called."""
    streams, name = _entered[-1]
    return draw if len(_entered) == 1 else streams.drawing_from(name)(draw)
