"""What Paddle code asks of its surroundings: packages, versions and a working installation."""

from __future__ import annotations

import functools
import importlib
import re
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from oarlock import autograd, ops, version
from oarlock.core.places import get_device


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """Imports a module, or raises an ImportError that says to install it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(err_msg or f"cannot import {module_name}: install it first") from error


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raises unless the release of Paddle whose API this is lies between the two, inclusive."""
    ours = _numbers(version.full_version)
    highest = ours if max_version is None else _numbers(max_version)
    if not _numbers(min_version) <= ours <= highest:
        wanted = f"{min_version} to {max_version}" if max_version else f"{min_version} or later"
        raise RuntimeError(f"Paddle {wanted} is required, and this is {version.full_version}'s API")


def _numbers(text: str) -> list[int]:
    if not isinstance(text, str):
        raise TypeError(f"a version must be a string, got {text!r}")
    if not re.fullmatch(r"\d+(\.\d+){0,3}", text):
        raise ValueError(f"a version looks like '2.6.0', got {text!r}")
    return [*map(int, text.split(".")), 0, 0, 0][:4]


def deprecated(
    update_to: str = "", since: str = "", reason: str = "", level: int = 0
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Marks a function in its docstring. At `level` 1 a call also warns, and at 2 it raises."""
    if level not in (0, 1, 2):
        raise ValueError(f"level must be 0, 1 or 2, got {level!r}")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        parts = (since and f" since {since}", update_to and f"; use {update_to}", ". ", reason)
        message = f"{function.__name__} is deprecated{''.join(parts)}".rstrip()

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if level == 2:
                raise RuntimeError(message)
            if level == 1:
                warnings.warn(message, DeprecationWarning, stacklevel=2)
            return function(*args, **kwargs)

        call.__doc__ = f"{message}\n\n{function.__doc__ or ''}".rstrip()
        return call

    return decorate


def run_check() -> None:
    """Runs a product and its gradient on the current device, and says so if they are right."""
    x = ops.to_tensor([[1.0, 2.0], [3.0, 4.0]], "float32", stop_gradient=False)
    with autograd.enable_grad():
        (x @ x).sum().backward()
    if x.grad is None or x.grad.tolist() != [[7.0, 11.0], [9.0, 13.0]]:
        raise RuntimeError(f"a gradient on {get_device()} came out wrong: {x.grad}")
    print(f"Oarlock works on {get_device()}.")
