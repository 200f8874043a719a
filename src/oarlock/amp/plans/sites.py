"""How a plan names the calls of an op, and patterns for the paths of layers and parameters."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Site:
    """Some calls of an op. It holds no line number, so it survives edits to the code around it.

    `layer` is the dotted path of the innermost layer, in which `*` matches anything. The model
    itself is `''`, and None is the code outside it, such as a loss. Without `code`, the site is
    every call of `op` in the layer. Without both, it is every op there and in the sublayers.
    `file` says where to check that the statement still exists, if it is not with the layer's class.
    """

    layer: str | None
    op: str | None = None
    code: str | None = None
    file: str | None = field(default=None, compare=False)

    def covers(self, path: str | None) -> bool:
        """Whether it reaches the ops whose innermost layer is at `path`."""
        if path is None or self.layer is None:
            return path == self.layer
        is_whole = self.op is None and self.code is None
        return matches(self.layer, path) or (
            is_whole and (not self.layer or matches(f"{self.layer}.*", path))
        )

    def __str__(self) -> str:
        code = "" if self.code is None else f", at `{self.code}`"
        return f"{self.op or 'every op'} {placed(self.layer)}{code}"


def placed(layer: str | None) -> str:
    """A layer's path in words, such as "in layer blocks.0"."""
    if layer is None:
        return "outside the model"
    return f"in layer {layer}" if layer else "in the model itself"


def matches(pattern: str, path: str) -> bool:
    """Whether `path` is `pattern` with any text for each `*`."""
    first, *rest = pattern.split("*")
    return _pattern(first, *rest).match(path) is not None if rest else pattern == path


@functools.lru_cache(maxsize=256)
def _pattern(first: str, *rest: str) -> re.Pattern[str]:
    # Atomic groups keep a pattern with many stars from backtracking for ever.
    middle = "".join(f"(?>.*?{re.escape(each)})" for each in rest[:-1])
    return re.compile(rf"{re.escape(first)}{middle}.*{re.escape(rest[-1])}\Z", re.DOTALL)
