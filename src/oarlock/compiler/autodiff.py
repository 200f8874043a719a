"""Reverse-mode differentiation of a recorded program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from oarlock import ops
from oarlock.compiler.fusing import would_fuse
from oarlock.compiler.linearity import require_linear_layers
from oarlock.compiler.lowering import is_worth_fusing
from oarlock.compiler.recorder import Recorder
from oarlock.core import dtypes
from oarlock.core.access import has_wide_gradient
from oarlock.core.dispatch import casting
from oarlock.core.gradient_sums import MOST_TERMS_IN_HALF
from oarlock.core.op import Trait
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Operation, Value, builtin
from oarlock.ir.operation import Derivative, Outcome, Slot, instances
from oarlock.ir.slicing import ops_behind
from oarlock.ir.types import UNKNOWN, Kind
from oarlock.ops.queries import shape_of

# Which operand, of which op in a chain of tapes; see `builtin.gradient_of`.
Source = tuple[int, int]


def differentiate(
    recorder: Recorder,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    blocked: Iterable[Tensor] = (),
) -> list[Value | None]:
    """Records the gradient of the summed `outputs` for each input, or gives None if it has none.

    Each gradient is a tensor of its own, which the caller may write to.
    """
    if recorder.program.lacks_backward:
        raise ValueError("this model was saved with a PyLayer, whose backward is not in the file")
    with recorder.using(), casting(None), torch.enable_grad():
        roots = [recorder.current(each) for each in outputs]
        leaves = [recorder.adopt(each) for each in inputs]
        # As in eager mode, a leaf collects the gradients of all its versions.
        leaves = [
            each if each.is_leaf and not each.stops_flow else recorder.current(each)
            for each in leaves
        ]
        for root, seed in zip(roots, seeds, strict=True):
            if seed is not None and not root.ir_type.admits(seed.shape):
                raise ValueError(f"a seed has shape {list(seed.shape)}, not {list(root.shape)}")
        stopped = {
            version
            for each in blocked
            for version in (recorder.adopt(each), recorder.current(each))
        }
        sweep = _Sweep(recorder, leaves, stopped)
        for root, seed in zip(roots, seeds, strict=True):
            if root in sweep.active:
                start = ops.ones(shape_of(root), root.dtype) if seed is None else seed
                sweep.add(root, recorder.current(start))
        sweep.run()
        return sweep.results(leaves)


def sources(op: Operation) -> Iterator[tuple[Source, Value]]:
    """The values that an op's results depend on. A gradient op's include its forward op's."""
    chain = [op]
    while builtin.is_gradient(chain[0].definition):
        forward = chain[0].inputs[0].get_defining_op()
        if forward is None:
            raise NotImplementedError(
                f"cannot differentiate the gradient taken at {op.location}, in a branch or loop"
            )
        chain.insert(0, forward)
    for depth, link in enumerate(chain):
        for position, operand in enumerate(link.inputs):
            yield (depth, position), operand


class _Sweep:
    """One walk backwards over the ops that lie between the leaves and the outputs."""

    def __init__(self, recorder: Recorder, leaves: list[Value], stopped: set[Value]) -> None:
        self.recorder = recorder
        self.gradients: dict[Value, Value] = {}
        # The values that depend on a leaf, by a path that gradients can follow.
        self.active = {each for each in leaves if not each.stops_flow} - stopped
        self.ops = []
        # How many shares each gradient may get.
        self.uses = Counter[Value]()
        for op in _visible_ops(recorder.block):
            flowing = [each for each in op.results() if not each.stops_flow and each not in stopped]
            if flowing and any(value in self.active for _, value in sources(op)):
                self.active.update(flowing)
                self.ops.append(op)
                self.uses.update(value for _, value in sources(op))
        self.is_large = is_worth_fusing([x for op in self.ops for x in (*op.inputs, *op.returned)])

    def add(self, value: Value, term: Any) -> None:
        """Adds one use's share to a gradient. Adding at once lets the earlier shares be freed."""
        term = term.astype(_gradient_dtype(value))
        # A gradient has its value's sizes, which may be better known than its own ops could prove.
        is_vaguer = term.ir_type.shape.count(UNKNOWN) >= value.ir_type.shape.count(UNKNOWN)
        if is_vaguer and term.ir_type.sizes != value.ir_type.sizes:
            term.set_type(replace(term.ir_type, sizes=value.ir_type.sizes))
        earlier = self.gradients.get(value)
        if earlier is not None and self.uses[value] > MOST_TERMS_IN_HALF:
            earlier, term = _widened(earlier), _widened(term)
        self.gradients[value] = term if earlier is None else sum_of_gradients(earlier, term)

    def total(self, value: Value) -> Any:
        """The finished gradient, if there is one."""
        gradient = self.gradients.get(value)
        return None if gradient is None else gradient.astype(_gradient_dtype(value))

    def run(self) -> None:
        this_pass = object()
        for op in reversed(self.ops):
            if any(each in self.gradients for each in (*op.returned, *op.versions)):
                part_of = Derivative(op.definition, this_pass)
                with self.recorder.using(deriving_from=op, part_of=part_of):
                    seeds = [self.total(each) for each in (*op.returned, *op.versions)]
                    for value, term in self._terms_of(op, seeds):
                        self.add(value, term)

    def results(self, leaves: list[Value]) -> list[Value | None]:
        results: list[Any] = []
        taken: set[Value] = set()
        for gradient in map(self.total, leaves):
            if gradient is None:
                results.append(None)
                continue
            is_borrowed = gradient.viewed is not None or not gradient.is_computed
            results.append(
                gradient.clone() if is_borrowed or gradient.uses or gradient in taken else gradient
            )
            taken.add(gradient)
        return results

    def _terms_of(self, op: Operation, seeds: list[Value | None]) -> Iterator[tuple[Value, Any]]:
        if op.versions and (op.returned or not op.origin.records_grad):
            for position, seed in zip(op.written, seeds[len(op.returned) :], strict=True):
                if seed is not None and op.inputs[position] in self.active:
                    yield op.inputs[position], seed
            seeds = [*seeds[: len(op.returned)], *(None for _ in op.versions)]
            if all(each is None for each in seeds):
                return
        terms = self._by_rule(op, seeds) or self._by_backward(op, seeds)
        yield from terms or self._by_tape(op, seeds)

    def _by_rule(self, op: Operation, seeds: list[Value | None]) -> list[tuple[Value, Any]] | None:
        rule, values = op.definition.gradient, [*op.inputs, *op.returned]
        is_pointwise = Trait.POINTWISE in op.definition.traits
        is_real = not any(each.dtype in (dtypes.complex64, dtypes.complex128) for each in values)
        if rule is None or not is_real:
            return None
        seed: Any = seeds[0]
        result: Any = op.returned[0]
        if op.container:
            # A seed may also turn out to be missing in a run, which then needs its shape.
            if not all(each.ir_type.is_static for each in op.returned):
                return None
            result, pairs = op.returned, zip(seeds, op.returned, strict=True)
            seed = [ops.zeros_like(each) if given is None else given for given, each in pairs]
        if is_pointwise and any(x.dtype.itemsize > 2 for x in self.active.intersection(op.inputs)):
            seed = _widened(seed)  # A 0-D float32 operand may stand beside half ones.
        gradients = rule(seed, result, *op.arguments())
        if gradients is None:
            return None
        operands = {
            parameter: [op.inputs[slot.position] for slot in instances(argument, Slot)]
            for parameter, argument in zip(op.definition.parameters, op.template, strict=True)
        }
        wanted = [key for key, values in operands.items() if not self.active.isdisjoint(values)]
        if callable(gradients):
            computed = gradients(wanted)
        elif not gradients.keys() >= set(wanted):
            return None
        else:
            computed = [gradients[key]() for key in wanted]
        shares = [
            pair
            for key, terms in zip(wanted, computed, strict=True)
            for pair in zip(operands[key], instances(terms, Value), strict=True)
            if pair[0] in self.active
        ]
        if is_pointwise:
            return [(value, _unbroadcast(term, value)) for value, term in shares]
        return shares

    def _by_backward(
        self, op: Operation, seeds: list[Value | None]
    ) -> list[tuple[Value, Any]] | None:
        """Records the op's backward op, if both would fuse. Elsewhere a tape is the quicker."""
        backward, (seed, *others) = op.definition.backward, seeds
        if backward is None or seed is None or any(each is not None for each in others):
            return None
        named = dict(zip(op.definition.parameters, op.arguments(), strict=True))
        wanted = {k: v for k, v in named.items() if isinstance(v, Value) and v in self.active}
        arguments, values = [seed, list(wanted), *named.values()], list(wanted.values())
        if not (
            self.is_large
            and self.recorder.block.parent_block is None
            and would_fuse(op.definition, op.arguments(), op.returned)
            and would_fuse(backward, arguments, values)
        ):
            return None
        types = tuple(replace(each.ir_type, layout=None) for each in values)
        gradient = self.recorder.append(
            backward, arguments, Outcome(types, (False,) * len(types), list)
        )
        return list(zip(values, gradient.returned, strict=True))

    def _by_tape(self, op: Operation, seeds: list[Value | None]) -> list[tuple[Value, Any]]:
        wanted = {source: value for source, value in sources(op) if value in self.active}
        if builtin.is_gradient(op.definition):
            require_linear_layers(op)
        if op.definition is builtin.PY_LAYER:  # Only its backward reads the other operands.
            wanted = {k: v for k, v in wanted.items() if k[1] < len(op.template[0])}
        elif op.definition is builtin.RECOMPUTE:
            reached = _reached_arguments(op.nested[0], seeds)
            wanted = {k: v for k, v in wanted.items() if reached[k[1]]}
        if not wanted:
            return []
        kind = Kind.SELECTED_ROWS if has_sparse_gradient(op) else Kind.DENSE
        types = tuple(replace(each.ir_type, kind=kind, layout=None) for each in wanted.values())
        gradient = self.recorder.append(
            builtin.gradient_of(op.definition),
            [op.taped(), seeds, list(wanted)],
            Outcome(types, (False,) * len(types), list),
        )
        return list(zip(wanted.values(), gradient.returned, strict=True))


def _reached_arguments(block: Block, seeds: Sequence[Value | None]) -> list[bool]:
    """Whether a result that has a seed depends on each. An optimizer tells none from zeros."""
    yields = zip(block.ops[-1].inputs, seeds, strict=True)
    seeded = [each for each, seed in yields if seed is not None]
    read = {*seeded, *(each for op in ops_behind(seeded) for each in op.inputs)}
    return [each in read for each in block.positional]


def _visible_ops(block: Block) -> list[Operation]:
    return ([] if block.parent_block is None else _visible_ops(block.parent_block)) + block.ops


def has_sparse_gradient(op: Operation) -> bool:
    return op.definition.name == "embedding" and op.attrs()["sparse"]


def _unbroadcast(term: Value, operand: Value) -> Tensor:
    is_whole = term.ir_type.sizes == operand.ir_type.sizes
    return term if is_whole else ops.sum_to(term, shape_of(operand))


def _gradient_dtype(value: Value) -> dtypes.dtype:
    return dtypes.float32 if has_wide_gradient(value) and value.dtype.itemsize < 4 else value.dtype


def _widened(gradient: Value) -> Any:
    is_half = gradient.dtype.itemsize < 4 and not gradient.is_selected_rows()
    return gradient.astype(dtypes.float32) if is_half else gradient


def sum_of_gradients(first: Value, second: Value) -> Any:
    # PyTorch adds a sparse tensor to a dense one, but not the reverse.
    first, second = sorted((first, second), key=Value.is_selected_rows)
    total: Any = first + second
    if first.is_selected_rows():
        total.set_type(first.ir_type)
    return total
