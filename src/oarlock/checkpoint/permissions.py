"""Which classes a user has let `load` build, and what to say about one that they have not."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

from oarlock.checkpoint.limits import Refused
from oarlock.checkpoint.records import imported

VARIABLE = "OARLOCK_ALLOWED_CLASSES"
# Many of Python's own classes start processes or open files. These modules hold only values.
_VALUE_MODULES = ("array", "collections", "datetime", "decimal", "fractions", "random", "uuid")


class Unlisted(Refused):
    """A pickle names a class or a function that is neither harmless nor allowed."""

    def __init__(self, module: str, name: str) -> None:
        self.dotted = dotted = f"{module}.{name}"
        if _may_be_data(module, name):
            super().__init__(
                f"it holds a {dotted:.200}, which cannot be built without running or importing its "
                f"code. If you trust the file, pass allowed_classes=[{dotted!r:.200}], or add that "
                f"name to the environment variable {VARIABLE}"
            )
        else:
            super().__init__(f"it would run {dotted!a:.200}, and loading runs no code")


def _may_be_data(module: str, name: str) -> bool:
    """Whether to suggest allowing it. A function is never suggested, whatever it is called."""
    if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
        return False
    found = imported(module, name)
    if found is None:  # Only its name can say what it is.
        is_class, home = name.rpartition(".")[2].lstrip("_")[:1].isupper(), module
    else:
        is_class = issubclass(type(found), type)
        home = found.__module__ if is_class else module
    package = home.partition(".")[0]
    return is_class and (package in _VALUE_MODULES or package not in sys.stdlib_module_names)


def names_of(classes: Iterable[type | str]) -> set[str]:
    """The dotted name of each class. A string is taken to be one already."""
    if isinstance(classes, type | str):
        raise TypeError(f"allowed_classes must be a list, such as [{classes!r}]")
    return {c if isinstance(c, str) else f"{c.__module__}.{c.__qualname__}" for c in classes}


def allowed_everywhere() -> set[str]:
    """The names in the environment, for a script that cannot be edited."""
    return set(os.environ.get(VARIABLE, "").replace(",", " ").split())
