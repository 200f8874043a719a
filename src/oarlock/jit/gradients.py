"""`backward()` and `.grad` inside a capture, which let it hold a whole training step."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch

from oarlock import ops
from oarlock.compiler.autodiff import differentiate, sum_of_gradients
from oarlock.compiler.custom_gradients import certain_receivers
from oarlock.compiler.recorder import is_trainable_leaf
from oarlock.core import dtypes
from oarlock.core.access import check_gradient, has_wide_gradient, has_zero_gradient
from oarlock.core.dispatch import casting
from oarlock.core.gradient_hooks import UNTOUCHED_ZEROS, GradientStamp
from oarlock.core.parameter import reducers_of
from oarlock.core.tensor import Tensor
from oarlock.core.torch_private import gradient_hook_count
from oarlock.ir import Block, Operation, Value, builtin
from oarlock.ir.slicing import ops_behind
from oarlock.ir.types import Kind
from oarlock.jit.errors import NotCapturable

if TYPE_CHECKING:
    from oarlock.jit.capture import Capture


class Empty(enum.Enum):
    """The two ways for a leaf to have no gradient tensor."""

    NONE = "no gradient"
    ZERO = "zeros, which are not made until they are read"


_EMPTIES = Empty.NONE, Empty.ZERO  # An enum's members are slow to look up.


def gradient_status(leaf: Tensor) -> object:
    """All that a recording knows of a leaf's gradient on entry."""
    data = leaf._data
    # Each trainable leaf has one hook of our own, and a replica has another.
    hooks = gradient_hook_count(data) if data.is_leaf else None
    if hooks is None or (hooks > 1 and hooks > 1 + len(reducers_of([leaf]))):
        return None
    if (grad := data.grad) is None:
        return _EMPTIES[has_zero_gradient(leaf)]
    return grad.dtype, grad.is_sparse, grad.itemsize < 4 and UNTOUCHED_ZEROS in vars(grad)


class GradientOf(NamedTuple):
    """A source that is whatever gradient `leaf` has when a run starts."""

    leaf: Tensor

    @property
    def _data(self) -> torch.Tensor:
        grad = self.leaf._data.grad
        assert grad is not None
        return grad


@dataclass
class Slot:
    """One leaf's gradient, as the recording goes on."""

    status_on_entry: object
    gradient: Tensor | Empty | None  # None while it is the tensor that the leaf came with.
    on_entry: Value | None = None
    times_cleared: int = 0
    arrivals: int = 0
    # The `set_to_zero` of the first clearing, which is the one that meets the entry's gradient.
    first_clearing: bool | None = None
    # Whether it is the zeros that stand for a cleared gradient. They are no term of a sum.
    is_untouched: bool = False
    # Whether anything, before a gradient arrived for certain, could tell none from zeros.
    tells_empties_apart: bool = False

    def statuses_served(self) -> tuple[object, ...]:
        """A step's first call has no gradients and later ones have zeros, which seldom matters."""
        is_either = isinstance(self.status_on_entry, Empty) and not self.tells_empties_apart
        return tuple(Empty) if is_either and self.arrivals else (self.status_on_entry,)

    @property
    def is_transient(self) -> bool:
        """Whether the leaf has no gradient tensor before or after, as in a whole step."""
        return isinstance(self.status_on_entry, Empty) and isinstance(self.gradient, Empty)


class Gradients:
    """Plays autograd's part: it keeps a `Slot` for each leaf, and records backward passes."""

    # What `Tensor`'s methods are intercepted as.
    METHODS = ("grad", "set_grad", "store_gradient", "clear_gradient", "gradient_stamp", "backward")

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        # By source: the `gradient_status` of each leaf whose gradient was asked about.
        self.statuses: dict[int, object] = {}
        self._slots: dict[Value, Slot] = {}
        # The ops that a backward pass went through without `retain_graph`.
        self._freed: set[Operation] = set()

    def grad(self, tensor: Tensor) -> Tensor | None:
        if (slot := self._slot(tensor)) is None:
            return None
        slot.tells_empties_apart |= not slot.arrivals
        if slot.gradient is Empty.NONE:
            return None
        if slot.gradient is None:
            position = self._capture.position_of(tensor)
            assert position is not None
            if position < self._capture.argument_count:
                raise NotCapturable("an argument that comes with a gradient cannot be given more")
            leaf = self._capture.sources[position]
            assert isinstance(leaf, Tensor)
            slot.gradient = slot.on_entry = self._capture.read(
                GradientOf(leaf), f"{leaf.name}.grad"
            )
        elif slot.gradient is Empty.ZERO:
            with casting(None):
                slot.gradient = ops.zeros_like(tensor, self._dtype_for(tensor, tensor.dtype))
            slot.is_untouched = True
        assert isinstance(slot.gradient, Tensor)
        return slot.gradient

    def set_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        if grad is None:
            return self.clear_gradient(tensor, set_to_zero=False)
        check_gradient(tensor, grad)
        self.clear_gradient(tensor, set_to_zero=False)
        return self.store_gradient(tensor, grad.detach().clone())

    def store_gradient(self, tensor: Tensor, grad: Tensor) -> None:
        if (slot := self._slot(tensor)) is None:
            raise NotCapturable("only a leaf can be given a gradient")
        slot.gradient, slot.is_untouched = grad.astype(self._dtype_for(tensor, grad.dtype)), False

    def clear_gradient(self, tensor: Tensor, set_to_zero: bool = True) -> None:
        if (slot := self._slot(tensor)) is None:
            return
        old, status = slot.gradient, slot.status_on_entry
        is_sparse = isinstance(status, tuple) and status[1] if old is None else False
        if isinstance(old, Tensor):
            is_sparse = old.is_selected_rows()
            if set_to_zero and not is_sparse:
                # Code that still holds the gradient finds it zeroed.
                self._capture.methods.replacements[old] = self._capture.adopt(ops.zeros_like(old))
        stays_zero = set_to_zero and old is not Empty.NONE and not is_sparse
        slot.gradient = Empty.ZERO if stays_zero else Empty.NONE
        slot.times_cleared += 1
        if slot.first_clearing is None:
            slot.first_clearing = bool(set_to_zero)

    def gradient_stamp(self, tensor: Tensor) -> GradientStamp:
        slot = self._slot(tensor)
        assert slot is not None
        return GradientStamp(slot.times_cleared, slot.arrivals)

    def backward(
        self, roots: Sequence[Tensor], seeds: Sequence[Tensor | None], retain_graph: bool
    ) -> None:
        capture = self._capture
        values = [capture.current(each) for each in roots]
        if any(each.stops_flow for each in values):
            raise NotCapturable("backward() does nothing for a tensor that has stop_gradient=True")
        swept = ops_behind(values, stop_at=_stops)
        if any(_looks_up_sparsely(block) for op in swept for block in op.nested):
            raise NotCapturable("a tensor's branch or loop decides whether a gradient is sparse")
        leaves = [each for op in swept for each in op.returned if is_trainable_leaf(each)]
        seeds = [
            seed.reshape(root.shape) if seed is not None and seed.size == root.size == 1 else seed
            for root, seed in zip(values, seeds, strict=True)
        ]
        certain = _certainly_reached(values)
        for leaf, gradient in zip(
            leaves, differentiate(capture, values, leaves, seeds), strict=True
        ):
            if gradient is not None:
                gradient.stops_flow = True
                self._accumulate(leaf, gradient, is_certain=leaf in certain)
        positions = {handle: at for at, handle in capture.handles.items()}
        for reducer in reducers_of(capture.sources[positions[x]] for x in leaves if x in positions):
            reducer.record()
        if not retain_graph:
            self._freed.update(op for op in swept if op.definition not in builtin.NAMED)

    def _accumulate(self, leaf: Value, gradient: Value, is_certain: bool) -> None:
        slot = self._slot(leaf)
        assert slot is not None
        if slot.gradient is Empty.NONE and not is_certain:
            raise NotCapturable(
                f"a tensor's branch or loop decides whether {leaf.description()} gets a gradient "
                "at all, and an optimizer would treat none differently from zeros"
            )
        slot.tells_empties_apart |= not (slot.arrivals or is_certain)
        slot.arrivals += 1
        is_untouched, slot.is_untouched = slot.is_untouched, False
        if isinstance(slot.gradient, Empty):
            slot.gradient = gradient
            return
        earlier = self.grad(leaf)
        assert earlier is not None
        with torch.no_grad(), casting(None):
            if earlier.is_selected_rows() or gradient.is_selected_rows():
                slot.gradient = sum_of_gradients(self._capture.current(earlier), gradient)
            elif earlier.dtype.itemsize < 4 and not is_untouched:
                wide = self._capture.adopt(earlier.astype(dtypes.float32) + gradient)
                slot.gradient = self._capture.methods.replacements[earlier] = wide
            else:
                earlier.add_(gradient)

    def _dtype_for(self, tensor: Tensor, usual: dtypes.dtype) -> dtypes.dtype:
        return dtypes.float32 if has_wide_gradient(tensor) and usual.itemsize == 2 else usual

    def _slot(self, tensor: Tensor) -> Slot | None:
        """None for a tensor that is computed, and so keeps no gradient."""
        value = self._capture.adopt(tensor)
        if value not in self._slots:
            position = self._capture.position_of(value)
            if position is None:
                if not is_trainable_leaf(value):
                    return None
                self._slots[value] = Slot(Empty.NONE, Empty.NONE)
                return self._slots[value]
            source = self._capture.sources[position]
            status = gradient_status(source) if isinstance(source, Tensor) else None
            self.statuses[position] = status
            if status is None or value.viewed is not None:
                raise NotCapturable(
                    f"the gradient of {value.description()} goes on to a hook, or to the "
                    "tensors that it was computed from, outside the function: call backward() "
                    "outside too"
                )
            self._slots[value] = Slot(
                status,
                status if isinstance(status, Empty) else None,
                is_untouched=isinstance(status, tuple) and status[2],
            )
        return self._slots[value]

    # What the recording is left with

    def of_sources(self) -> Iterator[tuple[int, Slot]]:
        for position, handle in self._capture.handles.items():
            if handle in self._slots:
                yield position, self._slots[handle]

    def is_freed(self, value: Value) -> bool:
        behind = ops_behind([value], stop_at=lambda each: each.stops_flow) if self._freed else ()
        return not self._freed.isdisjoint(behind)


def _stops(value: Value) -> bool:
    """A second derivative goes on through a tape, to the operands of the op that made it."""
    return value.stops_flow and value.ir_type.kind is not Kind.TAPE


def _certainly_reached(roots: Sequence[Value]) -> set[Value]:
    """The values that get a gradient whichever way the branches and loops go."""
    reached, pending = set(), list(roots)
    while pending:
        if (value := pending.pop()) in reached or _stops(value):
            continue
        reached.add(value)
        if (op := value.get_defining_op()) is not None:
            pending += _certain_operands(op, value)
    return reached


def _certain_operands(op: Operation, result: Value) -> Sequence[Value]:
    if not op.nested:
        return op.inputs
    if result is op.tape:
        return () if op.definition in (builtin.IF, builtin.WHILE) else op.inputs
    if op.definition is builtin.PY_LAYER:
        return [op.inputs[at] for at in certain_receivers(op.attrs()["cases"])]
    index = next(at for at, each in enumerate(op.returned) if each is result)
    if op.definition is builtin.WHILE:  # It may not run at all.
        return op.inputs[index : index + 1]
    inputs = op.arguments()[-1]
    reached = []
    for block in op.nested:
        inside = _certainly_reached([block.ops[-1].inputs[index]])
        reached.append(
            {x for x, each in zip(inputs, block.positional, strict=True) if each in inside}
        )
    return list(set.intersection(*reached))


def _looks_up_sparsely(block: Block) -> bool:
    return any(op.definition.name == "embedding" and op.attrs()["sparse"] for op in block.walk())
