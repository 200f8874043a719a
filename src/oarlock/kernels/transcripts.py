"""What other ranks sent to a computation, kept so that it can run again without them.

A rank recomputes only what its own gradients need, so the others cannot be counted on to join in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

import torch

# The transcripts that are being written, and the rest of the one that is being read.
_Listeners = tuple[tuple[list[torch.Tensor], ...], Iterator[torch.Tensor] | None]
_listeners: ContextVar[_Listeners] = ContextVar("listeners", default=((), None))


class Transcript:
    """The results of a computation's collectives, in order."""

    def __init__(self) -> None:
        self._results: list[torch.Tensor] = []

    def writing(self) -> AbstractContextManager[None]:
        """A block whose collectives' results are kept."""
        written, read = _listeners.get()
        return _listening(((*written, self._results), read))

    def again(self) -> AbstractContextManager[None]:
        """A block whose collectives give the kept results, and send nothing."""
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
