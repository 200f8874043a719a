"""Decides which freed weights to gather and which to let go, while a model runs.

A weight is gathered when an op reads it, wherever in the model that is. What followed it in the
last pass is asked for at the same time, so a pass that repeats the last finds its weights waiting.
"""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.autograd.graph import saved_tensors_hooks

from oarlock.core import torch_private
from oarlock.core.loans import changed_since_forward, claim_on
from oarlock.core.processes import Group
from oarlock.distributed.sharding.meetings import Meetings
from oarlock.distributed.sharding.pieces import Gathered, Piece

# A weight that a pass comes back for so often, as a recurrent cell's, stays until the pass ends.
_USES_THAT_KEEP = 3


class _Pass:
    """The weights that one pass has used so far, and those that the last of its kind did."""

    def __init__(self, kind: Hashable, expected: list[Piece]) -> None:
        self.kind, self._expected, self._at = kind, expected, 0
        self.used: list[Piece] = []
        self.uses = Counter[Piece]()
        # Those that have been used since they were gathered.
        self.in_use: set[Piece] = set()

    def begin_use(self, piece: Piece) -> None:
        self.used.append(piece)
        self.in_use.add(piece)
        self.uses[piece] += 1
        if piece in self._expected[self._at :]:
            self._at = self._expected.index(piece, self._at) + 1

    def upcoming(self, elements: int) -> list[Piece]:
        """At least one, if any is left, and then more until they have so many elements."""
        found = []
        for each in self._expected[self._at :]:
            if elements <= 0:
                break
            found.append(each)
            elements -= each.leaf.numel()
        return found


class Gatherer:
    """For all the models on one group, as one may call another."""

    def __init__(self, meetings: Meetings) -> None:
        self.meetings = meetings
        self._depth, self._meets, self._hooks = 0, False, ExitStack()
        self._pass: _Pass | None = None
        self._backward_kind: Hashable = None
        self._orders: dict[Hashable, list[weakref.ref[Piece]]] = {}

    @property
    def is_open(self) -> bool:
        """Whether the other ranks are sure to come to a meeting."""
        return self._depth > 0 or torch_private.is_in_backward()

    # Calls of a model

    def enter(self, kind: Hashable, meets: bool) -> None:
        """The ranks need not meet after a call in which no weight is freed."""
        self._depth, self._meets = self._depth + 1, meets or (self._depth > 0 and self._meets)
        if self._depth == 1:
            self._hooks.enter_context(saved_tensors_hooks(_packer(), _unpacked))
            if not torch_private.is_in_backward():
                self._begin(kind)
                if meets:
                    self.meetings.catch_up()
                if torch.is_grad_enabled():
                    self._backward_kind = "backward", kind

    def leave(self) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._hooks.close()
            if not torch_private.is_in_backward():
                self._end()
                if self._meets:
                    self.meetings.wait_for_all("the end of a call of the model")

    @contextmanager
    def calling(self, kind: Hashable, meets: bool) -> Iterator[None]:
        depth = self._depth
        self.enter(kind, meets)
        try:
            yield
        finally:
            self._depth = depth + 1  # An interrupt passes the layers' hooks by.
            self.leave()

    def wait_at(self, place: str) -> None:
        """For before a collective of the model's own, which would keep this rank from meetings."""
        if self.is_open:
            self.meetings.wait_for_all(place, ends_pass=False)

    def end_backward(self) -> None:
        self._end()
        self.meetings.wait_for_all("the end of backward")

    def _begin(self, kind: Hashable) -> _Pass:
        self.meetings.release(self.meetings.borrowed)  # What a pass that failed has left.
        alive = (each() for each in self._orders.get(kind, ()))
        self._pass = _Pass(kind, [each for each in alive if each and each.is_freed])
        return self._pass

    def _end(self) -> None:
        if self._pass is not None and self._pass.used:
            self._orders[self._pass.kind] = [*map(weakref.ref, self._pass.used)]
        self._pass = None

    # Weights

    def borrow(self, piece: Piece, window: int) -> Gathered:
        """About `window` elements are gathered ahead, and as many stay after their use."""
        running, borrowed = self._pass or self._begin(self._backward_kind), self.meetings.borrowed
        if piece.gathered is None or piece not in running.in_use:
            running.begin_use(piece)
            needed = [piece, *running.upcoming(window)]
            if any(each.gathered is None for each in needed[:2]):
                # A backward node takes all its weights at once, and holds them itself.
                self._make_room(running, needed, window if self._depth else 0)
                self.meetings.gather(each for each in needed if each.gathered is None)
        borrowed[piece] = borrowed.pop(piece)
        assert piece.gathered is not None
        piece.gathered.wait()
        return piece.gathered

    def _make_room(self, running: _Pass, needed: list[Piece], window: int) -> None:
        """Of those just used, `window` elements stay: one op may read several, more than once."""
        spare = []
        for each in reversed(self.meetings.borrowed):
            if each in needed or running.uses[each] >= _USES_THAT_KEEP:
                continue
            if window > 0 and each in running.in_use:
                window -= each.leaf.numel()
            else:
                spare.append(each)
        running.in_use.difference_update(spare)
        self.meetings.release(spare)


def _packer() -> Callable[[torch.Tensor], Callable[[], torch.Tensor]]:
    """Autograd keeps a function that gives the tensor back. Outer hooks get all but the weights."""
    outer = torch_private.saved_tensors_hooks_in_force()

    def pack(tensor: torch.Tensor) -> Callable[[], torch.Tensor]:
        if (claim := claim_on(tensor)) is not None:
            return claim.redeem
        if outer is not None:
            return functools.partial(outer[1], outer[0](tensor))
        return functools.partial(_unchanged, tensor.detach(), torch_private.version(tensor))

    return pack


def _unpacked(packed: Callable[[], torch.Tensor]) -> torch.Tensor:
    return packed()


def _unchanged(tensor: torch.Tensor, version: int) -> torch.Tensor:
    if torch_private.version(tensor) != version:
        raise changed_since_forward(tensor.shape)
    return tensor


_gatherers = weakref.WeakKeyDictionary[Group, Gatherer]()


def gatherer_of(group: Group) -> Gatherer:
    return _gatherers.get(group) or _gatherers.setdefault(group, Gatherer(Meetings(group)))
