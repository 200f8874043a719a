"""`auto_cast`: turns its arguments into the policy that dispatch applies."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

import torch

from oarlock.amp.float8 import Float8, checked_float8, entered
from oarlock.amp.plans.applying import PlannedPolicy, checked_plan
from oarlock.amp.plans.plan import PrecisionPlan
from oarlock.core import tally
from oarlock.core.dispatch import active_policy, auto_cast_policy
from oarlock.core.dtypes import HALF_TYPES, DTypeLike, as_dtype, dtype_label
from oarlock.core.errors import warn
from oarlock.core.op import OPS, Precision
from oarlock.core.places import PlaceLike, torch_device
from oarlock.core.precision import Policy, known_op_names

_P = ParamSpec("_P")
_Result = TypeVar("_Result")

# The policies to go back to. They are not kept on the context manager, which threads may share.
_outer_policies: ContextVar[tuple[Policy | None, ...]] = ContextVar("outer_policies", default=())


class auto_cast:
    """Runs ops in half precision, inside a `with` block or a decorated function.

    At every level, products and convolutions run in `dtype`. The rest:

    - `'OD'`: run in float32.
    - `'O1'`: reductions, exponentials, norms and losses run in float32. Others follow their
      inputs, and run in float32 if any input is.
    - `'O2'`: all follow their inputs or, with `use_promote=False`, run in `dtype`.

    The custom lists name more ops for half and for float32, by current or legacy name. An inner
    block replaces the outer one's settings, and each thread has its own. `'O0'` casts nothing.

    The sites of a `plan`, which `diagnose` makes, run in float32.

    With `float8='tensor'` or `'block'`, the products of linear layers take scaled float8 operands,
    but for the model's heads. `float8_include` and `float8_exclude` list layers, or their classes,
    to move either way with their sublayers. The entry nearest to a layer wins.
    """

    def __init__(
        self,
        enable: bool = True,
        custom_white_list: Iterable[str] | None = None,
        custom_black_list: Iterable[str] | None = None,
        level: str = "O1",
        dtype: DTypeLike = "float16",
        use_promote: bool = True,
        *,
        plan: PrecisionPlan | None = None,
        float8: str | None = None,
        float8_include: Any = None,
        float8_exclude: Any = None,
    ) -> None:
        level = checked_level(level, ("O0", "OD", "O1", "O2"))
        self._policy = self._plan = None
        if enable and level != "O0":
            white, black = op_names(custom_white_list), op_names(custom_black_list)
            self._policy = checked_policy(level, half_type(dtype), bool(use_promote), white, black)
            if white or black:
                warn_of_unknown(white | black)
            if setting := checked_float8(float8, float8_include, float8_exclude):
                self._policy = replace(self._policy, float8=setting)
            if plan is not None:
                self._plan = checked_plan(plan, level, self._policy.half, float8)

    def __enter__(self) -> None:
        _outer_policies.set((*_outer_policies.get(), active_policy.get()))
        policy = self._policy and entered(self._policy)
        if tally.IS_ON and policy is not None:
            tally.TALLY.autocasts[policy.level, policy.half] += 1
        if policy is not None and self._plan is not None:
            policy = PlannedPolicy.over(policy, self._plan)
        active_policy.set(policy)

    def __exit__(self, kind: object, *exception: object) -> None:
        policy = active_policy.get()
        *further_out, outer = _outer_policies.get()
        _outer_policies.set(tuple(further_out))
        active_policy.set(outer)
        if policy is not None and policy.float8 is not None:
            policy.float8.finish()
        if kind is None and isinstance(policy, PlannedPolicy):
            policy.check_block()

    def __call__(self, function: Callable[_P, _Result]) -> Callable[_P, _Result]:
        @functools.wraps(function)
        def cast(*args: _P.args, **kwargs: _P.kwargs) -> _Result:
            with self:
                return function(*args, **kwargs)

        return cast


amp_guard = auto_cast


def amp_state() -> dict[str, Any] | None:
    """The settings of the `auto_cast` block that is casting, or None if none is."""
    if (policy := auto_cast_policy()) is None:
        return None
    state: dict[str, Any] = {
        "enable": True,
        "custom_white_list": sorted(policy.white) or None,
        "custom_black_list": sorted(policy.black) or None,
        "level": policy.level,
        "dtype": dtype_label(policy.half),
        "use_promote": policy.promote,
    }
    if isinstance(policy, PlannedPolicy):
        state["plan"] = policy.plan
    if isinstance(setting := policy.float8, Float8):
        state["float8"] = setting.recipe
        state |= {"float8_include": [*setting.include], "float8_exclude": [*setting.exclude]}
    return state


def checked_level(level: Any, allowed: tuple[str, ...]) -> str:
    """`level` in capitals, if it is one of `allowed`."""
    if not isinstance(level, str) or level.upper() not in allowed:
        raise ValueError(f"level must be one of {allowed}, got {level!r}")
    return level.upper()


def half_type(dtype: DTypeLike) -> torch.dtype:
    """PyTorch's float16 or bfloat16. Any other dtype is a ValueError."""
    try:
        chosen = as_dtype(dtype.lower() if isinstance(dtype, str) else dtype).torch_type
    except TypeError:
        chosen = None
    if chosen is None or chosen not in HALF_TYPES:
        raise ValueError(f"dtype must be 'float16' or 'bfloat16', got {dtype!r}")
    return chosen


def op_names(custom_list: Iterable[str] | None) -> frozenset[str]:
    """The names in a custom list. A bare string is refused, as it would be read as its letters."""
    names = frozenset(custom_list or ())
    if isinstance(custom_list, str) or not all(isinstance(each, str) for each in names):
        raise TypeError(f"a custom list must be a list or set of op names, got {custom_list!r}")
    return names


# A loop enters the same setting at every step, and a policy remembers its decisions.
@functools.lru_cache(maxsize=64)
def checked_policy(
    level: str, half: torch.dtype, promote: bool, white: frozenset[str], black: frozenset[str]
) -> Policy:
    if both := white & black:
        raise ValueError(f"{sorted(both)} cannot be in both custom lists")
    for spellings in (op.spellings for op in OPS.values()):
        if white & spellings and black & spellings:
            raise ValueError(
                f"{min(white & spellings)!r} and {min(black & spellings)!r} name the same op, "
                "so they cannot be in different custom lists"
            )
    return Policy(level, half, promote, white, black)


def warn_of_unknown(names: frozenset[str]) -> None:
    """Warns of each name that no op has, and suggests the closest that one does."""
    known = known_op_names()
    for name in sorted(names - known):
        closest = difflib.get_close_matches(name, known, n=1)
        hint = f"; did you mean {closest[0]!r}?" if closest else ""
        warn(f"no op is named {name!r}, so listing it has no effect{hint}")


def _default_lists(
    dtype_of: Callable[[torch.dtype], torch.dtype],
) -> dict[str, dict[str, set[str]]]:
    listed = [op for op in OPS.values() if op.precision not in (Precision.FOLLOW, Precision.EXEMPT)]
    return {
        dtype_label(half): {
            level: {
                name
                for op in listed
                if Policy(level, half).fixed_dtype(op) is dtype_of(half)
                for name in (op.name, *op.legacy_names)
            }
            for level in ("OD", "O1", "O2")
        }
        for half in HALF_TYPES
    }


def white_list() -> dict[str, dict[str, set[str]]]:
    """The names of the ops that always run in half, by dtype and level."""
    return _default_lists(lambda half: half)


def black_list() -> dict[str, dict[str, set[str]]]:
    """The names of the ops that are listed to run in float32, by dtype and level."""
    lists = _default_lists(lambda half: torch.float32)
    # At OD float32 is the rule, so it needs no list.
    return {dtype: by_level | {"OD": set()} for dtype, by_level in lists.items()}


def is_float16_supported(device: PlaceLike | None = None) -> bool:
    """True for every device that exists, the CPU included."""
    torch_device(device)
    return True


def is_bfloat16_supported(device: PlaceLike | None = None) -> bool:
    """True for the CPU, and for GPUs that have bfloat16 arithmetic."""
    chosen = torch_device(device)
    if chosen.type != "cuda":
        return True
    with torch.cuda.device(chosen):
        return torch.cuda.is_bf16_supported(including_emulation=False)
