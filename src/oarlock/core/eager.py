"""Eager mode: unwrap the operands, run the kernel, wrap the results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from oarlock.core.dtypes import dtype_label
from oarlock.core.errors import user_line
from oarlock.core.op import Effect, Op, tensors_in
from oarlock.core.parameter import Parameter
from oarlock.core.row_major import as_result, settled
from oarlock.core.schema import kinds_of
from oarlock.core.tensor import Tensor, wrap
from oarlock.core.timing import listeners, run_timed
from oarlock.core.transfers import sent
from oarlock.core.typing import Kind

_CONTAINERS = (list, tuple)
_LEAVES = frozenset((int, float, bool, str, type(None)))
_LONGEST_DESCRIPTION = 60
# Looking up an enum's member, or a name of PyTorch's, takes a tenth as long as a small op.
_VIEW, _TORCH = Effect.VIEW, torch.Tensor


def run_kernel(op: Op, args: Sequence[Any]) -> Any:
    """Eager mode's `apply`. Every eager op passes through here, so keep it short."""
    operands, is_view = unwrapped(args), op.effect is _VIEW
    if is_view:
        for each in operands[0] if type(operands[0]) in _CONTAINERS else operands[:1]:
            if type(each) is _TORCH and not each.is_contiguous():
                settled(each)
    try:
        result = run_timed(op, operands) if listeners else op.kernel(*operands)
    except Exception as error:
        if (moved := on_one_device(op, args, error)) is not None:
            return run_kernel(op, moved)
        raise explained(error, op, args) from None
    # A kernel that hands back its input made no new tensor, so the caller gets its own back.
    if operands and result is operands[0] and isinstance(args[0], Tensor):
        return args[0]
    if is_view:  # PyTorch's views keep `requires_grad` even under `no_grad`.
        return wrapped(result, None if torch.is_grad_enabled() else _TORCH.detach)
    if type(result) is _TORCH:
        return wrap(result if result.is_contiguous() else as_result(result))
    return wrapped(result, None if op.writes else as_result)


def on_one_device(op: Op, args: Sequence[Any], error: Exception) -> Sequence[Any] | None:
    """If `error` came of a mix of devices, `args` with the CPU's tensors sent to the other one.

    Paddle does that for every op, and code relies on it because a `shape` is on the CPU.
    """
    if op.writes or type(error) is not RuntimeError:
        return None
    devices = {each.device for each in tensors_in(unwrapped(args))}
    others = [each for each in devices if each.type != "cpu"]
    return _sent_to(others[0], args) if len(devices) == 2 and len(others) == 1 else None


def _sent_to(device: torch.device, value: Any) -> Any:
    if isinstance(value, Tensor):
        return wrap(sent(value._data, device))
    if type(value) in _CONTAINERS:
        return type(value)(_sent_to(device, each) for each in value)
    return sent(value, device) if isinstance(value, torch.Tensor) else value


def unwrapped(values: Sequence[Any]) -> list[Any]:
    """`values` with PyTorch's tensors in place of ours, inside lists and tuples too."""
    result = []
    for value in values:
        kind = type(value)
        if kind in _LEAVES:
            pass
        elif kind is Tensor or kind is Parameter:
            value = value._data
        elif kind is list or kind is tuple:
            value = unwrapped(value) if kind is list else tuple(unwrapped(value))
        elif issubclass(kind, Tensor):
            value = value._data
        result.append(value)
    return result


def wrapped(result: Any, convert: Callable[[torch.Tensor], torch.Tensor] | None = None) -> Any:
    if isinstance(result, _TORCH):
        return wrap(convert(result) if convert else result)
    if isinstance(result, _CONTAINERS):
        items = [wrapped(each, convert) for each in result]
        return items if isinstance(result, list) else tuple(items)
    return result


def explained(error: Exception, op: Op, args: Sequence[Any]) -> Exception:
    """A kernel's error as Paddle would class it, with the call that caused it."""
    named = list(zip(op.parameters, args, strict=True))
    for (name, arg), kind in zip(named, kinds_of(op), strict=True):
        if kind is Kind.TENSOR and not isinstance(arg, Tensor | torch.Tensor):
            error = TypeError(f"{op.name}: {name} must be a Tensor, got {type(arg).__name__}")
            break
    error = as_paddles_error(error, op.name)
    call = ", ".join(f"{name}={_describe(arg)}" for name, arg in named)
    error.add_note(f"in {op.name}({call}), called at {user_line()}")
    return error


def as_paddles_error(error: Exception, subject: str) -> Exception:
    """PyTorch reports bad operands as a plain RuntimeError, and Paddle as a ValueError."""
    if type(error) is RuntimeError and "allocate memory" not in str(error):
        return ValueError(f"{subject}: {error}").with_traceback(error.__traceback__)
    return error


def _describe(arg: Any) -> str:
    if isinstance(arg, Tensor):
        return f"{dtype_label(arg._data.dtype)}{list(arg.shape)}"
    text = f"[{', '.join(map(_describe, arg))}]" if type(arg) in _CONTAINERS else repr(arg)
    return text if len(text) <= _LONGEST_DESCRIPTION else text[:_LONGEST_DESCRIPTION] + "..."
