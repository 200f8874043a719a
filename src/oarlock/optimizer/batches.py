"""A step's gradients, and the unscaling and clipping that its own pass cannot take on."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from oarlock import ops
from oarlock.core.access import store_gradient
from oarlock.core.tensor import Tensor
from oarlock.nn import clip as clips
from oarlock.optimizer.groups import Group

# Exactly these: a subclass may clip differently, so it is called instead.
_FUSED_CLIPS = (clips.ClipGradByGlobalNorm, clips.ClipGradByNorm, clips.ClipGradByValue)


class Batch(NamedTuple):
    """The parameters of one group that have gradients, those gradients, and the group's clip."""

    group: Group
    parameters: Sequence[Tensor]
    grads: Sequence[Tensor]
    clip: Any


def merged(grad: Tensor) -> Tensor:
    """The gradient, with each row once if it is sparse."""
    return ops.merge_selected_rows(grad) if grad.is_selected_rows() else grad


def usable(
    parameters: Sequence[Tensor], grads: Sequence[Tensor | None]
) -> list[tuple[Tensor, Tensor]]:
    """The pairs that have a gradient. A sparse one is replaced by its merged form."""
    pairs = []
    for parameter, grad in zip(parameters, grads, strict=True):
        if grad is not None:
            if grad.is_selected_rows():
                grad = ops.merge_selected_rows(grad)
                store_gradient(parameter, grad)
            pairs.append((parameter, grad))
    return pairs


def can_fuse(batches: Sequence[Batch]) -> bool:
    """Whether each batch has one built-in clip, or none, and shares no norm with another."""
    for batch in batches:
        if batch.clip is None:
            if any(getattr(each, "gradient_clip_attr", None) for each in batch.parameters):
                return False
        elif type(batch.clip) not in _FUSED_CLIPS or (len(batches) > 1 and _shared_name(batch)):
            return False
    return True


def _shared_name(batch: Batch) -> str | None:
    name = getattr(batch.clip, "group_name", clips.DEFAULT_GROUP)
    return None if name == clips.DEFAULT_GROUP else name


def unscaled(batches: Sequence[Batch], inverse_scale: Tensor) -> list[Batch]:
    """Unscales the parameters' gradients. Half ones are widened, or the small ones would flush."""

    def unscale(parameter: Tensor, grad: Tensor) -> Tensor:
        if grad.dtype.itemsize > 2:
            return ops.scale_gradient_(grad, inverse_scale)
        grad = ops.scale_gradient(grad, inverse_scale, widen=True)
        store_gradient(parameter, grad)
        return grad

    return [
        each._replace(grads=list(map(unscale, each.parameters, each.grads))) for each in batches
    ]


def clipped(batches: Sequence[Batch]) -> list[Batch]:
    """The batches after their clips were called, with none left to apply."""
    pairs: list[tuple[Tensor, Tensor]] = []
    keyed_clips: list[tuple[Hashable, Any]] = []
    for index, batch in enumerate(batches):
        shared = (_shared_name(batch) or ("batch", index), batch.clip)
        pairs += zip(batch.parameters, batch.grads, strict=True)
        keyed_clips += [shared if batch.clip else clips.own_clip(p) for p in batch.parameters]
    grads = {id(parameter): grad for parameter, grad in clips.clip_together(pairs, keyed_clips)}
    kept = [(batch, [each for each in batch.parameters if id(each) in grads]) for batch in batches]
    return [
        Batch(batch.group, parameters, [grads[id(each)] for each in parameters], None)
        for batch, parameters in kept
        if parameters
    ]
