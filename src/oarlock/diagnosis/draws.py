"""Gives each run of the user's code the same random numbers."""

from __future__ import annotations

import copy
import functools
import pickle
import random
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import numpy as np

from oarlock.compiler.recomputing import Draws
from oarlock.core.backends import generators_in_use
from oarlock.kernels.transcripts import cpu_generator, drawing_aside

# For each module, the generator that its functions use in this thread.
_stand_ins: ContextVar[Mapping[ModuleType, Any] | None] = ContextVar("stand_ins", default=None)


class SameDraws:
    """The numbers that would be drawn next. Each `again` draws them, and uses none up."""

    def __init__(self) -> None:
        self._sets_back = threading.active_count() == 1
        self._start = _shared_states()
        self._state, self._python = cpu_generator().get_state(), random.getstate()
        self._numpy = copy.deepcopy(np.random.get_bit_generator())  # type: ignore[attr-defined]

    def again(self) -> AbstractContextManager[None]:
        """Setting generators back covers every way to draw, but would repeat other threads'."""
        return _setting_back() if self._sets_back else self._from_copies()

    @property
    def may_have_missed_some(self) -> bool:
        """Whether the shared generators have moved, by another thread's draws or by direct ones."""
        return _shared_states() != self._start

    def cover_every_way(self) -> None:
        """For code that draws past the copies, as with a name imported from `random`."""
        self._sets_back = True

    @contextmanager
    def _from_copies(self) -> Iterator[None]:
        python = random.Random()
        python.setstate(self._python)
        copies = {random: python, np.random: np.random.RandomState(copy.deepcopy(self._numpy))}
        with ExitStack() as stack:
            stack.enter_context(Draws.on_accelerators().again())
            stack.enter_context(drawing_aside(self._state))
            stack.callback(_stand_ins.reset, _stand_ins.set(copies))
            for module, generator in copies.items():
                for name in set(module.__all__).intersection(dir(generator)):
                    stack.callback(setattr, module, name, getattr(module, name))
                    setattr(module, name, _diverted(module, name))
            yield


def _shared_states() -> bytes:
    cpu = cpu_generator().get_state().numpy()
    return pickle.dumps((cpu, random.getstate(), np.random.get_state(legacy=False)))


@contextmanager
def _setting_back() -> Iterator[None]:
    with Draws(generators_in_use()).again(), ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        yield


def _diverted(module: ModuleType, name: str) -> Callable[..., Any]:
    shared = getattr(module, name)

    @functools.wraps(shared)
    def draw(*args: Any, **kwargs: Any) -> Any:
        own = _stand_ins.get()
        return (shared if own is None else getattr(own[module], name))(*args, **kwargs)

    return draw
