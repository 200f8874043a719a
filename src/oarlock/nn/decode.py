"""Decoding a sequence step by step, and beam search."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock import ops
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.common import widened
from oarlock.nn.stepping import advanced, run_steps, swap_batch_and_time
from oarlock.utils.layers_utils import flatten, map_structure

_IMPOSSIBLE = -1e9


class Decoder:
    """What `dynamic_decode` runs. Subclasses define `initialize` and `step`."""

    def initialize(self, inits: Any) -> tuple[Any, Any, Tensor]:
        """The first inputs, the first states, and which sequences are finished."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize")

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, the next states, the next inputs, and which sequences are finished."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> Any:
        """The outputs and states to return, given those of every step."""
        raise NotImplementedError(f"{type(self).__name__} does not define finalize")

    @property
    def tracks_own_finished(self) -> bool:
        """Whether `step` reorders sequences, so that only it can say which have finished."""
        return False


class BeamSearchDecoder(Decoder):
    """Beam search with a cell, which sees the beams as a batch of `batch * beam_size`.

    `embedding_fn` turns ids into the cell's inputs, and `output_fn` its outputs into logits.
    """

    class OutputWrapper(NamedTuple):
        scores: Tensor
        predicted_ids: Tensor
        parent_ids: Tensor

    class StateWrapper(NamedTuple):
        cell_states: Any
        log_probs: Tensor
        finished: Tensor
        lengths: Tensor

    def __init__(
        self,
        cell: Callable[..., Any],
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[[Tensor], Any] | None = None,
        output_fn: Callable[[Any], Tensor] | None = None,
    ) -> None:
        self.cell = cell
        self.start_token = start_token
        self.end_token = end_token
        self.beam_size = checked_integer("beam_size", beam_size, at_least=1)
        self.embedding_fn = embedding_fn
        self.output_fn = output_fn

    @property
    def tracks_own_finished(self) -> bool:
        return True

    @staticmethod
    def tile_beam_merge_with_batch(x: Tensor, beam_size: int) -> Tensor:
        """Repeats each row for every beam, as the cell's other inputs must be."""
        return x.unsqueeze(1).tile([1, beam_size, *[1] * (x.ndim - 1)]).flatten(0, 1)

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Tensor]:
        """The start tokens and a `StateWrapper`, whose tensors begin with [batch, beam]."""
        self.batch_size = ops.sizes_of(flatten(initial_cell_states)[0])[0]
        shape = [self.batch_size, self.beam_size]
        # The beams start alike, so only one may count.
        only_first = (ops.arange(self.beam_size) > 0).astype("float32") * _IMPOSSIBLE
        state = self.StateWrapper(
            map_structure(self._expand_to_beam_size, initial_cell_states),
            ops.zeros(shape, "float32") + only_first,
            ops.zeros(shape, "bool"),
            ops.zeros(shape, "int64"),
        )
        return self._embedded(ops.full(shape, self.start_token, "int64")), state, state.finished

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Extends every beam by every token, and keeps the `beam_size` likeliest."""
        merged = map_structure(self._merge_batch_beams, (inputs, states.cell_states))
        results = self.cell(*merged, **kwargs)
        logits, cell_states = map_structure(self._split_batch_beams, results)
        if self.output_fn is not None:
            logits = self.output_fn(logits)
        outputs, states = self._beam_search_step(time, logits, cell_states, states)
        return outputs, states, self._embedded(outputs.predicted_ids), states.finished

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> Any:
        """The ids of each final beam, as [time, batch, beam], and the states."""
        return ops.gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states

    # Model libraries subclass this decoder, and call or replace the methods below.

    def _beam_search_step(
        self, time: Tensor, logits: Tensor, next_cell_states: Any, beam_state: Any
    ) -> tuple[Any, Any]:
        self.vocab_size = logits.shape[-1]
        # Scores add up over the whole sequence, which a half type is too coarse for.
        log_probs = ops.log_softmax(widened(logits))
        totals = self._mask_probs(log_probs, beam_state.finished) + beam_state.log_probs[..., None]
        scores, best = ops.topk(totals.flatten(1), self.beam_size)
        parents, ids = best // self.vocab_size, best % self.vocab_size
        cell_states, finished, lengths = map_structure(
            lambda x: self._gather(x, parents, self.batch_size),
            (next_cell_states, beam_state.finished, beam_state.lengths),
        )
        lengths = lengths + (~finished).astype(lengths.dtype)
        state = self.StateWrapper(cell_states, scores, finished | (ids == self.end_token), lengths)
        return self.OutputWrapper(scores, ids, parents), state

    def _mask_probs(self, probs: Tensor, finished: Tensor) -> Tensor:
        """A finished beam can only end again, at no cost."""
        is_other = ops.arange(probs.shape[-1]) != self.end_token
        return ops.where(finished[..., None], is_other.astype(probs.dtype) * _IMPOSSIBLE, probs)

    def _gather(self, x: Tensor, indices: Tensor, batch_size: Any) -> Tensor:
        return x[ops.arange(batch_size)[:, None], indices]

    def _expand_to_beam_size(self, x: Tensor) -> Tensor:
        return self._split_batch_beams(self.tile_beam_merge_with_batch(x, self.beam_size))

    def _merge_batch_beams(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1)

    def _split_batch_beams(self, x: Tensor) -> Tensor:
        rows, *rest = ops.sizes_of(x)
        return x.reshape([rows // self.beam_size, self.beam_size, *rest])

    def _embedded(self, ids: Tensor) -> Any:
        return ids if self.embedding_fn is None else self.embedding_fn(ids)


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: int | Tensor | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Steps `decoder` until every sequence has finished, or `max_step_num + 1` times.

    Returns the outputs, the last states and, if asked, the lengths. `impute_finished` freezes the
    states of finished sequences, unless the decoder tracks those itself. `is_test` is a hint.
    """
    callee = active_mode().callee
    inputs, states, finished = callee(decoder.initialize)(inits)

    def step(time: Any, carried: tuple[Any, ...]) -> tuple[Any, Any]:
        inputs, states, was_finished, lengths = carried
        outputs, new, inputs, finished = callee(decoder.step)(
            ops.zeros([1], "int64") + time, inputs, states, **kwargs
        )
        if decoder.tracks_own_finished:
            return outputs, (inputs, new, finished, getattr(new, "lengths", lengths))
        finished = finished | was_finished
        if impute_finished:
            new = advanced(~finished, new, states)
        return outputs, (inputs, new, finished, lengths + (~finished).astype("int64"))

    def goes_on(time: Any, carried: tuple[Any, ...]) -> Tensor:
        is_open = ~carried[2].all()
        return is_open if max_step_num is None else is_open & (time <= max_step_num)

    first = (inputs, states, finished, ops.zeros_like(finished, "int64"))
    outputs, (_, states, _, lengths) = run_steps(step, goes_on, first)
    with contextlib.suppress(NotImplementedError):
        outputs, states = callee(decoder.finalize)(outputs, states, lengths)
    if not output_time_major:
        outputs = swap_batch_and_time(outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)
