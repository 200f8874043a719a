"""`recompute`, which logs its function's ops or records them, and `recompute_sequential`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from oarlock.compiler.recorder import Recorder
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_integer, warn
from oarlock.distributed.fleet.recompute.log import run_logged
from oarlock.distributed.fleet.recompute.recording import record


def recompute(
    function: Callable[..., Any],
    *args: Any,
    preserve_rng_state: bool = True,
    use_reentrant: bool = True,
    offload_indices: Sequence[int] = (),
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, without keeping its activations until backward.

    `function` is called once. Backward runs its ops again, in the same precision and with the same
    random numbers, and writes to none of your tensors. `preserve_rng_state`, `use_reentrant` and
    `offload_indices` are hints that change nothing.
    """
    if not callable(function):
        raise TypeError(f"function must be a layer or a function, got {type(function).__name__}")
    mode = active_mode()
    call = functools.partial(mode.callee(function), *args, **kwargs)
    if not torch.is_grad_enabled():
        return call()
    return record(mode, call) if isinstance(mode, Recorder) else run_logged(mode, call)


def recompute_sequential(
    ctx: Mapping[str, Any], functions: Iterable[Callable[..., Any]], *args: Any, **kwargs: Any
) -> Any:
    """Calls `functions` in turn, in `ctx['segments']` runs, and recomputes all but the last run.

    The first function gets the arguments, and each of the others the result before it.
    """
    if unknown := set(ctx) - {"segments", "preserve_rng_state"}:
        warn(f"ctx takes 'segments' and 'preserve_rng_state', so {unknown} is not used")
    chain = list(functions)
    segments = checked_integer("segments", ctx.get("segments", 1), at_least=1)
    if segments > len(chain):
        raise ValueError(f"cannot split {len(chain)} functions into {segments} segments")
    for hint in ("preserve_rng_state", "use_reentrant", "offload_indices"):
        kwargs.pop(hint, None)
    size = len(chain) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        args, kwargs = (recompute(_in_turn, chain[start : start + size], args, kwargs),), {}
    return _in_turn(chain[last:], args, kwargs)


def _in_turn(chain: list[Callable[..., Any]], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    for function in chain:
        args, kwargs = (active_mode().callee(function)(*args, **kwargs),), {}
    return args[0]
