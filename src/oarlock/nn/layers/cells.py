"""Recurrent cells: one step each."""

from __future__ import annotations

import numbers
from typing import Any

from oarlock import ops
from oarlock.core.dtypes import DTypeLike, get_default_dtype
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.nn.initializer import Constant, Uniform
from oarlock.nn.layer import Layer
from oarlock.nn.parameters import AttrLike, ParamAttr
from oarlock.utils.layers_utils import flatten, map_structure, pack_sequence_as


class RNNCellBase(Layer):
    """A layer whose `forward(inputs, states)` returns `(outputs, new_states)`."""

    @property
    def state_shape(self) -> Any:
        """The shape of each state, without the batch axis, nested as the states are."""
        raise NotImplementedError(f"{type(self).__name__} does not define state_shape")

    @property
    def state_dtype(self) -> Any:
        """The dtype of the states, or of each."""
        raise NotImplementedError(f"{type(self).__name__} does not define state_dtype")

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: Any = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """States full of `init_value`, for as many sequences as `batch_ref` has.

        Without `dtype` or `state_dtype`, they have its dtype if that is floating.
        """
        reference = flatten(batch_ref)[0]
        batch = ops.sizes_of(reference)[batch_dim_idx]
        if dtype is None:
            try:
                dtype = self.state_dtype
            except NotImplementedError:
                dtype = reference.dtype if reference.is_floating_point() else get_default_dtype()

        def filled(shape: _Shape, dtype: DTypeLike) -> Tensor:
            return ops.full([batch, *shape.sizes], init_value, dtype, device=reference.place)

        shapes, dtypes = _as_leaves(self.state_shape if shape is None else shape), flatten(dtype)
        if len(dtypes) == 1:
            dtypes *= len(flatten(shapes))
        return map_structure(filled, shapes, pack_sequence_as(shapes, dtypes))


class _Shape:
    """A state's shape as a leaf of a nest, without the -1 that may stand for the batch."""

    def __init__(self, sizes: Any) -> None:
        self.sizes = sizes[1:] if sizes and sizes[0] == -1 else sizes


def _as_leaves(shapes: Any) -> Any:
    if isinstance(shapes, dict):
        return {key: _as_leaves(each) for key, each in shapes.items()}
    if all(isinstance(each, numbers.Integral) for each in shapes):
        return _Shape(shapes)
    parts = [_as_leaves(each) for each in shapes]
    return type(shapes)(*parts) if hasattr(shapes, "_fields") else type(shapes)(parts)


class _GatedCell(RNNCellBase):
    """Weights of shape [gates * hidden_size, inputs], for the input and for the hidden state."""

    def __init__(
        self,
        gates: int,
        input_size: int,
        hidden_size: int,
        attrs: tuple[AttrLike, ...],
        proj_size: int = 0,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self.input_size = checked_integer("input_size", input_size, at_least=0)
        self.hidden_size = checked_integer("hidden_size", hidden_size, at_least=1)
        rows = gates * hidden_size
        self.weight_ih = self._parameter([rows, input_size], attrs[0])
        self.weight_hh = self._parameter([rows, proj_size or hidden_size], attrs[1])
        self.bias_ih = self._parameter([rows], attrs[2])
        self.bias_hh = self._parameter([rows], attrs[3])

    def _parameter(self, shape: list[int], attr: AttrLike) -> Any:
        is_bias, bound = len(shape) == 1, self.hidden_size**-0.5
        if attr is False:
            # Paddle keeps a constant in its place, and checkpoints hold it.
            attr = ParamAttr(initializer=Constant(0.0 if is_bias else 1.0), trainable=False)
        return self.create_parameter(shape, attr, None, is_bias, Uniform(-bound, bound))

    def _products(self, inputs: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return (
            ops.matmul(inputs, self.weight_ih, transpose_y=True) + self.bias_ih,
            ops.matmul(hidden, self.weight_hh, transpose_y=True) + self.bias_hh,
        )

    @property
    def state_shape(self) -> Any:
        return (self.hidden_size,)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class SimpleRNNCell(_GatedCell):
    """`h = activation(W_ih x + b_ih + W_hh h + b_hh)`, with 'tanh' or 'relu'."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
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
        super().__init__(1, input_size, hidden_size, attrs)
        self.activation = activation

    def forward(self, inputs: Tensor, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        hidden = self.get_initial_states(inputs) if states is None else states
        activation = ops.tanh if self.activation == "tanh" else ops.relu
        hidden = activation(ops.add(*self._products(inputs, hidden)))
        return hidden, hidden


class LSTMCell(_GatedCell):
    """The states are `(h, c)`, and the gates are in the order input, forget, cell, output.

    With `proj_size`, `h` is projected to that size.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        if checked_integer("proj_size", proj_size, at_least=0) and proj_size >= hidden_size:
            raise ValueError(f"proj_size {proj_size} must be less than hidden_size {hidden_size}")
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        super().__init__(4, input_size, hidden_size, attrs, proj_size)
        self.proj_size = proj_size
        if proj_size:
            self.weight_ho = self._parameter([hidden_size, proj_size], weight_hh_attr)

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        hidden, cell = self.get_initial_states(inputs) if states is None else states
        gates = ops.add(*self._products(inputs, hidden))
        admit, keep, candidate, emit = ops.split(gates, 4, axis=-1)
        cell = ops.sigmoid(keep) * cell + ops.sigmoid(admit) * ops.tanh(candidate)
        hidden = ops.sigmoid(emit) * ops.tanh(cell)
        if self.proj_size:
            hidden = ops.matmul(hidden, self.weight_ho)
        return hidden, (hidden, cell)

    @property
    def state_shape(self) -> Any:
        return ((self.proj_size or self.hidden_size,), (self.hidden_size,))


class GRUCell(_GatedCell):
    """The gates are in the order reset, update, candidate. The reset follows the product."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        super().__init__(3, input_size, hidden_size, attrs)

    def forward(self, inputs: Tensor, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        hidden = self.get_initial_states(inputs) if states is None else states
        x, h = (ops.split(each, 3, axis=-1) for each in self._products(inputs, hidden))
        reset, update = ops.sigmoid(x[0] + h[0]), ops.sigmoid(x[1] + h[1])
        candidate = ops.tanh(x[2] + reset * h[2])
        hidden = (hidden - candidate) * update + candidate
        return hidden, hidden
