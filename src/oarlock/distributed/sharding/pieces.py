"""What one rank has of a parameter whose gradient is sharded, and perhaps its values too."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from oarlock.core.access import note_arrival, replace_data, store_gradient, unwrap
from oarlock.core.dtypes import wide_type
from oarlock.core.gradient_hooks import UNTOUCHED_ZEROS
from oarlock.core.loans import note_loan
from oarlock.core.parameter import Parameter
from oarlock.core.processes import Group
from oarlock.core.spread import spread_like
from oarlock.core.tensor import wrap
from oarlock.core.torch_private import has_tensors, is_saved_or_viewed, version
from oarlock.distributed.sharding.views import Viewed
from oarlock.kernels.exchange import as_bytes
from oarlock.ops.sharded import rows_of


class Piece:
    """`part` is a plain parameter of this rank's rows, which may be none. It takes the gradient,
    and the optimizer updates it. `leaf` has the whole shape, and autograd's gradients come to it.

    The part views the leaf, unless the piece `is_freeable`. While that `is_freed`, the leaf has no
    memory, and a pass borrows the values from the ranks that own them.
    """

    # For `jit`, to which any other change made by a recording is an effect.
    _CACHES = ("gathered", "_writes", "_viewed")

    # How a pass gets the values, which is set for a freeable piece.
    borrow: Callable[[Piece], Gathered]

    def __init__(
        self, parameter: Parameter, cuts: Sequence[int], group: Group, is_freeable: bool
    ) -> None:
        self.leaf, self.cuts, self.group = unwrap(parameter), cuts, group
        self.rows = range(*cuts[group.rank : group.rank + 2])
        self.outline = wrap(self.leaf)
        self.outline.name = parameter.name
        self.is_freeable, self.is_freed = is_freeable, False
        self.gathered: Gathered | None = None
        self.part = Parameter(wrap(self._own_memory()), name=parameter.name)
        spread_like(self.part, parameter)
        self._writes, self._leaf_version = 0, version(self.leaf)
        self._viewed = Viewed()

    def own(self, whole: torch.Tensor) -> torch.Tensor:
        return rows_of(whole, self.rows.start, self.rows.stop)

    def owners(self) -> Iterator[tuple[int, int, int]]:
        """Each rank that has some rows, with where they start and stop."""
        spans = enumerate(itertools.pairwise(self.cuts))
        return ((rank, start, stop) for rank, (start, stop) in spans if start < stop)

    def _own_memory(self) -> torch.Tensor:
        own = self.own(self.leaf)
        return own.clone(memory_format=torch.contiguous_format) if self.is_freeable else own

    def follow_leaf(self) -> None:
        """For when the whole parameter has been given new memory."""
        replace_data(self.part, self._own_memory())
        self._viewed = Viewed()

    # The gradient

    def add_gradient(self, mean: torch.Tensor, is_wide: bool) -> None:
        """As in one process, a half gradient becomes float32 when a second is added to it."""
        data = unwrap(self.part)
        held, wide = data.grad, wide_type(data.dtype)
        if held is None or vars(held).get(UNTOUCHED_ZEROS):
            total = mean.to(wide if is_wide or mean.is_sparse else data.dtype)
        elif held.is_sparse:
            total = mean.to(wide) + held.to(wide)
        else:
            total = held.to(wide).add_(mean)
        store_gradient(self.part, wrap(total))
        note_arrival(self.part)

    # The values

    def lend(self) -> torch.Tensor:
        return self.borrow(self).values if self.is_freed else self.leaf.detach().contiguous()

    def stamp(self) -> int:
        return self._writes + (0 if self.gathered is None else self.gathered.writes)

    def note_write(self) -> None:
        """Has backward refuse a forward pass that used the earlier values. All ranks call it."""
        self._writes += 1
        torch.autograd.graph.increment_version(self.leaf)

    def overwrite(self, values: torch.Tensor) -> None:
        """For when the part has been given its rows of these whole values."""
        if self.gathered is not None:
            self.lend().copy_(values.detach())
        self.note_write()
        self._viewed.catch_up(values, self._edition)

    def replace_values(self, values: torch.Tensor) -> None:
        """Gives a freed weight a copy of these. Its earlier views keep the old values."""
        gathered = self.borrow(self) if self.gathered is not None else None
        values = values.detach()
        if gathered is None or not torch.equal(as_bytes(gathered.values), as_bytes(values)):
            self.note_write()
        replace_data(self.part, self.own(values).clone(memory_format=torch.contiguous_format))
        self._viewed = Viewed()
        if gathered is not None:
            self._writes += gathered.writes
            gathered.hold(self, values.clone(memory_format=torch.contiguous_format))

    def release(self) -> None:
        """Lets the borrowed values go. What a pass wrote to this rank's rows stays."""
        gathered, self.gathered = self.gathered, None
        if gathered is not None:
            gathered.wait()
            self._writes += gathered.writes
            if gathered.writes:
                unwrap(self.part).detach().copy_(self.own(gathered.values))
            self._let_go(gathered.values)
            del gathered
            self._viewed.prune()

    def joined(self, lane: Group) -> torch.Tensor:
        """The whole values, outside any pass. All ranks call it together."""
        self.take_views_writes()
        gathered = Gathered(self, lane)
        gathered.wait()
        return gathered.values

    def make_whole(self, lane: Group, to_host: bool) -> None:
        """The leaf holds the values until `free`. All ranks call it together."""
        values = self.joined(lane)
        self._viewed.catch_up(values, self._edition)
        values = next(iter(self._viewed.holding(self._edition)), values)
        self.leaf.data = values.to("cpu" if to_host else values.device, copy=self._is_own(values))
        self.is_freed, self._leaf_version = False, version(self.leaf)

    def free(self) -> None:
        own = unwrap(self.part).detach()
        if version(self.leaf) != self._leaf_version:
            own.copy_(self.own(self.leaf))
            self._writes += 1
        self.is_freed = True
        if self.leaf.device != own.device:
            self._empty_leaf()
            torch.autograd.graph.increment_version(self.leaf)
            return
        self._viewed.add(self.leaf, self._edition)
        self._viewed.catch_up(self.leaf, self._edition)
        self.tidy()

    def tidy(self) -> None:
        """The leaf keeps its memory for as long as a backward pass might need it as it is."""
        self.take_views_writes()
        if self.leaf in self._viewed and not is_saved_or_viewed(self.leaf):
            self._empty_leaf()

    def _empty_leaf(self) -> None:
        own, memory = unwrap(self.part).detach(), self.leaf.untyped_storage()
        nothing = own.new_full((), math.nan if own.is_floating_point() else 0)
        self.leaf.data = nothing.expand(self.leaf.shape)
        self._viewed.prune()
        if not has_tensors(memory):  # Or else a graph may have saved a `detach()`, which is right.
            torch.autograd.graph.increment_version(self.leaf)

    # Views that outlive the whole values

    @property
    def _edition(self) -> tuple[int, int]:
        """A checkpoint writes straight to the part."""
        return self._writes, version(unwrap(self.part))

    def _is_own(self, whole: torch.Tensor) -> bool:
        return whole.untyped_storage() is unwrap(self.part).untyped_storage()

    def _let_go(self, whole: torch.Tensor) -> None:
        self._viewed.catch_up(whole, self._edition)
        if not self._is_own(whole):
            self._viewed.add(whole, self._edition)

    def _take_writes(self) -> None:
        own = unwrap(self.part).detach()
        for rows in map(self.own, self._viewed.holding(self._edition)):
            if not torch.equal(as_bytes(rows), as_bytes(own)):
                own.copy_(rows)
                self._writes += 1
                break

    def take_views_writes(self) -> None:
        """What was written through a view to this rank's rows stays."""
        self._take_writes()
        self._viewed.prune()

    def drop_unseen_copies(self) -> None:
        if self._viewed.has_unseen:
            self.take_views_writes()

    @property
    def is_viewed(self) -> bool:
        return len(self._viewed) > 0

    def views_lag(self) -> bool:
        self.take_views_writes()
        return self._viewed.lag_behind(self._edition)


class Gathered:
    """A weight's whole values, which may be still on their way. All ranks make one together."""

    def __init__(self, piece: Piece, lane: Group) -> None:
        own, self._leaf = unwrap(piece.part).detach(), piece.leaf
        values = own
        if len(own) < len(piece.leaf):
            values = own.new_empty(piece.leaf.shape)
            piece.own(values).copy_(own)
        self._works = [
            dist.broadcast(
                as_bytes(values.data[start:stop]), lane.ranks[rank], lane.process_group, True
            )
            for rank, start, stop in piece.owners()
        ]
        self.hold(piece, values)

    def hold(self, piece: Piece, values: torch.Tensor) -> None:
        """`values` are contiguous, in memory of their own."""
        self.values, self._version = values, version(values)
        self._tracked: torch.Tensor | None = None
        note_loan(values, piece)

    def wait(self) -> None:
        while self._works:
            self._works.pop().wait()

    @property
    def writes(self) -> int:
        return version(self.values) - self._version

    def tracked(self) -> torch.Tensor:
        """The values, as a tensor whose gradient goes to the leaf."""
        if not self._leaf.requires_grad:
            return self.values
        # A node adds up its terms in its own dtype, so a wide leaf needs one for each.
        if self._tracked is None or self._leaf.grad_dtype is not self._leaf.dtype:
            with torch.enable_grad():
                self._tracked = _StandingFor.apply(self._leaf, [self.values])
        return self._tracked


class _StandingFor(torch.autograd.Function):
    @staticmethod
    def forward(node: Any, leaf: torch.Tensor, values: list[torch.Tensor]) -> torch.Tensor:
        node.set_materialize_grads(False)
        return values[0].detach()

    @staticmethod
    def backward(node: Any, grad: torch.Tensor | None) -> Any:
        return grad, None
