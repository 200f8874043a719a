"""Errors and warnings that point at the user's code rather than ours."""

from __future__ import annotations

import math
import numbers
import os
import sys
import warnings
from types import FrameType
from typing import Any, cast

from oarlock.core.tally import note_fallback

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Op functions are compiled from text, under this file name.
GENERATED_FILE = _PACKAGE + "<op>"
# A compiled program's global of this name gives the place where each of its lines was recorded.
LOCATIONS = "__locations__"


class OarlockWarning(UserWarning):
    """The category of every warning that Oarlock gives."""


class UnknownSizeError(ValueError, TypeError):
    """What was asked needs a size that is not known until the program runs."""


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame outside Oarlock, and how far it is above this function's caller."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def user_line() -> str:
    """`file:line` of the call that entered Oarlock, or that the running op was recorded at."""
    frame, _ = user_frame()
    if location := frame.f_globals.get(LOCATIONS, {}).get(frame.f_lineno):
        return location
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn(message: str) -> None:
    """Warns, and attributes the warning to the user's line."""
    warnings.warn(message, OarlockWarning, stacklevel=user_frame()[1] + 1)


def warn_of_fallback(message: str) -> None:
    """Warns that something takes a slower way, which `oarlock run --report` repeats."""
    note_fallback(message)
    warn(message)


def plain_number(value: Any) -> Any:
    """A one-element tensor, array or NumPy scalar as a Python number. Anything else is kept."""
    shape = getattr(value, "shape", None)
    is_single = isinstance(shape, list | tuple) and all(size == 1 for size in shape)
    return value.item() if is_single and hasattr(value, "item") else value


def checked_number(
    name: str,
    value: object,
    *,
    at_least: float | None = None,
    above: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
    infinite: bool = False,
) -> float:
    """Returns the argument `name` as a float, or says which bound it breaks. NaN never passes."""
    if type(value) is not float and not isinstance(value := plain_number(value), numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    number = float(value)
    if not (math.isfinite(number) or (infinite and math.isinf(number))):
        wanted = "a finite number"
    elif at_least is not None and number < at_least:
        wanted = f"at least {at_least}"
    elif above is not None and number <= above:
        wanted = f"greater than {above}"
    elif below is not None and number >= below:
        wanted = f"less than {below}"
    elif at_most is not None and number > at_most:
        wanted = f"at most {at_most}"
    else:
        return number
    raise ValueError(f"{name} must be {wanted}, got {value!r}")


def checked_integer(name: str, value: object, *, at_least: int) -> int:
    """Returns the argument `name` as an int, or says why it is not a large enough one."""
    if type(value) is not int and not (
        isinstance(value := plain_number(value), numbers.Real) and value % 1 == 0
    ):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if (whole := int(cast(int, value))) < at_least:
        raise ValueError(f"{name} must be at least {at_least}, got {value!r}")
    return whole
