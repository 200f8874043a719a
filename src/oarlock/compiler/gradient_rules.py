"""Gradients that are written in ops, so that passes can see into them.

A rule takes the seed, the result and the op's arguments, and gives a function for each parameter's
gradient. The driver undoes broadcasting and promotion. A rule that returns None declines, and the
op then gets its kernel's own gradient through a tape, as every op without a rule does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.ir import Operation, Value
from oarlock.ops.arguments import axis_index, reduced_axes

Gradients: TypeAlias = Mapping[str, Callable[[], Any]] | None
Rule: TypeAlias = Callable[..., Gradients]


def _ranged(x: Tensor) -> Tensor:
    """For a derivative that may leave float16's range before the seed brings it back."""
    return x.astype(dtypes.float32) if x.dtype is dtypes.float16 else x


# These broadcast their operands.
BINARY: dict[str, Rule] = {
    "add": lambda g, out, x, y: {"x": lambda: g, "y": lambda: g},
    "subtract": lambda g, out, x, y: {"x": lambda: g, "y": lambda: -g},
    "multiply": lambda g, out, x, y: {"x": lambda: g * y, "y": lambda: g * x},
    "divide": lambda g, out, x, y: {
        "x": lambda: g / y,
        "y": lambda: -_ranged(g) * (_ranged(out) / y),
    },
    "where": lambda g, out, condition, x, y: {
        "x": lambda: ops.where(condition, g, 0.0),
        "y": lambda: ops.where(condition, 0.0, g),
    },
}

_UNARY: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "assign": lambda g, out, x: g,
    "contiguous": lambda g, out, x: g,
    "neg": lambda g, out, x: -g,
    "abs": lambda g, out, x: g * ops.sign(x),
    "exp": lambda g, out, x: g * out,
    "log": lambda g, out, x: g / x,
    "square": lambda g, out, x: g * (2 * x),
    "sqrt": lambda g, out, x: g / (2 * out),
    "reciprocal": lambda g, out, x: -_ranged(g) * (_ranged(out) * out),
    "sin": lambda g, out, x: g * ops.cos(x),
    "cos": lambda g, out, x: g * -ops.sin(x),
    "relu": lambda g, out, x: ops.relu_backward(g, out),
}

RULES: dict[str, Rule] = dict(BINARY)


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _unary(gradient: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Rule:
    return lambda g, out, x: {"x": lambda: gradient(g, out, x)}


RULES.update({name: _unary(gradient) for name, gradient in _UNARY.items()})


def shape_of(x: Tensor) -> Any:
    """The shape as a list if it is known, else as a value."""
    return list(x.shape) if -1 not in x.shape else ops.shape(x)


def has_sparse_gradient(op: Operation) -> bool:
    return op.definition.name == "embedding" and op.attrs()["sparse"]


def _is_plain(*arguments: Any) -> bool:
    """Whether attributes are known now, rather than given by values."""
    return not any(
        isinstance(each, Value)
        for argument in arguments
        for each in (argument if isinstance(argument, list | tuple) else [argument])
    )


# Pointwise


@_rule("cast")
def _cast(g: Tensor, out: Tensor, x: Tensor, dtype: Any) -> Gradients:
    return {"x": lambda: g}


@_rule("scale")
def _scale(g: Tensor, out: Tensor, x: Tensor, scale: Any, *rest: Any) -> Gradients:
    return {"x": lambda: g * scale} if _is_plain(scale, rest) else None


@_rule("gelu")
def _gelu(g: Tensor, out: Tensor, x: Tensor, approximate: bool | str) -> Gradients:
    form = approximate if isinstance(approximate, str) else "tanh" if approximate else "none"
    return {"x": lambda: ops.gelu_backward(g, x, form)}


def _in_float32(derivative: Callable[[Tensor], Tensor]) -> Rule:
    """For a derivative in terms of the result, which would lose digits if rounded on the way."""

    def rule(g: Tensor, out: Tensor, x: Tensor) -> Gradients:
        wide = "float32" if out.dtype.itemsize < 4 else out.dtype
        return {"x": lambda: g.astype(wide) * derivative(out.astype(wide))}

    return rule


RULES["tanh"] = _in_float32(lambda out: 1 - out * out)
RULES["sigmoid"] = _in_float32(lambda out: (1 - out) * out)


# Reductions


def _spread(g: Tensor, x: Tensor, axis: Any, keepdim: bool) -> Tensor:
    """The seed of a reduction, repeated over the axes that it reduced."""
    axes = sorted(reduced_axes(axis, x.ndim)) if x.ndim else []
    if not keepdim and 0 < len(axes) < x.ndim:
        g = ops.unsqueeze(g, axes)
    return ops.expand(g, shape_of(x))


@_rule("sum")
def _sum(g: Tensor, out: Tensor, x: Tensor, axis: Any, dtype: Any, keepdim: bool) -> Gradients:
    return {"x": lambda: _spread(g, x, axis, keepdim)} if _is_plain(axis) else None


@_rule("mean")
def _mean(g: Tensor, out: Tensor, x: Tensor, axis: Any, keepdim: bool) -> Gradients:
    if not _is_plain(axis) or x.ndim == 0:
        return None
    axes = reduced_axes(axis, x.ndim)
    sizes = [x.shape[each] for each in axes]
    if 0 in sizes:
        return None

    def gradient() -> Tensor:
        if -1 not in sizes:
            return _spread(g / math.prod(sizes), x, axis, keepdim)
        count = math.prod([ops.shape(x)[each] for each in axes[1:]], start=ops.shape(x)[axes[0]])
        return _spread(g / count, x, axis, keepdim)

    return {"x": gradient}


# Views and joins


@_rule("reshape", "view_shape", "flatten", "unflatten", "squeeze", "unsqueeze")
def _reshaped(g: Tensor, out: Tensor, x: Tensor, *attributes: Any) -> Gradients:
    return {"x": lambda: ops.reshape(g, shape_of(x))}


@_rule("transpose")
def _transposed(g: Tensor, out: Tensor, x: Tensor, perm: list[int]) -> Gradients:
    order = [axis_index(each, x.ndim) for each in perm]
    return {"x": lambda: ops.transpose(g, sorted(range(x.ndim), key=order.__getitem__))}


def _zeros_for_unused(seeds: list[Tensor | None], outs: list[Tensor]) -> list[Tensor]:
    """Only for known shapes, as a seed may also turn out to be missing when the program runs."""
    return [ops.zeros_like(out) if g is None else g for g, out in zip(seeds, outs, strict=True)]


@_rule("unbind")
def _unbound(seeds: list[Any], outs: list[Tensor], x: Tensor, axis: int) -> Gradients:
    if -1 in x.shape:
        return None
    return {"input": lambda: ops.stack(_zeros_for_unused(seeds, outs), axis_index(axis, x.ndim))}


@_rule("split")
def _split(seeds: list[Any], outs: list[Tensor], x: Tensor, sections: Any, axis: Any) -> Gradients:
    if -1 in x.shape:
        return None
    return {"x": lambda: ops.concat(_zeros_for_unused(seeds, outs), axis)}


@_rule("stack")
def _stacked(g: Tensor, out: Tensor, x: list[Tensor], axis: int) -> Gradients:
    return {"x": lambda: ops.unbind(g, axis)}


@_rule("concat")
def _joined(g: Tensor, out: Tensor, x: list[Tensor], axis: Any) -> Gradients:
    if not _is_plain(axis) or any(each.ndim != out.ndim or each.shape[axis] < 0 for each in x):
        return None
    return {"x": lambda: ops.split(g, [each.shape[axis] for each in x], axis)}


# Products


@_rule("matmul")
def _matmul(
    g: Tensor, out: Tensor, x: Tensor, y: Tensor, flips_x: bool, flips_y: bool
) -> Gradients:
    if y.ndim == 2 and x.ndim > 1 and not flips_x:
        name = {"x": "x", "y": "weight"}.__getitem__
        return Together(lambda wanted: ops.linear_backward(g, x, y, [*map(name, wanted)], flips_y))
    # Summing over a broadcast batch afterwards would round half products before they are added.
    if min(x.ndim, y.ndim) < 2 or x.shape[:-2] != y.shape[:-2] or -1 in x.shape[:-2]:
        return None
    return {
        "x": lambda: (
            ops.matmul(y, g, flips_y, True) if flips_x else ops.matmul(g, y, False, not flips_y)
        ),
        "y": lambda: ops.matmul(g, x, True, flips_x) if flips_y else ops.matmul(x, g, not flips_x),
    }


@_rule("linear")
def _linear(g: Tensor, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Gradients:
    if weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[1:]):
        return None
    return Together(lambda wanted: ops.linear_backward(g, x, weight, wanted))


class Together(dict[str, Callable[[], Any]]):
    """For a rule that computes its gradients in one op: a function of the wanted names."""

    def __init__(self, compute: Callable[[list[str]], list[Tensor]]) -> None:
        self.compute = compute
