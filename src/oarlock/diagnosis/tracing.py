"""A trace: each op of one run, with summaries of its values and gradients.

The float32 run is traced first. A mixed run's ops are then paired with its ops by where they were
called from and how often, as the two runs need not make the same casts.
"""

from __future__ import annotations

import functools
import os
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from oarlock.amp.plans.plan import files_of, named_tensors
from oarlock.amp.plans.sites import Site
from oarlock.amp.plans.statements import running_statement
from oarlock.core.access import unwrap
from oarlock.core.dispatch import active_policy
from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.eager import unwrapped
from oarlock.core.gradient_taps import GradientTaps
from oarlock.core.op import Op, Precision
from oarlock.core.precision import Policy, can_keep_in_float32
from oarlock.core.running_layer import running_stack
from oarlock.core.tensor import Tensor
from oarlock.diagnosis.flops import other_flops, product_flops
from oarlock.diagnosis.sandbox import Sandbox
from oarlock.diagnosis.summaries import Summary, summary_of
from oarlock.ir.operation import instances
from oarlock.nn import Layer


class Where(NamedTuple):
    """An op's name, the path of its innermost layer, and the user's line that called it."""

    op: str
    layer: str | None
    file: str
    line: int


@dataclass(eq=False)
class Measured:
    """A tensor's summary, and that of its counterpart in float32."""

    actual: Summary
    expected: Summary | None
    is_half: bool

    @functools.cached_property
    def error(self) -> float:
        return self.actual.error_from(self.expected)

    @property
    def true(self) -> Summary:
        return self.expected or self.actual


@dataclass(eq=False)
class Value(Measured):
    """A tensor of the forward pass. One that no traced op made has no `maker`."""

    maker: OpCall | None = None
    # Its path, if it is one of the model's parameters or buffers.
    name: str | None = None
    # Each op that read it, and as which of its inputs.
    uses: list[tuple[OpCall, int]] = field(default_factory=list)

    def gradients(self) -> list[Measured]:
        return [step.gradients[at] for step, at in self.uses if at in step.gradients]


@dataclass(eq=False)
class OpCall:
    """One op call. Only floating tensors are among its inputs and outputs."""

    where: Where
    statement: str | None
    # None if no plan can reach it.
    site: Site | None
    # The Python numbers among its operands.
    numbers: list[float]
    is_half: bool
    # Whether it would run in float32 without being in the plan, as its inputs are float32.
    is_promoted: bool
    flops: int
    is_product: bool
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    # What its backward gave each input, without the loss scale.
    gradients: dict[int, Measured] = field(default_factory=dict)

    def seeds(self) -> list[Measured]:
        """The gradients that its backward was given."""
        return [each for output in self.outputs for each in output.gradients()]


@dataclass
class TracedRun:
    """The steps of one run, in order, by where each was called and how many came before there."""

    by_call: dict[tuple[Where, int], OpCall] = field(default_factory=dict)
    loss: Value | None = None

    @property
    def steps(self) -> list[OpCall]:
        return list(self.by_call.values())


@dataclass(frozen=True, eq=False, kw_only=True)
class _Announcing(Policy):
    """Tells the tracer of an op before its casts, which belong to it and are not steps."""

    inner: Policy
    tracer: Tracer

    def cast(self, op: Op, args: Sequence[Any]) -> Sequence[Any]:
        if self.tracer.is_casting:
            return args
        self.tracer.is_casting = True
        try:
            cast = self.inner.cast(op, args)
        finally:
            self.tracer.is_casting = False
        self.tracer.uncast = args
        return cast


class Tracer(Sandbox):
    """`reference` is the float32 trace, or None if this is to be it."""

    def __init__(
        self, model: Layer, policy: Policy, reference: TracedRun | None, scale: float
    ) -> None:
        super().__init__(is_float32=policy.level == "O0")
        self.trace = TracedRun()
        self.policy = _Announcing(policy.level, policy.half, inner=policy, tracer=self)
        self.is_casting = False
        self.uncast: Sequence[Any] | None = None
        self._reference, self._scale = reference, scale
        self._paths = {layer: path for path, layer in model.named_sublayers(include_self=True)}
        self._names = {tensor: path for path, tensor in reversed(named_tensors(model).items())}
        self._files_of: Callable[[type], set[str]] = functools.cache(files_of)
        self._calls = Counter[Where]()
        self.values = WeakIdKeyDictionary()
        self._last_in = weakref.WeakKeyDictionary[torch.UntypedStorage, Value]()

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        if self.is_casting:
            return super().apply(op, args)
        uncast, self.uncast = self.uncast, None
        given = _floating(args if uncast is None else uncast)
        where, statement, site = self._locate(op)
        key = (where, self._calls[where])
        twin = None if self._reference is None else self._reference.by_call.get(key)
        inputs = [self._value_of(each, twin, at) for at, each in enumerate(given)]
        taps = GradientTaps([unwrap(each) for each in given])

        result = super().apply(op, args)
        results = [unwrap(each) for each in _floating([result])]
        # A cast that only one of the runs makes must not put the others out of step.
        is_conversion = op.name == "cast" and bool(inputs)
        self._calls[where] += not is_conversion
        if not results:
            return result
        if is_conversion:
            key, twin = (where, -1 - len(self.trace.by_call)), None

        operands = [unwrap(each) for each in _floating(args)]
        named = dict(zip(op.parameters, unwrapped(args), strict=True))
        product = product_flops(op, named, results[0])
        step = self.trace.by_call[key] = OpCall(
            where,
            statement,
            site if uncast is not None and can_keep_in_float32(op) else None,
            [each for each in args if type(each) is float],
            results[0].dtype in HALF_TYPES,
            uncast is not None and self._is_promoted(op, uncast, named),
            product or other_flops(op, operands, results[0]),
            bool(product),
            inputs,
        )
        for position, value in enumerate(inputs):
            value.uses.append((step, position))
        counterparts = inputs if is_conversion else [] if twin is None else twin.outputs
        for position, data in enumerate(results):
            value = self.values[data] = self._measured(data, counterparts, position)
            value.maker = step
            if not data.is_sparse:
                self._last_in[data.untyped_storage()] = value
            step.outputs.append(value)
        taps.attach(results, functools.partial(self._note_gradient, step, twin))
        return result

    def _locate(self, op: Op) -> tuple[Where, str | None, Site]:
        frame, layers, built_in = running_stack()
        depth = next((at for at, each in enumerate(layers) if each in self._paths), None)
        path = None if depth is None else self._paths[layers[depth]]
        where = Where(op.name, path, frame.f_code.co_filename, frame.f_lineno)
        if path is None and active_policy.get() not in (None, self.policy):
            raise ValueError(
                f"loss_fn must run in float32, but {where.file}:{where.line} is under its own "
                "auto_cast: remove that, and give its settings to diagnose"
            )
        statement = running_statement(frame)
        owner = frame.f_locals.get("self") if depth is None and not built_in else None
        if statement is not None and isinstance(owner, Layer) and owner in self._paths:
            # A method that was called directly may also run inside a call of the model.
            return where, statement, Site(None, op.name, statement)
        # The lines that call the model will be others in the training loop.
        if depth is None or depth < built_in or statement is None:
            return where, statement, Site(path, op.name)
        is_elsewhere = where.file not in self._files_of(type(layers[depth]))
        file = os.path.basename(where.file) if is_elsewhere else None
        return where, statement, Site(path, op.name, statement, file)

    def _is_promoted(self, op: Op, args: Sequence[Any], named: Mapping[str, Any]) -> bool:
        if op.precision is Precision.EXEMPT or named.get("dtype") is not None:
            return False
        return self.policy.inner.dtype_for(op, args) is torch.float32

    def _value_of(self, tensor: Tensor, reader: OpCall | None, position: int) -> Value:
        data = unwrap(tensor)
        if data not in self.values:
            counterparts = [] if reader is None else reader.inputs
            self.values[data] = self._measured(data, counterparts, position)
            self.values[data].name = self._names.get(tensor)
            # A `PyLayer` gives its result a new tensor, on the same memory.
            made = None if data.is_sparse else self._last_in.get(data.untyped_storage())
            if made is not None and made.actual.is_like(self.values[data].actual):
                self.values[data] = made
        return self.values[data]

    def _measured(self, data: torch.Tensor, counterparts: list[Value], position: int) -> Value:
        summary = summary_of(data, is_thorough=self._reference is None)
        expected = counterparts[position].true if position < len(counterparts) else None
        fits = expected is not None and expected.shape == summary.shape
        return Value(summary, expected if fits else None, data.dtype in HALF_TYPES)

    def _note_gradient(
        self, step: OpCall, twin: OpCall | None, position: int, gradient: torch.Tensor
    ) -> None:
        summary = summary_of(gradient, self._reference is None).divided_by(self._scale)
        if position in step.gradients:
            summary = summary.plus(step.gradients[position].actual)
        counterpart = None if twin is None else twin.gradients.get(position)
        expected = None if counterpart is None else counterpart.actual
        if step.where.op == "cast":
            # It only passes its seed on.
            seeds = [each.expected for each in step.seeds() if each.expected is not None]
            expected = functools.reduce(Summary.plus, seeds) if seeds else None
        is_half = step.is_half or step.inputs[position].is_half
        step.gradients[position] = Measured(summary, expected, is_half)


def _floating(arguments: Sequence[Any]) -> list[Tensor]:
    return [each for each in instances(arguments, Tensor) if unwrap(each).is_floating_point()]
