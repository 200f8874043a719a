"""Records branches, loops, recomputed regions and users' gradients as ops with nested blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

from oarlock import ops
from oarlock.compiler.autodiff import has_sparse_gradient
from oarlock.compiler.custom_gradients import Case
from oarlock.compiler.recorder import Recorder
from oarlock.core.dispatch import casting
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Operation, TensorType, Value, builtin
from oarlock.ir.operation import Outcome, filled
from oarlock.ir.slicing import ops_behind
from oarlock.ir.types import Kind
from oarlock.ir.value import Memory


def record_if(
    recorder: Recorder,
    condition: Tensor,
    branches: Sequence[Callable[[], Iterable[Tensor]]],
    copies: bool = True,
) -> list[Value]:
    """Records both branches, which return equally many tensors.

    A branch may return a generator, which is read in its block once both have been called. If the
    results are not `copies`, they keep the gradients of what was returned even under `no_grad`.
    """
    condition = recorder.current(condition)
    with _Nested(recorder) as nested:
        returned = [nested.call(nested.new_block(), branch) for branch in branches]
        results = [nested.read(*pair) for pair in zip(nested.blocks, returned, strict=True)]
        written = nested.written()
        yields = [
            [*each, *(block.latest(memory) for memory in written)]
            for each, block in zip(results, nested.blocks, strict=True)
        ]
        types = [
            _covering(a.ir_type, b.ir_type, "the branches") for a, b in zip(*yields, strict=True)
        ]
        stops = [a.stops_flow and b.stops_flow for a, b in zip(*yields, strict=True)]
        inputs = nested.close(yields)
    with torch.set_grad_enabled(torch.is_grad_enabled() or not copies):
        op = recorder.append(builtin.IF, [condition, inputs], _outcome(types, stops), nested.blocks)
    return _write_back(recorder, op.returned, written)


def record_while(
    recorder: Recorder,
    condition: Callable[..., Tensor],
    body: Callable[..., Sequence[Tensor]],
    initial: Sequence[Tensor],
    copies: bool = True,
) -> list[Tensor]:
    """Records a loop, and returns its variables. `copies` is as for `record_if`.

    What the loop must carry shows only once the body is recorded: a size that changes, a tensor
    from outside that is written, a variable that is changed in place. It is then recorded again.
    """
    loop = _Loop(recorder, initial)
    while True:
        with _Nested(recorder) as nested:
            test, step = (loop.new_block(nested) for _ in range(2))
            tested = nested.record(
                test, functools.partial(loop.call, lambda *v: [condition(*v)], test)
            )
            if nested.written() != loop.written or any(
                _is_written(each) for each in test.positional
            ):
                raise NotImplementedError("a loop's condition cannot change a tensor in place")
            returned = nested.record(step, functools.partial(loop.call, body, step))
            stepped = loop.next_round(step, returned, nested.written())
            if stepped is not None:
                inputs = loop.inputs() + nested.close([tested, stepped])
                break
            nested.discard()
    stops = _stops_after_any_rounds(step, inputs)
    with torch.set_grad_enabled(torch.is_grad_enabled() or not copies):
        types = [each.renewed() for each in loop.types]
        op = recorder.append(builtin.WHILE, [inputs], _outcome(types, stops), nested.blocks)
    return loop.variables(_write_back(recorder, op.returned, loop.written))


def record_recomputed(recorder: Recorder, function: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """Records a region whose gradient runs it again.

    The results share memory with each other, and with tensors outside, as `function`'s did.
    """
    with _Nested(recorder) as nested:
        block = nested.new_block()
        returned = list(nested.call(block, function))
        _hoist_sparse_lookups(recorder, block)
        exits = _Exits(recorder, block)
        getters = [
            exits.getter(value) if tensor in exits else None
            for tensor, value in zip(returned, nested.read(block, returned), strict=True)
        ]
        written = nested.written()
        yields = [*exits.values, *map(block.latest, written)]
        outer = nested.close([yields])
        if any(each.ir_type.kind is Kind.TAPE for each in outer):
            raise NotImplementedError("recompute cannot take the gradient of an op outside it")
    outcome = _outcome([each.ir_type for each in yields], [each.stops_flow for each in yields])
    inputs = _one_input_a_use(block, outer)
    op = recorder.append(builtin.RECOMPUTE, [inputs], outcome, nested.blocks)
    exits.values = dict(zip(exits.values, _write_back(recorder, op.returned, written), strict=True))
    return [each if get is None else get() for each, get in zip(returned, getters, strict=True)]


def record_py_layer(
    recorder: Recorder,
    receivers: Sequence[Value],
    outputs: Sequence[Value],
    flowing: Sequence[bool],
    saved: Sequence[tuple[Value, int | None]],
    choices: Sequence[list[bool] | None],
    backward: Callable[[list[Any], list[Value]], list[Tensor | None] | str],
) -> list[Value]:
    """`outputs` again. Those that are `flowing` pass gradients to `receivers` by `backward`.

    That takes the seeds and a stand-in for each `saved` value, which may be the output at the
    position beside it. It is called for each of `choices`, and may give an error's text.
    """
    cases, yields = [], []
    with _Nested(recorder) as nested:
        for seeded in choices:
            block = nested.new_block()
            seeds = [block.add_arg(each.ir_type) for each in outputs]
            stand_ins = [block.add_arg(each.ir_type) for each, _ in saved]
            for each in seeds:
                each.stops_flow = not each.ir_type.can_have_gradient
            for each, (_, origin) in zip(stand_ins, saved, strict=True):
                each.stops_flow = origin is None or not flowing[origin]
            given = [x if seeded is None or seeded[at] else None for at, x in enumerate(seeds)]
            with recorder.using(block=block):
                answer = backward(given, stand_ins)
            gradients = {} if isinstance(answer, str) else dict(enumerate(answer))
            answered = {at: each for at, each in gradients.items() if each is not None}
            yields.append(nested.read(block, answered.values()))
            cases.append(Case(seeded, [*answered], answer if isinstance(answer, str) else None))
        if written := nested.written():
            raise NotImplementedError(
                "a program cannot hold a PyLayer whose backward writes to "
                f"{written[0].first.description()}: return the gradient instead"
            )
        inputs = [*outputs, *(each for each, _ in saved), *nested.close(yields)]
    # One that no case answers is left with no gradient, rather than with zeros.
    has_problem = any(each.problem for each in cases)
    used = [
        at
        for at, value in enumerate(receivers)
        if not value.stops_flow and (has_problem or any(at in x.answered for x in cases))
    ]
    plain = [(x.seeded, [*map(used.index, x.answered)], x.problem) for x in cases]
    arguments = [
        [receivers[at] for at in used],
        plain,
        [at for _, at in saved],
        len(outputs),
        inputs,
    ]
    outcome = _outcome([each.ir_type for each in outputs], [not each for each in flowing])
    return recorder.append(builtin.PY_LAYER, arguments, outcome, nested.blocks).returned[:]


def _hoist_sparse_lookups(recorder: Recorder, block: Block) -> None:
    """Moves them in front of the block, since the gradient of a block's input is typed as dense."""
    hoisted: list[Operation] = []
    needed: set[Value] = set()
    for op in reversed(block.ops):
        is_lookup = has_sparse_gradient(op) and not op.returned[0].stops_flow
        if is_lookup or not needed.isdisjoint(op.results()):
            if not (op.is_repeatable or op.definition is builtin.CONSTANT):
                raise NotImplementedError(
                    f"a sparse embedding depends on {op!r}: look it up outside recompute"
                )
            hoisted.append(op)
            needed.update(op.inputs)
    for op in reversed(hoisted):
        block.unlink(op)
        recorder.block.link(op, recorder.before)


class _Exits:
    """How a block's values are reached after it. A view is taken again there, of what it viewed."""

    def __init__(self, recorder: Recorder, block: Block) -> None:
        self.recorder, self.block = recorder, block
        # What the block must yield, and the op's result for each once there is an op.
        self.values: dict[Value, Any] = {}

    def __contains__(self, tensor: Tensor) -> bool:
        """Whether the user's `tensor` was made in the block."""
        return isinstance(tensor, Value) and tensor.block is self.block

    def getter(self, value: Value) -> Callable[[], Value]:
        if value.block is not self.block:
            return lambda: value
        if value.viewed is not None:
            operands = [self.getter(each) for each in value.maker.inputs]
            return lambda: self._view_again(value, [get() for get in operands])
        if value.memory.first not in self and value is self.block.latest(value.memory):
            return lambda: self.recorder.block.latest(value.memory)
        self.values[value] = None
        return lambda: self.values[value]

    def _view_again(self, view: Value, operands: list[Value]) -> Value:
        op = view.maker
        again = Operation(op.definition, filled(op.template, operands), op.outcome(), op.origin)
        self.recorder.block.insert(again, self.recorder.before)
        return next(
            new for new, old in zip(again.returned, op.returned, strict=True) if old is view
        )


def _one_input_a_use(block: Block, outer: list[Value]) -> list[Tensor]:
    """Gives a closed block an argument for each use that gets a gradient, the last use first.

    A tensor's gradients are then summed outside the block, in the order and the precision that
    they would be without it. The other uses read it detached, so they add no gradient of zeros.
    """
    sources = dict(zip(block.positional, outer, strict=True))
    reached: set[Value] = set()
    with casting(None):
        inputs: list[Tensor] = [each if each.stops_flow else ops.detach(each) for each in outer]
    for each in sources:
        each.stops_flow = True
    for op in reversed(block.ops):
        if op.definition is not builtin.YIELD and reached.isdisjoint(op.results()):
            continue
        for use in op.operands():
            value = sources.get(use.source(), use.source())
            if not value.stops_flow or value.ir_type.kind is Kind.TAPE:
                reached.add(value)
            if not value.stops_flow and use.source() in sources:
                use.set_source(block.add_arg(value.ir_type))
                use.source().stops_flow = False
                inputs.append(value)
    return inputs


def _stops_after_any_rounds(body: Block, inputs: Sequence[Value]) -> list[bool]:
    """The body was recorded as if every variable needed a gradient. This finds those that do."""
    feeding = []
    for value in body.ops[-1].inputs:
        behind = ops_behind([value], stop_at=lambda each: each.stops_flow)
        feeding.append(
            {x for x in (value, *(x for op in behind for x in op.inputs)) if not x.stops_flow}
        )
    flowing = {
        each for each, given in zip(body.positional, inputs, strict=True) if not given.stops_flow
    }
    carried = list(zip(body.positional, feeding, strict=False))
    while more := {each for each, sources in carried if sources & flowing} - flowing:
        flowing |= more
    return [each not in flowing for each, _ in carried]


class _Loop:
    """What a loop is so far known to carry: some of its variables, then the tensors it writes.

    A variable that the body hands on as it is stays the tensor that the loop was given, as it would
    in Python. It is not carried, and a write to it is a write to that tensor.
    """

    def __init__(self, recorder: Recorder, initial: Sequence[Tensor]) -> None:
        self.recorder, self.initial = recorder, [recorder.adopt(each) for each in initial]
        self.carried = list(range(len(initial)))
        self.written: list[Memory] = []
        self.differentiated: set[Memory] = set()  # Those of them that may need a gradient.
        self.types = [each.ir_type for each in self.inputs()]

    def inputs(self) -> list[Value]:
        variables = [self.recorder.current(self.initial[index]) for index in self.carried]
        return variables + [self.recorder.block.latest(memory) for memory in self.written]

    def variables(self, carried: Sequence[Tensor]) -> list[Tensor]:
        replaced = dict(zip(self.carried, carried, strict=False))
        return [replaced.get(index, each) for index, each in enumerate(self.initial)]

    def new_block(self, nested: _Nested) -> Block:
        block = nested.new_block()
        for type_ in self.types:
            # After a round a variable may have other sizes, and may need a gradient.
            block.add_arg(type_.renewed()).stops_flow = not type_.can_have_gradient
        arguments = block.positional[len(self.carried) :]
        for memory, argument in zip(self.written, arguments, strict=True):
            argument.memory, argument.stops_flow = memory, memory not in self.differentiated
            block.latest_versions[memory] = argument
        return block

    def call(self, function: Callable[..., Sequence[Tensor]], block: Block) -> Sequence[Tensor]:
        return function(*self.variables(block.positional))

    def next_round(
        self, step: Block, returned: list[Value], written: list[Memory]
    ) -> list[Value] | None:
        """What the body yields, or None if the loop has more to carry than was known."""
        arguments = dict(zip(self.carried, step.positional, strict=False))
        touched = [
            index
            for index, argument in arguments.items()
            if _is_written(argument)
            or self.initial[index].memory in written
            or returned[index].memory in written
        ]
        if any(returned[index] is not step.latest(arguments[index].memory) for index in touched):
            raise NotImplementedError(
                "a loop variable that shares memory with a tensor changed in place must be "
                "returned as it is; otherwise change, or return, a clone() of it"
            )
        latest = step.latest, self.recorder.block.latest
        flowing = {x for x in written if not all(each(x).stops_flow for each in latest)}
        if touched or written != self.written or not flowing <= self.differentiated:
            self.differentiated |= flowing
            self.carried = [index for index in self.carried if index not in touched]
            self.written = written
            self.types = [each.ir_type for each in self.inputs()]
            return None
        stepped = [returned[index] for index in self.carried] + [*map(step.latest, written)]
        pairs = zip(self.types, stepped, strict=True)
        needed = [_covering(old, new.ir_type, "the loop and its body") for old, new in pairs]
        is_settled, self.types = needed == self.types, needed
        return stepped if is_settled else None


def _is_written(argument: Value) -> bool:
    return argument.block.latest(argument.memory) is not argument


class _Nested:
    """The blocks of an op under construction. An error leaves no trace of them."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.blocks: list[Block] = []

    def __enter__(self) -> _Nested:
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        if kind is not None:
            self.discard()

    def discard(self) -> None:
        for op in (op for block in self.blocks for op in block.ops):
            op.drop_uses()
        self.blocks = []

    def new_block(self) -> Block:
        self.blocks.append(Block(self.recorder.program, self.recorder.block))
        return self.blocks[-1]

    def call(self, block: Block, function: Callable[[], Iterable[Tensor]]) -> Iterable[Tensor]:
        with self.recorder.using(block=block):
            return function()

    def read(self, block: Block, tensors: Iterable[Tensor]) -> list[Value]:
        with self.recorder.using(block=block):
            return [self.recorder.current(each) for each in tensors]

    def record(self, block: Block, function: Callable[[], Iterable[Tensor]]) -> list[Value]:
        return self.read(block, self.call(block, function))

    def written(self) -> list[Memory]:
        """The tensors from outside that the blocks write to."""
        return list(
            {
                memory: None
                for block in self.blocks
                for memory in block.latest_versions
                if memory.first.block is not block
            }
        )

    def close(self, yields: Sequence[Sequence[Value]]) -> list[Value]:
        """Ends the blocks. What they use from outside becomes their arguments, and is returned."""
        for block, values in zip(self.blocks, yields, strict=True):
            with self.recorder.using(block=block):
                self.recorder.append(builtin.YIELD, [list(values)], Outcome())
        uses = [[use for op in block.ops for use in op.operands()] for block in self.blocks]
        outer = {
            use.source(): None
            for block, each in zip(self.blocks, uses, strict=True)
            for use in each
            if use.source().block is not block
        }
        for block, block_uses in zip(self.blocks, uses, strict=True):
            arguments = {value: block.add_arg(value.ir_type) for value in outer}
            for value, argument in arguments.items():
                argument.stops_flow = value.stops_flow
            for use in block_uses:
                if use.source() in arguments:
                    use.set_source(arguments[use.source()])
        return list(outer)


def _covering(first: TensorType, second: TensorType, which: str) -> TensorType:
    if first.dtype is not second.dtype or len(first.shape) != len(second.shape):
        raise ValueError(f"{which} must agree in dtype and rank, but give {first} and {second}")
    return replace(first.covering(second.sizes), layout=None)


def _outcome(types: Sequence[TensorType], stops: Sequence[bool]) -> Outcome:
    return Outcome(tuple(types), tuple(each or not torch.is_grad_enabled() for each in stops), list)


def _write_back(recorder: Recorder, results: list[Value], written: list[Memory]) -> list[Any]:
    """Stores the last results in the tensors that the blocks wrote, and returns the others."""
    count = len(results) - len(written)
    with casting(None):
        for memory, contents in zip(written, results[count:], strict=True):
            ops.assign_out_(recorder.block.latest(memory), contents)
    return results[:count]
