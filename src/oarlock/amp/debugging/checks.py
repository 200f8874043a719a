"""Checks that the user places in the code. They are ops, so a program holds them too."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

from oarlock import ops
from oarlock.core.errors import user_line
from oarlock.core.numerics import DebugMode, place_of
from oarlock.core.running_layer import running_layer_name
from oarlock.core.tensor import Tensor

_Method = TypeVar("_Method", bound=Callable[..., Any])


def check_numerics(
    tensor: Tensor,
    op_type: str,
    var_name: str,
    debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT,
) -> tuple[Tensor, Tensor]:
    """Raises RuntimeError if `tensor` holds NaN or inf, or prints what `debug_mode` asks for.

    The two names label the report. Returns the counts of NaN, inf and zero, and the maximum,
    minimum and mean.
    """
    if not _is_checkable(tensor):
        got = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"check_numerics needs a floating or complex Tensor, got {got}")
    mode = checked_mode(debug_mode).value
    return ops.check_numerics(tensor, str(op_type), str(var_name), mode, _whereabouts())


def checked_mode(debug_mode: Any) -> DebugMode:
    if not isinstance(debug_mode, DebugMode):
        raise TypeError(f"debug_mode must be a DebugMode, got {debug_mode!r}")
    return debug_mode


def check_layer_numerics(func: _Method) -> _Method:
    """Decorates a layer's `forward`. It then raises RuntimeError for NaN or inf in its inputs or
    outputs, or in the gradients that its backward gives the inputs."""

    @functools.wraps(func)
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        label = type(self).__name__

        def guarded(name: str, argument: Any) -> Any:
            _check_all(argument, label, name)
            if not _is_checkable(argument) or argument.stop_gradient:
                return argument
            return ops.check_gradient(argument, f"{label}_grad", f"{name}@GRAD", _whereabouts())

        outputs = func(
            self,
            *(guarded(f"input {index}", each) for index, each in enumerate(args)),
            **{name: guarded(name, each) for name, each in kwargs.items()},
        )
        _check_all(outputs, label, "output")
        return outputs

    return cast(_Method, checked)


def _check_all(nest: Any, label: str, name: str) -> None:
    for path, tensor in _named_tensors(nest, name):
        check_numerics(tensor, label, path)


def _named_tensors(nest: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if _is_checkable(nest):
        yield name, nest
    elif isinstance(nest, Mapping | list | tuple):
        for key, each in nest.items() if isinstance(nest, Mapping) else enumerate(nest):
            yield from _named_tensors(each, f"{name}[{key!r}]")


def _is_checkable(value: Any) -> bool:
    return isinstance(value, Tensor) and (
        value.dtype.is_floating_point or value.dtype.torch_type.is_complex
    )


def _whereabouts() -> str:
    return place_of(user_line(), running_layer_name())
