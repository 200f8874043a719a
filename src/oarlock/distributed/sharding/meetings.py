"""Has a group's ranks send the same messages in the same order, whichever layers each one runs.

No rank can know what another will need. So one that wants weights, or has gradients to be rid of,
calls a *meeting*: one small reduction on the host, after which every rank starts all that anybody
asked for. A rank that has nothing left to do keeps coming until all have finished.
"""

from __future__ import annotations

import weakref
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from oarlock.core import heap
from oarlock.core.access import has_wide_gradient
from oarlock.core.dtypes import wide_type
from oarlock.core.processes import Group
from oarlock.distributed import passes
from oarlock.distributed.sharding.pieces import Gathered, Piece
from oarlock.kernels import exchange
from oarlock.ops.sharded import rows_of

# A message is a header, and then a row for each piece. Ranks agree by taking the maximum.
_IS_BUSY, _SENDS, _PLACE, _MINUS_PLACE, _HEADER = range(5)
_IS_GONE, _IS_WANTED, _GRADIENT, _IS_WIDE, _ROW = range(5)
_SPARSE, _DENSE = 1, 2
_NOWHERE = -(2**31)
# A gradient of so many elements is its own message, and so need not be copied.
_TRAVELS_ALONE = 2**18


class Meetings:
    """Those of one group. They take its second connection, so no other collective crosses them."""

    def __init__(self, group: Group) -> None:
        self.lane = Group(group.id, group.ranks, group.side_lane, group.side_lane)
        passes.side_lane_of(group).reserve()
        self._pieces: list[weakref.ref[Piece]] = []
        self._slots = weakref.WeakKeyDictionary[Piece, int]()
        # The pieces whose whole values are here, or on their way, the longest unused first.
        self.borrowed: dict[Piece, None] = {}
        # Those that were let go while a view kept their whole values.
        self._viewed = weakref.WeakSet[Piece]()
        # Those whose leaves have gradients, and how many elements that is.
        self._unsent: dict[Piece, None] = {}
        self._unsent_elements = 0
        self._under_way: list[_Reduction] = []

    def enrol(self, piece: Piece) -> None:
        """All ranks call it in the same order."""
        self._slots[piece] = len(self._pieces)
        self._pieces.append(weakref.ref(piece))

    def note_gradient(self, piece: Piece, bucket_elements: int) -> None:
        """Sends the whole gradients to their owners, once there is a bucket of them."""
        self._unsent[piece] = None
        self._unsent_elements += piece.leaf.numel()
        if self._unsent_elements >= bucket_elements:
            self._meet(sends=True)

    def gather(self, pieces: Iterable[Piece]) -> None:
        """Starts to borrow their values."""
        self._meet(pieces)

    def catch_up(self) -> None:
        """Gathers the freed weights whose kept views are out of date. The others must be coming."""
        freed = [x for each in self._pieces if (x := each()) is not None and x.is_freed]
        if lagging := [each for each in freed if each.views_lag()]:
            self.gather(lagging)
            self.release(each for each in lagging if each in self.borrowed)

    def release(self, pieces: Iterable[Piece]) -> None:
        for each in list(pieces):
            del self.borrowed[each]
            each.release()
            self._viewed.add(each)
        self._drop_unseen_copies()

    def _drop_unseen_copies(self) -> None:
        for each in list(self._viewed):
            each.drop_unseen_copies()
            if not each.is_viewed:
                self._viewed.discard(each)

    def wait_for_all(self, place: str, ends_pass: bool = True) -> None:
        """Serves the other ranks until each has come to the same place."""
        kept = set() if ends_pass else set(self.borrowed)
        try:
            self.release(self.borrowed.keys() - kept)
            while self._meet(sends=ends_pass and bool(self._unsent), place=place):
                self.release(self.borrowed.keys() - kept)
            # Gloo's thread holds a message for a moment after it has arrived, as a view would.
            self._drop_unseen_copies()
        finally:
            if ends_pass:
                self.settle()

    def settle(self) -> None:
        """Gives the parts their means of the gradients that were sent."""
        while self._under_way:
            self._under_way.pop(0).finish()

    def _meet(self, wanted: Iterable[Piece] = (), sends: bool = False, place: str = "") -> bool:
        """Whether any rank is still busy. One that says at which `place` it waits is not."""
        message = np.zeros(_HEADER + _ROW * len(self._pieces), np.int32)
        rows, code = message[_HEADER:].reshape(-1, _ROW), zlib.crc32(place.encode()) >> 1
        message[:_HEADER] = (0, sends, code, -code) if place else (1, sends, _NOWHERE, _NOWHERE)
        # One rank may have collected a dropped model, whose weights another still expects.
        pieces = [each() for each in self._pieces]
        rows[:, _IS_GONE] = [each is None for each in pieces]
        rows[[self._slots[each] for each in wanted], _IS_WANTED] = 1
        for each in self._unsent:
            if (grad := each.leaf.grad) is not None:
                is_wide = grad.dtype is not each.leaf.dtype
                rows[self._slots[each], _GRADIENT:] = _SPARSE if grad.is_sparse else _DENSE, is_wide
        dist.all_reduce(torch.from_numpy(message), dist.ReduceOp.MAX, self.lane.process_group)

        # glibc cannot reuse the holes that messages leave, so the pool must take over at once.
        heap.keep_freed_memory()
        for piece, _ in _flagged(pieces, rows, _IS_WANTED):
            self._start_gathering(piece)
        if message[_SENDS]:
            self._send(_flagged(pieces, rows, _GRADIENT))
        if not message[_IS_BUSY] and message[_PLACE] != -message[_MINUS_PLACE]:
            raise RuntimeError(
                f"this rank is at {place}, but another is not. Ranks may skip parts of a sharded "
                "model, but each must make every call of it, and every backward and step, and run "
                "every SyncBatchNorm"
            )
        return bool(message[_IS_BUSY])

    def _start_gathering(self, piece: Piece) -> None:
        gathered = Gathered(piece, self.lane)
        if piece.gathered is None:
            piece.gathered, self.borrowed[piece] = gathered, None
        else:
            gathered.wait()

    def _send(self, flagged: Sequence[tuple[Piece, list[int]]]) -> None:
        self.settle()
        self._unsent, self._unsent_elements = {}, 0
        dense = {piece: bool(row[_IS_WIDE]) for piece, row in flagged if row[_GRADIENT] == _DENSE}
        grads = {piece: _taken_gradient(piece) for piece, _ in flagged}
        self._under_way.append(_Reduction(dense, grads, self.lane))
        for piece in (each for each in grads if each not in dense):
            mean = exchange.sparse_mean(grads[piece], piece.leaf, self.lane)
            piece.add_gradient(mean.narrow_copy(0, piece.rows.start, len(piece.rows)), True)


def _flagged(pieces: Sequence[Any], rows: np.ndarray, column: int) -> list[tuple[Piece, list[int]]]:
    found = rows[:, column].nonzero()[0].tolist()
    return [(pieces[at], rows[at].tolist()) for at in found if not rows[at, _IS_GONE]]


def _taken_gradient(piece: Piece) -> torch.Tensor | None:
    grad, piece.leaf.grad = piece.leaf.grad, None
    return grad


class _Reduction:
    """Dense gradients on their way to the ranks that own their rows."""

    def __init__(
        self, is_wide: dict[Piece, bool], grads: dict[Piece, torch.Tensor | None], lane: Group
    ) -> None:
        self._is_wide, self._rank = is_wide, lane.rank
        spans = defaultdict[tuple[int, object], list[tuple[Piece, int, int]]](list)
        for piece in is_wide:
            if (grad := grads[piece]) is not None and grad.is_sparse:
                grads[piece] = grad.to(wide_type(grad.dtype)).to_dense()
            for rank, start, stop in piece.owners():
                is_large = piece.leaf.numel() >= _TRAVELS_ALONE
                spans[rank, piece if is_large else piece.leaf.device.type].append(
                    (piece, start, stop)
                )
        self._messages = []
        for (rank, _), members in spans.items():
            likes = [rows_of(piece.leaf, *span) for piece, *span in members]
            own = [None if (x := grads[at]) is None else rows_of(x, *span) for at, *span in members]
            averaging = exchange.Averaging(own, likes, lane, takes_side_lane=True, owner=rank)
            self._messages.append((rank, [piece for piece, *_ in members], averaging))

    def finish(self) -> None:
        """Each rank ends with a gradient for each piece, even for one of which it has no rows."""
        means: dict[Piece, torch.Tensor] = {}
        for rank, pieces, averaging in self._messages:
            arrived = averaging.means()
            means.update(zip(pieces, arrived, strict=True) if rank == self._rank else ())
        for piece, is_wide in self._is_wide.items():
            mean = means[piece] if piece in means else piece.leaf.new_empty(piece.part.shape)
            piece.add_gradient(mean, is_wide or has_wide_gradient(piece.part))
