"""Records branches and loops as ops with nested blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
    recorder: Recorder, condition: Tensor, branches: Sequence[Callable[[], Sequence[Tensor]]]
) -> list[Value]:
    """Records both branches, which return equally many tensors."""
    condition = recorder.current(condition)
    with _Nested(recorder) as nested:
        results = [nested.record(nested.new_block(), branch) for branch in branches]
        written = nested.written()
        yields = [
            [*each, *(block._latest(memory) for memory in written)]
            for each, block in zip(results, nested.blocks, strict=True)
        ]
        types = [_covering(a._type, b._type, "the branches") for a, b in zip(*yields, strict=True)]
        stops = [a._stops and b._stops for a, b in zip(*yields, strict=True)]
        inputs = nested.close(yields)
    op = recorder.append(builtin.IF, [condition, inputs], _outcome(types, stops), nested.blocks)
    return _write_back(recorder, op.returned, written)


def record_while(
    recorder: Recorder,
    condition: Callable[..., Tensor],
    body: Callable[..., Sequence[Tensor]],
    initial: Sequence[Tensor],
) -> list[Value]:
    """Records a loop. If the body changes a size, or writes to a tensor from outside, the loop
    must carry that too, so the two functions are then recorded again."""
    count = len(initial)
    carried = [recorder.current(each) for each in initial]
    types, written = [each._type for each in carried], list[Memory]()
    while True:
        with _Nested(recorder) as nested:
            test, step = (_loop_block(nested, types, written) for _ in range(2))
            tested = nested.record(test, lambda: [condition(*test._args[:count])])  # noqa: B023
            if (
                any(test._latest(each._memory) is not each for each in test._args)
                or nested.written() != written
            ):
                raise NotImplementedError("a loop's condition cannot change a tensor in place")
            stepped = nested.record(step, lambda: body(*step._args[:count]))  # noqa: B023
            stepped += [step._latest(memory) for memory in written]
            needed = [
                _covering(a, b._type, "the loop and its body")
                for a, b in zip(types, stepped, strict=True)
            ]
            if needed == types and nested.written() == written:
                inputs = carried + nested.close([tested, stepped])
                break
            added = [recorder.block._latest(each) for each in nested.written()[len(written) :]]
            written, carried = nested.written(), carried + added
            types = needed + [each._type for each in added]
            nested.discard()
    is_constant = all(each._stops for each in inputs)
    stops = [is_constant or (a._stops and b._stops) for a, b in zip(carried, stepped, strict=True)]
    op = recorder.append(builtin.WHILE, [inputs], _outcome(types, stops), nested.blocks)
    return _write_back(recorder, op.returned, written)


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

    def record(self, block: Block, function: Callable[[], Sequence[Tensor]]) -> list[Value]:
        with self.recorder.using(block=block):
            return [self.recorder.current(each) for each in function()]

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
