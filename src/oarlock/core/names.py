"""Generated names such as `linear_0`, counted per prefix as Paddle counts them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class UniqueNameGenerator:
    """Called with a key, it gives `<prefix><key>_<count>`. Each key has its own count."""

    def __init__(self, prefix: str | None = None) -> None:
        self.prefix = prefix or ""
        self._counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)

    def __call__(self, key: str) -> str:
        return f"{self.prefix}{key}_{next(self._counters[key])}"


_generator = UniqueNameGenerator()


def generate(key: str) -> str:
    """`key_0` on the first call with this key, then `key_1`, and so on."""
    return _generator(key)


def switch(new_generator: UniqueNameGenerator | None = None) -> UniqueNameGenerator:
    """Starts counting afresh, or with `new_generator`, and returns the generator it replaced."""
    global _generator
    replaced, _generator = _generator, new_generator or UniqueNameGenerator()
    return replaced


@contextmanager
def guard(new_generator: UniqueNameGenerator | str | None = None) -> Iterator[None]:
    """Counts afresh inside the block. A string becomes a prefix of every name."""
    if isinstance(new_generator, str):
        new_generator = UniqueNameGenerator(new_generator)
    replaced = switch(new_generator)
    try:
        yield
    finally:
        switch(replaced)
