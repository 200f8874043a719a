"""The counters behind generated names such as `linear_0.w_0`."""

from __future__ import annotations

from oarlock.core import names
from oarlock.core.names import UniqueNameGenerator, generate, guard

__all__ = ["generate", "guard", "switch"]


def switch(
    new_generator: UniqueNameGenerator | None = None, new_para_name_checker: None = None
) -> tuple[UniqueNameGenerator, None]:
    """Starts counting afresh, or with `new_generator`. Returns the arguments that undo that.

    A generator also knows which parameters' names are taken, so no checker goes with it.
    """
    return names.switch(new_generator), None
