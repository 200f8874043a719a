"""Gradient clips: give one to an optimizer as `grad_clip`, or call it on (param, grad) pairs.

A clip only says what to multiply each gradient by, or what to clamp it to. Calling it applies that
to copies, and an optimizer folds it into its own pass over the gradients.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from oarlock import ops
from oarlock.core.dispatch import active_mode, casting
from oarlock.core.errors import checked_number
from oarlock.core.spread import gradient_spreads, groups_sharing
from oarlock.core.tensor import Tensor
from oarlock.ops.collectives import new_receipt

__all__ = [
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "append_gradient_clip_ops",
    "get_tensor_from_selected_rows",
    "merge_selected_rows",
    "set_gradient_clip",
]

Pairs = list[tuple[Tensor, Tensor]]
DEFAULT_GROUP = "default_group"


def needs_clip(parameter: Tensor) -> bool:
    """False only for a parameter whose `ParamAttr` turned `need_clip` off."""
    return getattr(parameter, "need_clip", True)


def whole_norms(parameters: Sequence[Tensor], norms: Tensor, order: float = 2.0) -> Tensor:
    """The norms of the gradients as one process would have them, from those of this rank's."""
    for group in groups_sharing(parameters):
        is_cut = [
            any(each.group == group and each.axis is not None for each in gradient_spreads(x))
            for x in parameters
        ]
        norms = ops.norms_of_wholes(ops.all_gather(norms, new_receipt(), group), is_cut, order)
    return norms


class ClipGradBase:
    """A subclass may define `_dygraph_clip`, as in Paddle, to clip in a way of its own."""

    _uses_norms = False
    # Whether the clipped gradient replaces the original.
    _in_place = False

    def __call__(self, params_grads: Iterable[tuple[Tensor, Tensor | None]]) -> Pairs:
        """The pairs with clipped gradients. Those without a gradient are dropped."""
        pairs = [(each, grad) for each, grad in params_grads if grad is not None]
        if not pairs:
            return []
        with active_mode().resuming(pairs[0][1]):
            return self._dygraph_clip(pairs)

    def _dygraph_clip(self, params_grads: Pairs) -> Pairs:
        raise NotImplementedError(f"{type(self).__name__} must define _dygraph_clip")

    def _factors(self, parameters: Sequence[Tensor], norms: Tensor) -> Tensor:
        """What to multiply each gradient by, given their norms."""
        raise NotImplementedError

    def _bounds(self, parameter: Tensor) -> tuple[float, float]:
        return -math.inf, math.inf


class ClipGradByValue(ClipGradBase):
    """Clamps each element to [min, max]. `min` defaults to `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max = checked_number("max", max, infinite=True, above=0 if min is None else None)
        self.min = checked_number(
            "min", -self.max if min is None else min, at_most=self.max, infinite=True
        )

    def _bounds(self, parameter: Tensor) -> tuple[float, float]:
        return (self.min, self.max) if needs_clip(parameter) else super()._bounds(parameter)

    def _dygraph_clip(self, params_grads: Pairs) -> Pairs:
        return [
            (each, ops.clamp_gradient(grad, self.min, self.max) if needs_clip(each) else grad)
            for each, grad in params_grads
            if grad is not None
        ]

    def __str__(self) -> str:
        return f"Clip Gradient By Value, min = {self.min:f}, max={self.max:f}"


class _ClipByNorms(ClipGradBase):
    _uses_norms = True

    def __init__(self, clip_norm: float | str | Tensor) -> None:
        # YAML reads `1e3` as text.
        clip_norm = float(clip_norm) if isinstance(clip_norm, str) else clip_norm
        self.clip_norm = checked_number("clip_norm", clip_norm, at_least=0, infinite=True)

    def _dygraph_clip(self, params_grads: Pairs) -> Pairs:
        params_grads = [pair for pair in params_grads if pair[1] is not None]
        if not params_grads:
            return []
        parameters, grads = zip(*params_grads, strict=True)
        # A static graph has no `.grad`, and its gradient may be fetched beside the clipped one.
        in_place = self._in_place and active_mode().keeps_gradients
        scale = ops.scale_gradient_ if in_place else ops.scale_gradient
        with casting(None):
            factors = self._factors(parameters, ops.l2_norms(grads)).unbind()
        return [
            (parameter, scale(grad, factor) if needs_clip(parameter) else grad)
            for (parameter, grad), factor in zip(params_grads, factors, strict=True)
        ]


class ClipGradByNorm(_ClipByNorms):
    """Shrinks each gradient whose own L2 norm exceeds `clip_norm` to that norm."""

    def _factors(self, parameters: Sequence[Tensor], norms: Tensor) -> Tensor:
        norms = whole_norms(parameters, norms)
        return ops.clip_factors(norms, self.clip_norm, list(map(needs_clip, parameters)), False)

    def __str__(self) -> str:
        return f"Gradient Clip By Norm, clip_norm={self.clip_norm:f}"


class ClipGradByGlobalNorm(_ClipByNorms):
    """Shrinks all gradients by one factor, in place, to a joint norm of at most `clip_norm`.

    An optimizer clips each parameter group on its own, unless their clips are given one
    `group_name`. With `auto_skip_clip`, a NaN norm leaves the gradients as they are, instead of
    making them all NaN.
    """

    _in_place = True

    def __init__(
        self, clip_norm: float, group_name: str = DEFAULT_GROUP, auto_skip_clip: bool = False
    ) -> None:
        super().__init__(clip_norm)
        self.group_name = group_name
        self.auto_skip_clip = auto_skip_clip

    def _factors(self, parameters: Sequence[Tensor], norms: Tensor) -> Tensor:
        norms, is_clipped = whole_norms(parameters, norms), list(map(needs_clip, parameters))
        return ops.clip_factors(norms, self.clip_norm, is_clipped, True, self.auto_skip_clip)

    def __str__(self) -> str:
        return f"Gradient Clip By GlobalNorm, global_norm={self.clip_norm:f}"


def merge_selected_rows(x: Tensor, name: str | None = None) -> Tensor:
    """A sparse gradient with each row once, in order. Half rows are summed into float32."""
    return ops.merge_selected_rows(_checked_sparse(x))


def get_tensor_from_selected_rows(x: Tensor, name: str | None = None) -> Tensor:
    """The rows that a sparse gradient holds, as a dense matrix."""
    return ops.get_tensor_from_selected_rows(_checked_sparse(x))


def _checked_sparse(x: Tensor) -> Tensor:
    if not (isinstance(x, Tensor) and x.is_selected_rows()):
        raise TypeError("x must be a sparse gradient, such as Embedding(sparse=True) gives")
    return x


def set_gradient_clip(
    clip: ClipGradBase, param_list: Iterable[Tensor | str] | None = None, program: Any = None
) -> None:
    """Paddle's older way: gives parameters a clip, for an optimizer that has no `grad_clip`.

    By default these are all of the program's. Global-norm clips of one `group_name` share one norm.
    """
    if not isinstance(clip, ClipGradBase):
        raise TypeError(f"clip must be a clip such as ClipGradByGlobalNorm(1.0), got {clip!r}")
    known = active_mode().all_parameters() if program is None else program.all_parameters()
    if param_list is None and known is None:
        raise ValueError("outside a static graph, set_gradient_clip needs a param_list")
    by_name = {each.name: each for each in known or ()}
    chosen = list(by_name if param_list is None else param_list)
    if unknown := [each for each in chosen if isinstance(each, str) and each not in by_name]:
        raise ValueError(f"the program has no parameters named {unknown}")
    for each in chosen:
        vars(by_name[each] if isinstance(each, str) else each)["gradient_clip_attr"] = clip


def append_gradient_clip_ops(param_grads: Iterable[tuple[Tensor, Tensor | None]]) -> Pairs:
    """The pairs, each clipped as `set_gradient_clip` asked."""
    pairs = [(each, grad) for each, grad in param_grads if grad is not None]
    return clip_together(pairs, [own_clip(each) for each, _ in pairs])


def own_clip(parameter: Tensor) -> tuple[Hashable, Any]:
    """The clip that `set_gradient_clip` gave, after a key for those that it is clipped with."""
    clip = getattr(parameter, "gradient_clip_attr", None)
    return clip.group_name if isinstance(clip, ClipGradByGlobalNorm) else id(clip), clip


def clip_together(pairs: Pairs, keyed_clips: Sequence[tuple[Hashable, Any]]) -> Pairs:
    """Makes one call for all the pairs with the same key, and keeps their order."""
    calls: dict[Hashable, tuple[Any, Pairs]] = {}
    for pair, (key, clip) in zip(pairs, keyed_clips, strict=True):
        first, members = calls.setdefault(key, (clip, []))
        if first is not clip and vars(first) != vars(clip):
            raise ValueError(f"the clips of the group {key!r} must have equal settings")
        members.append(pair)
    clipped = {
        id(parameter): grad
        for clip, members in calls.values()
        for parameter, grad in (members if clip is None else clip(members))
    }
    return [(each, clipped[id(each)]) for each, _ in pairs if clipped.get(id(each)) is not None]


def _squared_l2_norm(x: Tensor) -> Tensor:
    """The sum of squares, with shape [1], in float32 or wider. Libraries' own clips call it."""
    return (x.astype("float32") if x.dtype.itemsize == 2 else x).square().sum().reshape([1])
