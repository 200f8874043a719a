"""Layers that run cells over sequences."""

from __future__ import annotations

import functools
from typing import Any

from oarlock import ops
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.layer import Layer
from oarlock.nn.layers.cells import GRUCell, LSTMCell, SimpleRNNCell
from oarlock.nn.layers.containers import LayerList
from oarlock.nn.parameters import AttrLike
from oarlock.nn.stepping import advanced, run_steps, swap_batch_and_time
from oarlock.utils.layers_utils import flatten, map_structure

_DIRECTIONS = {"forward": 1, "bidirect": 2, "bidirectional": 2}
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def rnn(
    cell: Layer,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Tensor | None = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """What the layer `RNN` does."""
    if not time_major:
        inputs = swap_batch_and_time(inputs)
    if initial_states is None:
        initial_states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=1)
    length = ops.sizes_of(flatten(inputs)[0])[0]
    # Indexing would give each step a gradient as large as the sequence.
    rows = map_structure(_Rows, inputs) if isinstance(length, int) else inputs

    def step(time: Any, states: Any) -> tuple[Any, Any]:
        at = length - 1 - time if is_reverse else time
        outputs, new = cell(map_structure(lambda x: x[at], rows), states, **kwargs)
        if sequence_length is not None:
            new = advanced(sequence_length > at, new, states)
        return outputs, new

    outputs, states = run_steps(step, lambda time, _: time < length, initial_states)
    if is_reverse:
        outputs = map_structure(lambda x: x.flip([0]), outputs)
    return (outputs if time_major else swap_batch_and_time(outputs)), states


class _Rows:
    def __init__(self, x: Tensor) -> None:
        if not x.shape[0]:
            raise ValueError("the inputs must have at least one time step")
        self._rows = ops.unbind(x)

    def __getitem__(self, index: int) -> Tensor:
        return self._rows[index]


class RNN(Layer):
    """Runs any cell over [batch, time, ...], or over [time, batch, ...] if `time_major`."""

    def __init__(self, cell: Layer, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell = cell
        self.is_reverse = is_reverse
        self.time_major = time_major

    def forward(
        self,
        inputs: Any,
        initial_states: Any = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Any]:
        """The outputs of every step, and the last states. The cell also gets `kwargs`.

        Beyond a sequence's length its states stay as they are, and its outputs mean nothing.
        """
        return rnn(
            self.cell,
            inputs,
            initial_states,
            sequence_length,
            self.time_major,
            self.is_reverse,
            **kwargs,
        )


class BiRNN(Layer):
    """Runs one cell forward and one backward, and joins their outputs along the last axis."""

    def __init__(self, cell_fw: Layer, cell_bw: Layer, time_major: bool = False) -> None:
        super().__init__()
        sizes = [getattr(cell, "input_size", None) for cell in (cell_fw, cell_bw)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"the two cells must have one input_size, got {sizes}")
        self.cell_fw = cell_fw
        self.cell_bw = cell_bw
        self.time_major = time_major

    def forward(
        self,
        inputs: Any,
        initial_states: Any = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Any, tuple[Any, Any]]:
        """As for `RNN`, with a pair of states: the forward cell's and the backward cell's."""
        first_fw, first_bw = (None, None) if initial_states is None else initial_states
        layout = (sequence_length, self.time_major)
        outputs_fw, last_fw = rnn(self.cell_fw, inputs, first_fw, *layout, False, **kwargs)
        outputs_bw, last_bw = rnn(self.cell_bw, inputs, first_bw, *layout, True, **kwargs)
        outputs = map_structure(lambda *pair: ops.concat(pair, -1), outputs_fw, outputs_bw)
        return outputs, (last_fw, last_bw)


class RNNBase(LayerList):
    """A stack of `RNN` or `BiRNN` layers of one built-in cell, with dropout between them."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
    ) -> None:
        super().__init__()
        makers: dict[str, Any] = {
            "LSTM": functools.partial(LSTMCell, proj_size=proj_size),
            "GRU": GRUCell,
            "RNN_TANH": functools.partial(SimpleRNNCell, activation="tanh"),
            "RNN_RELU": functools.partial(SimpleRNNCell, activation="relu"),
        }
        if mode not in makers or (proj_size and mode != "LSTM"):
            raise ValueError(f"mode must be one of {[*makers]}, and LSTM with a proj_size")
        if direction not in _DIRECTIONS:
            raise ValueError(f"direction must be one of {[*_DIRECTIONS]}, got {direction!r}")
        self.mode = mode
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = checked_integer("num_layers", num_layers, at_least=1)
        self.num_directions = _DIRECTIONS[direction]
        self.time_major = time_major
        self.dropout = checked_number("dropout", dropout, at_least=0, at_most=1)
        self.state_components = 2 if mode == "LSTM" else 1
        self.proj_size = proj_size

        given = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        attrs = {f"{name}_attr": attr for name, attr in zip(_WEIGHTS, given, strict=True)}
        for index in range(num_layers):
            width = self.num_directions * (proj_size or hidden_size) if index else input_size
            cells = [makers[mode](width, hidden_size, **attrs) for _ in range(self.num_directions)]
            runner: Any = RNN if len(cells) == 1 else BiRNN
            self.append(runner(*cells, time_major=time_major))

        # Second names, which checkpoints hold too. Paddle deals them out in order, so with a
        # projection or a False attribute they do not say which parameter they mean.
        aliases = [
            f"{name}_l{index}{suffix}"
            for index in range(num_layers)
            for suffix in ("", "_reverse")[: self.num_directions]
            for name in _WEIGHTS
            if attrs[f"{name}_attr"] is not False
        ]
        for alias, parameter in zip(aliases, self.parameters(), strict=False):
            self.add_parameter(alias, parameter)

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        """The last layer's outputs, and the last states, as [layers * directions, batch, size].

        An LSTM has two states, `(h, c)`. Beyond a sequence's length its states stay as they are,
        and its outputs are zero unless there is a projection.
        """
        if inputs.ndim != 3:
            raise ValueError(f"the inputs must have 3 axes, got shape {list(inputs.shape)}")
        x = inputs if self.time_major else swap_batch_and_time(inputs)
        first, last = self._first_states(x, initial_states), []
        for index, layer in enumerate(self):
            if index:
                x = F.dropout(x, self.dropout, training=self.training)
            start = index * self.num_directions
            states = [each[start : start + self.num_directions] for each in first]
            x, *states = self._run_layer(list(layer.children()), x, states, sequence_length)
            last.append(states)
        joined = tuple(ops.concat(parts) for parts in zip(*last, strict=True))
        outputs = x if self.time_major else swap_batch_and_time(x)
        return outputs, (joined if self.state_components == 2 else joined[0])

    def flatten_parameters(self) -> None:
        """A hint about memory layout, which changes no result."""

    def extra_repr(self) -> str:
        defaults = {"num_layers": 1, "time_major": False, "dropout": 0}
        changed = [
            f", {k}={getattr(self, k)}" for k, v in defaults.items() if getattr(self, k) != v
        ]
        return f"{self.input_size}, {self.hidden_size}{''.join(changed)}"

    def _first_states(self, x: Tensor, given: Any) -> list[Tensor]:
        count = self.num_layers * self.num_directions
        if given is None:
            sizes = [self.proj_size or self.hidden_size, self.hidden_size][: self.state_components]
            batch = ops.sizes_of(x)[1]
            return [ops.full([count, batch, size], 0, x.dtype, device=x.place) for size in sizes]
        states = flatten(given)
        if len(states) != self.state_components or any(
            each.ndim != 3 or each.shape[0] not in (count, -1) for each in states
        ):
            raise ValueError(
                f"initial_states must be {self.state_components} of shape [{count}, batch, size], "
                f"got shapes {[list(each.shape) for each in states]}"
            )
        return states

    def _run_layer(
        self, cells: list[Layer], x: Tensor, states: list[Tensor], lengths: Tensor | None
    ) -> list[Tensor]:
        if not self.proj_size:
            # The cells are not called, so nothing else would refine a spectral norm.
            for cell in cells:
                for norm in (x for x in cell._derived.values() if hasattr(x, "refine")):
                    norm.refine(cell, ())
            weights = [getattr(cell, name) for cell in cells for name in _WEIGHTS]
            return ops.rnn(x, states, weights, lengths, self.mode)
        passes = [
            flatten(rnn(cell, x, [each[at] for each in states], lengths, True, at == 1))
            for at, cell in enumerate(cells)
        ]
        outputs, *last = zip(*passes, strict=True)
        return [ops.concat(outputs, -1), *map(ops.stack, last)]


class SimpleRNN(RNNBase):
    """Layers of `SimpleRNNCell`. `direction` is 'forward' or 'bidirect'."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        if activation not in ("tanh", "relu"):
            raise ValueError(f"activation must be 'tanh' or 'relu', got {activation!r}")
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        mode = f"RNN_{activation.upper()}"
        super().__init__(
            mode, input_size, hidden_size, num_layers, direction, time_major, dropout, *attrs
        )
        self.activation = activation


class LSTM(RNNBase):
    """Layers of `LSTMCell`. `direction` is 'forward' or 'bidirect'.

    Each step computes the gates `i`, `f`, `g` and `o` from `W_ih x + b_ih + W_hh h + b_hh`, and
    then

        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    [batch, time, input_size] gives [batch, time, directions * hidden_size], and the last `(h, c)`,
    each [num_layers * directions, batch, hidden_size]. `time_major` puts time first in the input
    and the output.

    >>> outputs, (h, c) = paddle.nn.LSTM(4, 8, 2, "bidirect")(paddle.ones([3, 5, 4]))
    >>> outputs.shape, h.shape
    (paddle.Size([3, 5, 16]), paddle.Size([4, 3, 8]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        rest = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr, proj_size)
        super().__init__(
            "LSTM", input_size, hidden_size, num_layers, direction, time_major, dropout, *rest
        )


class GRU(RNNBase):
    """Layers of `GRUCell`. `direction` is 'forward' or 'bidirect'.

    The shapes are `LSTM`'s, with `h` as the only state.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        super().__init__(
            "GRU", input_size, hidden_size, num_layers, direction, time_major, dropout, *attrs
        )
