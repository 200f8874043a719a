"""What a computation got from other ranks and from the CPU's generator, so that it can run again.

A rank recomputes only what its own gradients need, so the others cannot be counted on to join in.
The generator is shared with other threads, such as a loader's, so it must never be set back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import torch

# The transcripts that are being written, and the rest of the one that is being read.
_Listeners = tuple[tuple[list[torch.Tensor], ...], Iterator[torch.Tensor] | None]
_listeners: ContextVar[_Listeners] = ContextVar("listeners", default=((), None))
_aside: ContextVar[torch.Generator | None] = ContextVar("aside", default=None)


class Transcript:
    """The results of a computation's collectives and the states that it drew from, in order."""

    def __init__(self) -> None:
        self._results: list[torch.Tensor] = []

    def writing(self) -> AbstractContextManager[None]:
        """A block whose collectives' results and draws are kept."""
        written, read = _listeners.get()
        return _listening(((*written, self._results), read))

    def again(self) -> AbstractContextManager[None]:
        """A block whose collectives and draws give the kept results, and affect nobody else."""
        return _listening(((), iter(self._results)))


@contextmanager
def _listening(listeners: _Listeners) -> Iterator[None]:
    token = _listeners.set(listeners)
    try:
        yield
    finally:
        _listeners.reset(token)


def is_running_again() -> bool:
    return _listeners.get()[1] is not None


def received(result: torch.Tensor, collective: Callable[[], object]) -> torch.Tensor:
    """`result`, once `collective` has filled it, or else the transcript that is being read."""
    written, read = _listeners.get()
    if read is None:
        collective()
    else:
        result.copy_(next(read))
    for each in written:
        each.append(result.clone())
    return result


def cpu_generator() -> torch.Generator:
    """The one that this thread's kernels draw from."""
    return _aside.get() or torch.default_generator


@contextmanager
def drawing_aside(state: torch.Tensor) -> Iterator[None]:
    """A block whose draws on the CPU go on from `state`, in a generator that is not shared."""
    token = _aside.set(torch.Generator("cpu").set_state(state))
    try:
        yield
    finally:
        _aside.reset(token)


@contextmanager
def lent_to_pytorch() -> Iterator[None]:
    """For PyTorch's own layers, which take no generator: the default one stands in for ours."""
    if (own := _aside.get()) is None:
        yield
        return
    token = _aside.set(None)
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(own.get_state())
        try:
            yield
        finally:
            own.set_state(torch.get_rng_state())
            _aside.reset(token)


def drawn(draw: Callable[..., torch.Tensor], *args: Any, **options: Any) -> torch.Tensor:
    """`draw(*args, **options)`, for a function of PyTorch's that takes a `generator`.

    Kernels make every draw through this. It is on `options["device"]`, or else beside `args[0]`.
    """
    written, read = _listeners.get()
    if read is None and not written and _aside.get() is None:
        return draw(*args, **options)
    if torch.device(options.get("device") or args[0].device).type != "cpu":
        return draw(*args, **options)
    if read is None:
        state = cpu_generator().get_state()
        # This only moves the generator on. Another thread may have drawn since `state` was read.
        with torch.no_grad():
            draw(*args, **options, generator=cpu_generator())
    else:
        state = next(read)
    for each in written:
        each.append(state)
    return draw(*args, **options, generator=torch.Generator("cpu").set_state(state))
