"""One model's part in sharding at the levels `os_g` and `p_g_os`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from oarlock.core import torch_private
from oarlock.core.access import has_wide_gradient, piece_of, set_piece, set_wide_gradient
from oarlock.core.dispatch import active_mode
from oarlock.core.parameter import Parameter
from oarlock.core.processes import Group
from oarlock.core.spread import Spread
from oarlock.distributed import passes
from oarlock.distributed.reducer import Reducer, new_number, refuse_newcomers, report_to
from oarlock.distributed.sharding.gathering import gatherer_of
from oarlock.distributed.sharding.parameters import CAPTURE_LESS, take_role
from oarlock.distributed.sharding.pieces import Gathered, Piece
from oarlock.kernels import exchange
from oarlock.nn import Layer


class Scatterer:
    """It takes the place of a `Reducer`: backward leaves each rank the mean of its own rows.

    Gradients leave, and weights arrive, about `window` elements at a time.
    """

    # For `jit`, to which any other change made by a recording is an effect.
    _CACHES = ("gatherer", "_model", "_pieces", "_reducers", "_made_whole")

    def __init__(self, model: Layer, group: Group, replicas: Group | None, window: int) -> None:
        self.group, self.gatherer = group, gatherer_of(group)
        self.number, self.elements = new_number(), 0
        self._model, self._replicas, self._window = model, replicas, window
        self._pieces: dict[Parameter, Piece] = {}
        self._reducers: list[Reducer] = []
        self._made_whole = False

    # Setting up

    def take(self, parameter: Parameter, cuts: Sequence[int], is_freeable: bool) -> None:
        """Shards the parameter's gradient. `free` frees the values."""
        self._pieces[parameter] = piece = Piece(parameter, cuts, self.group, is_freeable)
        self.gatherer.meetings.enrol(piece)
        report_to(self, parameter)
        spreads = [Spread(self.group.id, 0, piece.rows.start, cuts[-1])]
        spreads += [] if self._replicas is None else [Spread(self._replicas.id)]
        set_piece(parameter, piece, tuple(spreads))
        take_role(parameter)
        piece.borrow = self._borrow

    def average_whole(self, others: Sequence[Parameter]) -> None:
        """`others` belong to some other optimizer, or to none, and keep whole gradients."""
        for each in others:
            report_to(self, each)
        size = 4 * self._window
        if others:
            self._reducers.append(Reducer(others, self.group, size, size))
        if self._replicas is not None:
            parts = [each.part for each in self._pieces.values() if _can_be_trained(each.part)]
            self._reducers.append(Reducer([*others, *parts], self._replicas, size, size))

    # Weights

    @property
    def can_gather(self) -> bool:
        return self.gatherer.is_open

    def _borrow(self, piece: Piece) -> Gathered:
        if torch_private.is_in_backward():
            passes.finish_after_backward([self])
        return self.gatherer.borrow(piece, self._window)

    def make_whole(self, to_host: bool) -> None:
        for parameter, piece in self._pieces.items():
            if piece.is_freed:
                piece.make_whole(self.gatherer.meetings.lane, to_host)
                take_role(parameter)
                self._made_whole = True

    def free(self, parameter: Parameter) -> None:
        piece_of(parameter).free()
        take_role(parameter)

    def free_again(self) -> None:
        """Undoes `make_whole`."""
        if self._made_whole:
            self._made_whole = False
            for parameter, piece in self._pieces.items():
                if piece.is_freeable:
                    self.free(parameter)

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """A block that changes the parts. Kept views of freed weights follow them."""
        self.free_again()
        freed = [each for each in self._pieces.values() if each.is_freed]
        for each in freed:
            each.tidy()
        yield
        if freed:
            self.gatherer.meetings.catch_up()
            self.wait_at("the end of the optimizer's step")

    def prepare_call(self) -> bool:
        """Whether the call will gather weights. Those made whole stay so for inference."""
        if torch.is_grad_enabled():
            self.free_again()
        return not self._made_whole

    # Gradients

    def note_arrival(self, parameter: Parameter) -> None:
        if torch.is_grad_enabled():
            raise NotImplementedError("create_graph=True cannot pass through a sharded gradient")
        passes.finish_after_backward([self])
        if (piece := self._pieces.get(parameter)) is not None:
            self.gatherer.meetings.note_gradient(piece, self._window)

    def wait_at(self, place: str) -> None:
        active_mode().frozen("using a sharded gradient", CAPTURE_LESS)
        meetings = self.gatherer.meetings
        if not self.gatherer.is_open:
            meetings.release(meetings.borrowed)
        meetings.wait_for_all(place, ends_pass=False)

    def note_step(self, optimizer: object) -> None:
        """The ranks have met at it already."""

    def settle(self) -> None:
        self.gatherer.meetings.settle()

    def finish(self) -> None:
        for parameter, piece in self._pieces.items():
            piece.part.stop_gradient = parameter.stop_gradient
            set_wide_gradient(piece.part, has_wide_gradient(parameter))
        self.gatherer.end_backward()
        for piece in itertools.islice(self._pieces.values(), 1):
            exchange.share_failures(piece.leaf.device, self.group)
        refuse_newcomers(self._model)
        for each in self._reducers:
            each.finish()

    def record(self, even_if_paused: bool = False) -> None:
        active_mode().frozen("sharding a backward pass's gradients", CAPTURE_LESS)

    def serves(self, parameters: Sequence[Parameter], group: Group) -> bool:
        return False


def _can_be_trained(parameter: Parameter) -> bool:
    return parameter.dtype.is_floating_point or parameter.is_complex()
