"""One recurrent layer over a whole sequence, so that a program's size does not depend on time."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import HALF_TYPES
from oarlock.ops.products import check_one_dtype
from oarlock.ops.sizing import Shape, Shaped, agreed

_KERNELS = {
    "LSTM": torch.lstm,
    "GRU": torch.gru,
    "RNN_TANH": torch.rnn_tanh,
    "RNN_RELU": torch.rnn_relu,
}


def _sequence_shapes(x: Shaped, states: Sequence[Shaped], weights: Sequence[Shaped]) -> list[Shape]:
    directions, hidden = len(weights) // 4, weights[1].shape[1]
    batch = agreed(x.shape[1], *(each.shape[1] for each in states))
    return [(x.shape[0], batch, directions * hidden), *[(directions, batch, hidden)] * len(states)]


@internal_op(one_dtype=True, sizes=_sequence_shapes)
def rnn(
    x: torch.Tensor,
    states: Sequence[torch.Tensor],
    weights: Sequence[torch.Tensor],
    lengths: torch.Tensor | None,
    mode: str,
) -> list[torch.Tensor]:
    """The outputs for `x`, which is [time, batch, features], and then the last states.

    A state is [directions, batch, hidden], and each direction has two weights and two biases.
    Beyond a sequence's length, the outputs are zero and the states stay as they are.
    """
    check_one_dtype(x, *states, *weights)
    directions, hidden = len(weights) // 4, weights[1].shape[1]
    _check_shapes(x, states, lengths, weights[0].shape[1], [directions, x.shape[1], hidden])
    if x.is_meta:
        # The real kernels would take a step for each position, and read the lengths.
        link = sum(each.sum() for each in (x, *states, *weights))
        outputs = x.new_empty(*x.shape[:2], directions * hidden)
        return [each + link for each in (outputs, *states)]
    if x.is_cpu and x.dtype in HALF_TYPES:
        wide_states, wide_weights = ([each.float() for each in part] for part in (states, weights))
        results = _run(x.float(), wide_states, wide_weights, lengths, mode)
        return [each.to(x.dtype) for each in results]
    return _run(x, states, weights, lengths, mode)


def _run(
    x: torch.Tensor,
    states: Sequence[torch.Tensor],
    weights: Sequence[torch.Tensor],
    lengths: torch.Tensor | None,
    mode: str,
) -> list[torch.Tensor]:
    def kernel(
        inputs: list[torch.Tensor], first: list[torch.Tensor], *layout: bool
    ) -> list[torch.Tensor]:
        has_biases, layers, dropout, is_bidirectional = True, 1, 0.0, len(weights) == 8
        # cuDNN keeps what backward needs only if it is told that this is training.
        settings = (has_biases, layers, dropout, torch.is_grad_enabled(), is_bidirectional)
        state = first if mode == "LSTM" else first[0]
        return list(_KERNELS[mode](*inputs, state, weights, *settings, *layout))  # type: ignore[operator]

    if lengths is None:
        batch_first = False
        return kernel([x], [each.contiguous() for each in states], batch_first)

    # The kernels take the steps that exist, longest sequence first, and no empty sequence.
    lengths = lengths.to(x.device)
    descending, order = lengths.clamp(min=1).sort(descending=True, stable=True)
    exists = torch.arange(len(x), device=x.device)[:, None] < descending
    counts = exists.sum(1).cpu()
    packed, *last = kernel(
        [x[:, order][exists], counts[counts > 0]], [each[:, order] for each in states]
    )
    outputs = packed.new_zeros(*exists.shape, packed.shape[1]).index_put((exists,), packed)
    restore, has_run = order.argsort(), (lengths > 0)[:, None]
    pairs = zip((outputs, *last), (x.new_zeros(()), *states), strict=True)
    return [torch.where(has_run, new[:, restore], old) for new, old in pairs]


def _check_shapes(
    x: torch.Tensor,
    states: Sequence[torch.Tensor],
    lengths: torch.Tensor | None,
    input_size: int,
    state_shape: list[int],
) -> None:
    if x.shape[2] != input_size:
        raise ValueError(f"the inputs must have {input_size} features, got {x.shape[2]}")
    if not len(x):
        raise ValueError("the inputs must have at least one time step")
    for state in states:
        if list(state.shape) != state_shape:
            raise ValueError(f"a layer's state must be {state_shape}, got {list(state.shape)}")
    if lengths is None:
        return
    if lengths.shape != x.shape[1:2] or lengths.is_floating_point():
        raise ValueError(f"sequence_length must hold {x.shape[1]} integers")
    if not lengths.is_meta and ((lengths < 0) | (lengths > len(x))).any():
        raise ValueError(f"sequence_length must be from 0 to {len(x)}, got {lengths.tolist()}")
