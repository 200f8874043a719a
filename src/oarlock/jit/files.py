"""`jit.save` and `jit.load`.

The files are `static.save_inference_model`'s, with a note of how the results are nested.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from oarlock.core.dispatch import active_mode, active_policy, casting
from oarlock.core.tensor import Tensor
from oarlock.ir import Program, Value, builtin
from oarlock.ir.operation import Outcome, instances
from oarlock.ir.slicing import ops_behind
from oarlock.jit.capture import CALLERS_PRECISION
from oarlock.jit.errors import NotCapturable
from oarlock.jit.nests import children_of, leaves_of, mapped_leaves
from oarlock.jit.recording import Recording
from oarlock.jit.static_function import StaticFunction
from oarlock.jit.translated_layer import TranslatedLayer
from oarlock.nn import Layer
from oarlock.static.files import Prefix, checked_prefix, read_inference_model

_RESULTS = "results"


def save(
    layer: Any,
    path: Prefix,
    input_spec: Sequence[Any] | None = None,
    *,
    skip_prune_program: bool = False,
) -> None:
    """Writes a layer, in eval mode, or a function to `<path>.json` and `<path>.pdiparams`.

    `input_spec` has an `InputSpec`, an example tensor or a fixed value for each argument. It
    defaults to the one that `to_static` was given, or else to the latest call's arguments.
    """
    from oarlock import exchange

    prefix = checked_prefix(path)
    if active_mode().is_recording:
        raise RuntimeError("jit.save needs eager mode; in a graph, use static.save_inference_model")
    function = layer.forward if isinstance(layer, Layer) else layer
    if not callable(function):
        raise TypeError(f"jit.save takes a Layer or a function, got {type(layer).__name__}")
    static = function if isinstance(function, StaticFunction) else StaticFunction(function)
    arguments = static._example_arguments(input_spec)
    recording = static._recording(arguments, bool(arguments.shapes))
    owner = (
        layer if isinstance(layer, Layer) else getattr(static.dygraph_function, "__self__", None)
    )
    if isinstance(layer, Layer):
        # Through the layer, so that its hooks are recorded too.
        recording.function = _calling(layer)
    with _evaluating(owner), torch.enable_grad(), casting(active_policy.get() or CALLERS_PRECISION):
        recording.record()
        if recording.additions:  # The file stands for the calls after the first.
            recording.make_additions()
            recording.record()
    nest = _describe(recording.result)
    program, state = _exported(recording, skip_prune_program)
    exchange.write_model(prefix, exchange.Model(program, state, notes={_RESULTS: nest}))


def load(path: Prefix) -> TranslatedLayer:
    """A layer, in eval mode, that does what `jit.save` or `static.save_inference_model` wrote."""
    prefix = checked_prefix(path)
    model = read_inference_model(prefix)
    count = len(model.outputs)
    nest = model.notes.get(_RESULTS, {"list": [None] * count} if count > 1 else None)
    try:
        template = _rebuild(nest)
        fits = len(list(instances(leaves_of(template), _Place))) == count
    except (ValueError, TypeError, AttributeError, RecursionError):
        fits = False
    if not fits:
        raise ValueError(f"cannot load {prefix}.json: the description of its results is damaged")

    def nested(results: Sequence[Tensor]) -> Any:
        remaining = iter(results)
        return mapped_leaves(template, lambda x: next(remaining) if isinstance(x, _Place) else x)

    return TranslatedLayer(model, nested)


def _calling(layer: Layer) -> Any:
    return lambda *args, **kwargs: layer(*args, **kwargs)


@contextmanager
def _evaluating(owner: Any) -> Iterator[None]:
    layers = owner.sublayers(include_self=True) if isinstance(owner, Layer) else []
    modes = [each.training for each in layers]
    try:
        if layers:
            owner.eval()
        yield
    finally:
        for each, mode in zip(layers, modes, strict=True):
            each.training = mode


def _exported(recording: Recording, keeps_unused: bool) -> tuple[Program, dict[Value, Tensor]]:
    """The program, with its arguments as feeds, and its state."""
    capture, block = recording.capture, recording.capture.block
    has_gradients = any(builtin.is_gradient(op.definition) for op in block.walk())
    if capture.deferred or capture.leaf_gradients.statuses or has_gradients or recording.groups:
        raise NotCapturable("a saved program cannot print, take gradients or train")
    with capture.using(), casting(None):
        results = [capture.current(each) for each in instances(leaves_of(recording.result), Tensor)]
        capture.append(builtin.FETCH, [results], Outcome())
    capture.program.keeps_draws = False
    checks = [op for op in block.ops if op.has_side_effects]
    roots = [*results, *block.latest_versions.values(), *(x for op in checks for x in op.inputs)]
    needed = {*checks, *ops_behind(roots)}
    feeds = [capture.inputs[at] for at in range(capture.argument_count)]
    for op in reversed(block.ops[:-1]):
        if not (keeps_unused or op in needed or op in feeds):
            block.remove_op(op)
    # State is declared in the order of use, and feeds in the order of the arguments.
    state = {at: op for at, op in capture.inputs.items() if op.parent and op not in feeds}
    for op in reversed([*feeds, *state.values()]):
        block.unlink(op)
        block.link(op, block.first_op)
    for op in feeds:
        op.definition, op.returned[0].memory.state_name = builtin.DATA, None
    sources: Any = capture.sources
    return capture.program, {op.returned[0]: sources[at] for at, op in state.items()}


# How results are nested: None for a tensor, or an object with one key that names its kind.


class _Place:
    """Where a tensor goes."""


def _describe(result: Any) -> Any:
    if isinstance(result, Tensor):
        return None
    if result is None or type(result) in (bool, int, str):
        return {"value": result}
    children = children_of(result)
    if children is None or not all(isinstance(key, str | int) for key in children):
        raise NotCapturable(f"a saved program cannot return a {type(result).__name__}")
    if isinstance(result, list | tuple):
        return {"list" if isinstance(result, list) else "tuple": [*map(_describe, result)]}
    return {"dict": [[key, _describe(each)] for key, each in children.items()]}


def _rebuild(described: Any) -> Any:
    if described is None:
        return _Place()
    ((kind, content),) = described.items()
    match kind:
        case "value":
            return content
        case "list" | "tuple":
            return (list if kind == "list" else tuple)(map(_rebuild, content))
        case "dict":
            return {key: _rebuild(each) for key, each in content}
    raise ValueError(kind)
