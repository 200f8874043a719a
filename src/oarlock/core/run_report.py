"""Counts eager ops, and prints the tally when the process exits."""

from __future__ import annotations

import atexit
import os
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from oarlock.core import processes
from oarlock.core.dispatch import auto_cast_policy
from oarlock.core.dtypes import HALF_TYPES, dtype_label
from oarlock.core.eager import run_kernel, unwrapped
from oarlock.core.errors import user_line
from oarlock.core.mode import EAGER, Mode
from oarlock.core.op import Op, Precision, tensors_in
from oarlock.core.tally import TALLY, could_be_narrower, is_product

_MOST_OPS, _MOST_LINES, _WIDTH = 12, 5, 100


def start() -> None:
    EAGER.__class__ = _Counting
    atexit.register(_print)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=TALLY.clear)


def _run_counted(op: Op, args: Sequence[Any]) -> Any:
    result = run_kernel(op, args)
    made = next(tensors_in(unwrapped([result])), None)
    if made is not None and made.is_floating_point() and not made.is_meta:
        is_wide = could_be_narrower(op, made.dtype)
        where_and_why = (user_line(), _why_wide(op, made.dtype)) if is_wide else ("", "")
        TALLY.add_op(op, made.dtype, *where_and_why)
    return result


class _Counting(Mode):
    apply = staticmethod(_run_counted)


def _why_wide(op: Op, dtype: torch.dtype) -> str:
    if dtype is torch.float64:
        return "float64 is never cast"
    if (policy := auto_cast_policy()) is None:
        return "outside auto_cast"
    if policy.fixed_dtype(op) is None:
        return f"{op.name} is not on the white list"
    return "kept in float32 by a list, a plan or the level"


def _print() -> None:
    """A launcher has run nothing, and a loader's workers would only repeat each other."""
    if not any(vars(TALLY).values()) or torch.utils.data.get_worker_info() is not None:
        return
    size = processes.world_size()
    lines = ["Oarlock's report" + (f", rank {processes.rank()} of {size}" if size > 1 else "")]
    sections = {"In half": _precision(), "Captured": _captures(), "Fell back": _fallbacks()}
    for title, rows in sections.items():
        lines += [f"{title}:", *(f"  {each}" for each in [*rows] or ["nothing"])]
    here = os.path.join(os.getcwd(), "")
    # One write, so that the reports of several ranks do not mingle.
    sys.stderr.write("\n".join([*lines, ""]).replace(f" {here}", " "))
    sys.stderr.flush()


def _precision() -> Iterator[str]:
    for (level, half), count in TALLY.autocasts.items():
        yield f"auto_cast at {level} in {dtype_label(half)}, entered {_counted(count, 'time')}"
    if steps := sum(TALLY.scaled_steps.values()):
        yield f"the scaler skipped {TALLY.scaled_steps[True]} of {_counted(steps, 'step')}"
    by_dtype: dict[torch.dtype, Counter[str]] = {}
    listed = 0
    for (op, dtype), count in TALLY.ops.items():
        listed += count * is_product(op)
        if op.precision is not Precision.EXEMPT:
            by_dtype.setdefault(dtype, Counter())[op.name] += count
    if not TALLY.autocasts and by_dtype.keys().isdisjoint(HALF_TYPES):
        return
    narrow = listed - sum(TALLY.wide_lines.values())
    yield f"{narrow} of {listed} calls of products, convolutions and attention were in half"
    wide = {f"{line}, {cause}": count for (line, cause), count in TALLY.wide_lines.items()}
    yield from (f"  not at {each}" for each in _commonest(wide, _MOST_LINES, "{}: {}"))
    for dtype in sorted(by_dtype, key=lambda each: each.itemsize):
        names = ", ".join(_commonest(by_dtype[dtype], _MOST_OPS, "{}:{}"))
        yield from textwrap.wrap(f"{dtype_label(dtype)} {names}", _WIDTH, subsequent_indent="  ")


def _captures() -> Iterator[str]:
    counts = TALLY.functions
    for name in dict.fromkeys(name for name, _ in counts):
        replayed, eager = counts[name, "replayed"], counts[name, "eager"]
        recordings = _counted(counts[name, "recording"], "recording")
        yield f"{name}: {replayed} of {_counted(replayed + eager, 'call')}, by {recordings}"
    if runs := TALLY.compiled["program"]:
        regions = _counted(TALLY.compiled["region"], "fused region")
        yield f"programs ran {_counted(runs, 'time')}, with {regions}"


def _fallbacks() -> Iterator[str]:
    return (each.partition("\n")[0] for each in TALLY.fallbacks)


def _commonest(counts: Mapping[str, int], most: int, form: str) -> list[str]:
    shown = [form.format(*each) for each in Counter(counts).most_common(most)]
    return shown + [f"{len(counts) - most} others"] * (len(counts) > most)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
