"""Records branches and loops as ops with nested blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

from oarlock import ops
from oarlock.compiler.recorder import Recorder
from oarlock.core.dispatch import casting
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, TensorType, Value, builtin
from oarlock.ir.operation import Outcome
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
            [*each, *(block._latest(memory) for memory in written)]
            for each, block in zip(results, nested.blocks, strict=True)
        ]
        types = [_covering(a._type, b._type, "the branches") for a, b in zip(*yields, strict=True)]
        stops = [a._stops and b._stops for a, b in zip(*yields, strict=True)]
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
            test, step = (_loop_block(nested, loop.types, loop.written) for _ in range(2))
            tested = nested.record(
                test, functools.partial(loop.call, lambda *v: [condition(*v)], test)
            )
            if nested.written() != loop.written or any(_is_written(each) for each in test._args):
                raise NotImplementedError("a loop's condition cannot change a tensor in place")
            returned = nested.record(step, functools.partial(loop.call, body, step))
            stepped = loop.next_round(step, returned, nested.written())
            if stepped is not None:
                inputs = loop.inputs() + nested.close([tested, stepped])
                break
            nested.discard()
    is_constant = all(each._stops for each in inputs)
    stops = [is_constant or (a._stops and b._stops) for a, b in zip(inputs, stepped, strict=False)]
    with torch.set_grad_enabled(torch.is_grad_enabled() or not copies):
        op = recorder.append(builtin.WHILE, [inputs], _outcome(loop.types, stops), nested.blocks)
    return loop.variables(_write_back(recorder, op.returned, loop.written))


class _Loop:
    """What a loop is so far known to carry: some of its variables, then the tensors it writes.

    A variable that the body hands on as it is stays the tensor that the loop was given, as it would
    in Python. It is not carried, and a write to it is a write to that tensor.
    """

    def __init__(self, recorder: Recorder, initial: Sequence[Tensor]) -> None:
        self.recorder, self.initial = recorder, [recorder.adopt(each) for each in initial]
        self.carried = list(range(len(initial)))
        self.written: list[Memory] = []
        self.types = [each._type for each in self.inputs()]

    def inputs(self) -> list[Value]:
        variables = [self.recorder.current(self.initial[index]) for index in self.carried]
        return variables + [self.recorder.block._latest(memory) for memory in self.written]

    def variables(self, carried: Sequence[Tensor]) -> list[Tensor]:
        replaced = dict(zip(self.carried, carried, strict=False))
        return [replaced.get(index, each) for index, each in enumerate(self.initial)]

    def call(self, function: Callable[..., Sequence[Tensor]], block: Block) -> Sequence[Tensor]:
        return function(*self.variables(block._args))

    def next_round(
        self, step: Block, returned: list[Value], written: list[Memory]
    ) -> list[Value] | None:
        """What the body yields, or None if the loop has more to carry than was known."""
        arguments = dict(zip(self.carried, step._args, strict=False))
        touched = [
            index
            for index, argument in arguments.items()
            if _is_written(argument)
            or self.initial[index]._memory in written
            or returned[index]._memory in written
        ]
        if any(returned[index] is not step._latest(arguments[index]._memory) for index in touched):
            raise NotImplementedError(
                "a loop variable that shares memory with a tensor changed in place must be "
                "returned as it is; otherwise change, or return, a clone() of it"
            )
        if touched or written != self.written:
            self.carried = [index for index in self.carried if index not in touched]
            self.written = written
            self.types = [each._type for each in self.inputs()]
            return None
        stepped = [returned[index] for index in self.carried] + [*map(step._latest, written)]
        pairs = zip(self.types, stepped, strict=True)
        needed = [_covering(old, new._type, "the loop and its body") for old, new in pairs]
        is_settled, self.types = needed == self.types, needed
        return stepped if is_settled else None


def _is_written(argument: Value) -> bool:
    return argument.block._latest(argument._memory) is not argument


def _loop_block(nested: _Nested, types: list[TensorType], written: list[Memory]) -> Block:
    block = nested.new_block()
    for type_ in types:
        # A variable that needs no gradient at first may need one after a round.
        block.add_arg(type_).stop_gradient = False
    for memory, argument in zip(written, block._args[len(types) - len(written) :], strict=True):
        argument._memory = memory
        block._versions[memory] = argument
    return block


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
            op._drop_uses()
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
                for memory in block._versions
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
            arguments = {value: block.add_arg(value._type) for value in outer}
            for value, argument in arguments.items():
                argument._stops = value._stops
            for use in block_uses:
                if use.source() in arguments:
                    use.set_source(arguments[use.source()])
        return list(outer)


def _covering(first: TensorType, second: TensorType, which: str) -> TensorType:
    if first.dtype is not second.dtype or len(first.shape) != len(second.shape):
        raise ValueError(f"{which} must agree in dtype and rank, but give {first} and {second}")
    return replace(first.covering(second.shape), layout=None)


def _outcome(types: Sequence[TensorType], stops: Sequence[bool]) -> Outcome:
    return Outcome(tuple(types), tuple(each or not torch.is_grad_enabled() for each in stops), list)


def _write_back(recorder: Recorder, results: list[Value], written: list[Memory]) -> list[Any]:
    """Stores the last results in the tensors that the blocks wrote, and returns the others."""
    count = len(results) - len(written)
    with casting(None):
        for memory, contents in zip(written, results[count:], strict=True):
            ops.assign_out_(recorder.block._latest(memory), contents)
    return results[:count]
