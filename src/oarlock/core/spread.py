"""How a tensor is spread over processes: cut along an axis, or replicated.

Clips, scalers and checkpoints read these marks, so that each element of a model counts once.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from oarlock.core.parameter import Parameter, reducers_of
from oarlock.core.processes import ROLES, Group
from oarlock.core.provenance import Provenance, provenance_of
from oarlock.core.tensor import Tensor


class Spread(NamedTuple):
    """This rank of a group has the part that begins at `start`, of the `length` along `axis`.

    Without an axis, each rank has all of it.
    """

    group: int
    axis: int | None = None
    start: int = 0
    length: int = 0


class Part(NamedTuple):
    """`tensor` lies at `offsets` in a whole of `shape`."""

    tensor: Tensor
    offsets: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def slices(self) -> tuple[slice, ...]:
        return box(self.offsets, self.tensor.shape)


def box(offsets: Iterable[int], sizes: Iterable[int]) -> tuple[slice, ...]:
    return tuple(slice(at, at + size) for at, size in zip(offsets, sizes, strict=True))


def mark_cut(x: Tensor, axis: int, group: Group, sizes: Sequence[int] | None = None) -> None:
    """Says that the group's ranks hold `x`'s parts in order. They are equal, or else of `sizes`."""
    axis = range(x.ndim)[axis]
    sizes = [x.shape[axis]] * group.nranks if sizes is None else sizes
    _mark(x, group, Spread(group.id, axis, sum(sizes[: group.rank]), sum(sizes)))


def mark_replicated(x: Tensor, group: Group) -> None:
    """Says that every rank of the group has the same `x`, and gives it the same gradient."""
    _mark(x, group, Spread(group.id))


def mark_as_shared(tensors: Iterable[Tensor], group: Group) -> None:
    """For the ranks that share layers. A model cuts a tensor of its own by `is_distributed` and
    `split_axis`, and any other is replicated."""
    for each in tensors:
        if is_cut(each):
            continue
        if getattr(each, "is_distributed", False):
            mark_cut(each, getattr(each, "split_axis", 0), group)
        else:
            mark_replicated(each, group)


def mark_declared_cuts(tensors: Iterable[Tensor | None]) -> None:
    """For a model that nothing has wrapped yet, as when it loads its first weights."""
    if "model" in ROLES:
        declared = (x for x in tensors if isinstance(x, Parameter) and x.is_distributed)
        mark_as_shared(declared, ROLES["model"])


def _mark(x: Tensor, group: Group, spread: Spread) -> None:
    if group.nranks > 1:
        x._spreads = (*(each for each in x._spreads if each.group != group.id), spread)


def spreads_of(x: Tensor) -> tuple[Spread, ...]:
    return x._spreads


def is_cut(x: Tensor) -> bool:
    """Whether `x`'s shape is only that of this rank's part."""
    return any(each.axis is not None for each in x._spreads)


def is_cut_among(x: Tensor, group: Group) -> bool:
    return any(each.axis is not None and each.group == group.id for each in x._spreads)


def spread_like(x: Tensor, model: Tensor, axis: int | None = None) -> None:
    """Marks `x` as `model` is. It is cut along `axis`, or else any further axes come first."""
    if model._spreads:
        more = x.ndim - model.ndim
        x._spreads = tuple(
            each
            if each.axis is None
            else each._replace(axis=each.axis + more if axis is None else axis)
            for each in model._spreads
        )


def gradient_spreads(x: Tensor) -> tuple[Spread, ...]:
    """Sharding spreads a gradient further than its parameter."""
    return (*x._gradient_spreads, *x._spreads) if isinstance(x, Parameter) else x._spreads


def groups_sharing(tensors: Iterable[Tensor]) -> list[int]:
    """Those that any of the gradients is spread over, in an order that all ranks agree on."""
    return sorted({each.group for x in tensors for each in gradient_spreads(x)})


def await_backward(tensors: Iterable[Tensor], place: str) -> None:
    """Before the ranks use sharded gradients together. It raises if one is still in backward."""
    for each in reducers_of(
        x for x in tensors if isinstance(x, Parameter) and x._piece is not None
    ):
        each.wait_at(place)


def placed(
    offsets: Sequence[int], shape: Sequence[int], spreads: Iterable[Spread]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A place in a tensor of `shape`, as one in the whole of which that tensor is a part."""
    offsets, shape = list(offsets), list(shape)
    for _, axis, start, length in spreads:
        if axis is not None:
            offsets[axis], shape[axis] = offsets[axis] + start, length
    return tuple(offsets), tuple(shape)


def place_of(x: Tensor) -> Part:
    """Where `x`, at its own shape, lies in the whole."""
    return Part(x, *placed([0] * x.ndim, x.shape, x._spreads))


def part_of(x: Tensor) -> Part:
    """What this rank has in memory: `x`, or only some rows of a fully sharded weight."""
    held, spreads = held_of(x)
    return Part(held, *placed([0] * held.ndim, held.shape, spreads))


def held_of(x: Tensor) -> tuple[Tensor, tuple[Spread, ...]]:
    if not isinstance(x, Parameter):
        return x, x._spreads
    held, spreads = x._held()
    if held is not x:
        vars(held)["_rows_of"] = weakref.ref(x)
    return held, spreads


def viewed_weight(held: Tensor) -> Part | None:
    """The weight that `held_of` gave these rows of, if a kept view of it needs the others too."""
    weight = vars(held).get("_rows_of", lambda: None)()
    return place_of(weight) if weight is not None and weight._piece.is_viewed else None


def placed_provenance(value: object) -> Provenance:
    """What a file says of `value`. A cut tensor's marks give its offsets, unless it has its own."""
    known = provenance_of(value)
    if known.offsets is None and isinstance(value, Tensor) and is_cut(value):
        return known._replace(offsets=place_of(value).offsets)
    return known


def check_own_part(owner: Tensor, value: Any) -> None:
    """Refuses a value for `owner`, or for its state, that another rank wrote for its own part."""
    offsets = provenance_of(value).offsets
    if offsets is None or not is_cut(owner) or list(value.shape[-owner.ndim :]) != owner.shape:
        return
    if (found := offsets[-owner.ndim :]) != (own := place_of(owner).offsets):
        raise ValueError(
            f"the value for {owner.name} is another rank's part, which begins at {found} and "
            f"not {own}: save on every rank, or with distributed.save_state_dict"
        )
