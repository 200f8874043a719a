"""What becomes of the attributes that a layer sets while it is recorded for saving.

A buffer that is replaced becomes state, which the program writes. Any other change is left out if a
second call computes the same as the first, as when a layer keeps its input for another method.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from oarlock.core.dispatch import active_mode, casting
from oarlock.core.op import OPS
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Operation, Value, builtin
from oarlock.ir.operation import Literal, mapped
from oarlock.jit.errors import NotCapturable
from oarlock.jit.nests import mapped_leaves
from oarlock.jit.recording import Recording
from oarlock.jit.saved_results import described
from oarlock.nn import Layer

Call = Callable[[Callable[..., Any], Any], Any]


def writing_buffers(call: Call, layers: Sequence[Layer]) -> Call:
    """`call`, after which each buffer that it read and replaced is written in place instead."""
    before = [(layer, *pair) for layer in layers for pair in layer._buffers.items()]
    holders = Counter(id(old) for _, _, old in before)

    def calling(function: Callable[..., Any], nest: Any) -> Any:
        result, capture = call(function, nest), active_mode()
        read = set(map(id, capture.sources))  # type: ignore[attr-defined]
        replaced = [
            (layer, name, old, new)
            for layer, name, old in before
            if isinstance(new := layer._buffers.get(name), Value)
            and id(old) in read
            and holders[id(old)] == 1
            and (new.shape, new.dtype) == (old.shape, old.dtype)
        ]
        if replaced:
            result = _cloned(result)
            contents = _cloned([new for *_, new in replaced])
            for (layer, name, old, _), new in zip(replaced, contents, strict=True):
                capture.overwrite(old, new)
                layer._buffers[name] = old
        return result

    return calling


def check_changes(recording: Recording) -> None:
    """Refuses a recording whose changes to Python objects would affect the next call."""
    if not recording.changes:
        return

    def twice(function: Callable[..., Any], nest: Any) -> Any:
        recording.call(function, _cloned(nest))
        return recording.call(function, nest)

    again, numbers = replace(recording, call=twice), dict[Any, int]()
    again.record()
    if _writes_state(recording) or _computation(recording, numbers) != _computation(again, numbers):
        words, line = recording.changes[0]
        raise NotCapturable(
            f"it {words}, which may affect its next call: keep what a call leaves for the next in "
            "a buffer of one shape",
            line,
        )


def _writes_state(recording: Recording) -> bool:
    capture = recording.capture
    written = {x.memory for op in capture.block.ops if not _is_frozen(op) for x in op.versions}
    state = (op for at, op in capture.inputs.items() if at >= capture.argument_count)
    return any(op.returned[0].memory in written for op in state)


def _is_frozen(op: Operation) -> bool:
    """Whether it is a batch norm that leaves the statistics which it could write as they are."""
    if op.definition is not OPS["batch_norm_"]:
        return False
    named = dict(zip(op.definition.parameters, op.arguments(), strict=True))
    return not named["training"] if named["use_global_stats"] is None else named["use_global_stats"]


def _cloned(nest: Any) -> Any:
    with casting(None):
        return mapped_leaves(nest, lambda x: x.clone() if isinstance(x, Tensor) else x)


def _computation(recording: Recording, numbers: dict[Any, int]) -> Any:
    """Two recordings give the same if their results come by the same ops from the same tensors."""
    capture = recording.capture
    tensors, description = described(recording.result)
    with capture.using():
        results = [*map(capture.current, tensors)]
    known: dict[Value, Any] = {
        op.returned[0]: id(capture.sources[at]) for at, op in capture.inputs.items()
    }

    def number(block: Block) -> tuple[Any, ...]:
        known.update((each, ("argument", at)) for at, each in enumerate(block.positional))
        for op in (op for op in block.ops if op.definition not in builtin.NAMED):
            attributes = repr(mapped(op.template, Literal, _contents))
            key = op.name(), attributes, *map(known.get, op.inputs), *map(number, op.nested)
            found = numbers.setdefault(key, len(numbers))
            known.update((each, (found, at)) for at, each in enumerate(op.results()))
            if _is_frozen(op):
                known.update(
                    zip(op.versions, [known[op.inputs[at]] for at in op.written], strict=True)
                )
        return tuple(known[each] for op in block.ops[-1:] for each in op.inputs)

    number(capture.block)
    return description, [known[each] for each in results]


def _contents(literal: Literal) -> Any:
    data = literal.data.cpu().contiguous()
    return data.dtype, data.shape, hash(data.reshape(-1).view(torch.uint8).numpy().tobytes())
