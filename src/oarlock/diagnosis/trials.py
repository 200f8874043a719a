"""Runs a plan at a loss scale, and measures how far its loss and gradients are from float32's."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from oarlock.amp.decoration import tensors_to_cast
from oarlock.amp.plans.applying import PlannedPolicy
from oarlock.amp.plans.plan import PrecisionPlan
from oarlock.core.access import unwrap
from oarlock.core.backward_pass import explained_backward
from oarlock.core.dispatch import casting, running_in
from oarlock.core.dtypes import FROM_TORCH
from oarlock.core.gradient_sums import summed_gradients
from oarlock.core.op import Op
from oarlock.core.precision import Float8Setting, Policy, can_keep_in_float32, in_float32
from oarlock.core.tensor import Tensor
from oarlock.diagnosis.draws import SameDraws
from oarlock.diagnosis.sandbox import Sandbox
from oarlock.diagnosis.summaries import norm_of
from oarlock.diagnosis.tracing import TracedRun, Tracer
from oarlock.nn import Layer

LossFunction = Callable[[], Tensor]

# Not a power of two, so that backward rounds differently under it.
_ODD_SCALE = 1.7
# A float32 gradient that moves this much when it is rounded differently is only noise.
_NOISE = 1e-2
# Every op's rounding together moves gradients a few times as far as the weights' rounding alone.
_ROUNDINGS, _WIDEST_TOLERANCE = 3, 0.75
# Errors vary by this factor with the luck of rounding.
_LUCK = 1.5
# Shares of the tolerance. What only just passes on these batches would fail on the next.
COMFORTABLE_MISS, CLOSE_MISS = 0.5, 0.15


class Tolerance(NamedTuple):
    """Relative errors: the loss's, and that of each layer's gradients by norm.

    `widened` has the layers that are allowed more than `gradient`, and how much.
    """

    loss: float
    gradient: float
    widened: Mapping[str, float] = {}

    def of(self, layer: str | None) -> float:
        return self.widened.get(layer or "", self.gradient)

    @property
    def widest(self) -> float:
        return max(self.widened.values(), default=self.gradient)


class _Float32(Policy):
    """The sandbox widens too, but `recompute` must log the ops as they will run."""

    def cast(self, op: Op, args: Sequence[Any]) -> Sequence[Any]:
        return in_float32(op, args) if can_keep_in_float32(op) else args


@dataclass
class Run:
    """One forward and backward pass on one batch, with its results in float32."""

    loss: torch.Tensor
    # By parameter, without the loss scale.
    gradients: dict[str, torch.Tensor]
    trace: TracedRun | None

    def is_finite(self) -> bool:
        return all(math.isfinite(norm_of(each)) for each in (self.loss, *self.gradients.values()))


@dataclass
class Trial:
    """The worst errors over the batches."""

    plan: PrecisionPlan
    scale: float
    tolerance: Tolerance
    loss_error: float = 0.0
    # By layer.
    gradient_errors: dict[str, float] = field(default_factory=dict)
    traces: list[TracedRun] = field(default_factory=list)

    @property
    def gradient_error(self) -> float:
        return max(self.gradient_errors.values(), default=0.0)

    @property
    def miss(self) -> float:
        """The worst error as a share of its tolerance."""
        shares = (error / self.tolerance.of(layer) for layer, error in self.gradient_errors.items())
        return max([self.loss_error / self.tolerance.loss, *shares])

    @property
    def passed(self) -> bool:
        return self.miss <= 1

    def is_nearly_as_good(self, best_miss: float, allowed_miss: float) -> bool:
        return self.passed and self.miss <= max(allowed_miss, _LUCK * best_miss)


class Trials:
    """Making it runs each batch in float32."""

    def __init__(
        self, model: Layer, batches: Sequence[LossFunction], policy: Policy, tolerance: Tolerance
    ) -> None:
        self.model, self.policy, self.tolerance = model, policy, tolerance
        self._batches, self._draws = batches, SameDraws()
        self._float32 = _Float32("O0", policy.half)
        self._noisy: list[set[str]] = [set() for _ in batches]
        self.references = [*self._references()]
        if self._draws.may_have_missed_some and not all(
            torch.equal(first.loss, second.loss)
            for first, second in zip(self.references, self._references(), strict=True)
        ):
            self._draws.cover_every_way()
            self.references = [*self._references()]
        self._loss_sizes = [_size_of_loss(each) for each in self.references]

    def _references(self) -> Iterator[Run]:
        for each in self._batches:
            tracer = Tracer(self.model, self._float32, None, 1.0)
            yield self._run(each, self._float32, set(), 1.0, tracer)

    @property
    def reference_traces(self) -> list[TracedRun]:
        return [each.trace for each in self.references if each.trace is not None]

    @property
    def has_gradients(self) -> bool:
        return any(each.gradients for each in self.references)

    @property
    def noisy_layers(self) -> list[str]:
        """Those whose gradients, on some batch, need only be finite."""
        return sorted(set[str]().union(*self._noisy))

    def run(
        self,
        plan: PrecisionPlan,
        scale: float,
        is_traced: bool = False,
        float8: Float8Setting | None = None,
    ) -> Trial:
        plan._bind(self.model)
        narrowed: set[Tensor] = set()
        if self.policy.level == "O2":
            kept = plan._tensors_of(self.model).values()
            narrowed.update(tensors_to_cast([self.model], [], FROM_TORCH[self.policy.half], kept))
        trial = Trial(plan, scale, self.tolerance)
        for at, (batch, reference) in enumerate(zip(self._batches, self.references, strict=True)):
            policy = PlannedPolicy.over(replace(self.policy, float8=float8), plan)
            tracer = Tracer(self.model, policy, reference.trace, scale) if is_traced else None
            run = self._run(batch, policy, narrowed, scale, tracer)
            trial.traces += [] if run.trace is None else [run.trace]
            trial.loss_error = max(trial.loss_error, self._loss_error(run, at))
            for layer, error in _gradient_errors(run, reference).items():
                is_judged = layer not in self._noisy[at] or error == math.inf
                if is_judged and error > trial.gradient_errors.get(layer, 0.0):
                    trial.gradient_errors[layer] = error
        return trial

    def rule_out_chance(self) -> bool:
        """Runs float32 again. Returns whether some gradients proved too noisy to be judged."""
        for at, (batch, reference) in enumerate(zip(self._batches, self.references, strict=True)):
            run = self._run(batch, self._float32, set(), _ODD_SCALE, None)
            if self._loss_error(run, at) > self.tolerance.loss / 100:
                raise ValueError(
                    f"loss_fn gave {float(reference.loss.sum()):.6g} and then "
                    f"{float(run.loss.sum()):.6g} in float32. It is called many times, so it must "
                    "use the same batch each time: fetch the batch outside it"
                )
            errors = _gradient_errors(run, reference)
            self._noisy[at] = {layer for layer, error in errors.items() if error > _NOISE}
        return any(self._noisy)

    def allow_for_sensitivity(self, shows_a_cause: Callable[[TracedRun], bool]) -> bool:
        """Widens each layer's tolerance to what any rounding does to it. Returns whether it did.

        In a deep network of ReLUs and batch norms, merely rounding the weights turns the float32
        gradients by a large angle. No plan short of float32 throughout would prevent that. But
        if one op magnifies the rounding, a plan can, and so nothing is excused.
        """
        widened: dict[str, float] = {}
        for at, (batch, reference) in enumerate(zip(self._batches, self.references, strict=True)):
            tracer = Tracer(self.model, self._float32, reference.trace, 1.0)
            rounded = functools.partial(self._rounded, batch)
            run = self._run(rounded, self._float32, set(), 1.0, tracer)
            if shows_a_cause(tracer.trace):
                return False
            for layer, moved in _gradient_errors(run, reference).items():
                allowed = min(_ROUNDINGS * moved, _WIDEST_TOLERANCE)
                is_wider = allowed > widened.get(layer, self.tolerance.gradient)
                if is_wider and layer not in self._noisy[at]:
                    widened[layer] = allowed
        self.tolerance = self.tolerance._replace(widened=widened)
        return bool(widened)

    def _rounded(self, batch: LossFunction) -> Tensor:
        """Runs it with the weights' digits rounded as half would, but their range kept."""
        for each in self.model.parameters():
            if not each.stop_gradient and unwrap(each).dtype is torch.float32:
                fraction, power = unwrap(each).detach().frexp()
                unwrap(each).detach().copy_(fraction.to(self.policy.half).float().ldexp(power))
        return batch()

    def _loss_error(self, run: Run, at: int) -> float:
        expected = self.references[at].loss
        if run.loss.shape != expected.shape:
            return math.inf
        return _ratio(norm_of(run.loss - expected), self._loss_sizes[at])

    def _run(
        self,
        batch: LossFunction,
        policy: Policy,
        narrowed: set[Tensor],
        scale: float,
        tracer: Tracer | None,
    ) -> Run:
        mode = tracer or Sandbox(is_float32=policy is self._float32)
        with (
            self._draws.again(),
            mode.around(self.model, policy.half, narrowed),
            torch.enable_grad(),
        ):
            with running_in(mode), casting(policy if tracer is None else tracer.policy):
                loss = _checked_loss(batch())
            trained = {
                path: unwrap(each)
                for path, each in self.model.named_parameters()
                if loss.requires_grad and not each.stop_gradient
            }
            found: Sequence[torch.Tensor | None] = ()
            if trained:
                scaled = (loss.float() * scale).sum()
                with explained_backward(), casting(None):
                    found = summed_gradients([scaled], [*trained.values()], [scaled.new_ones(())])
            loss_values = loss.detach().to(torch.float32, copy=True)
        if tracer is not None:
            tracer.trace.loss = tracer.values.get(loss)
        pairs = zip(trained, found, strict=True)
        gradients = {path: each.float() / scale for path, each in pairs if each is not None}
        return Run(loss_values, gradients, None if tracer is None else tracer.trace)


def _checked_loss(loss: object) -> torch.Tensor:
    if not isinstance(loss, Tensor) or not loss.dtype.is_floating_point:
        got = loss.dtype if isinstance(loss, Tensor) else type(loss).__name__
        raise TypeError(f"loss_fn must return the loss as a floating Tensor, got {got}")
    return unwrap(loss)


def _size_of_loss(reference: Run) -> float:
    """What its error is relative to. A mean of terms of both signs may be near zero by chance."""
    size, loss = norm_of(reference.loss), reference.trace and reference.trace.loss
    step = loss.maker if loss else None
    while step is not None and step.where.op == "neg":
        step = step.inputs[0].maker
    if step is None or step.where.op not in ("mean", "sum") or reference.loss.numel() > 1:
        return size
    terms = step.inputs[0].actual if step.inputs else None
    if terms is None or not terms.sample.size:
        return size
    count = math.prod(terms.shape) if step.where.op == "sum" else 1
    return max(size, float(abs(terms.sample).mean()) * count)


def _gradient_errors(run: Run, reference: Run) -> dict[str, float]:
    """By layer, as a bias that a norm follows has a gradient of pure rounding error."""
    distances, sizes = defaultdict[str, float](float), defaultdict[str, float](float)
    for path, expected in reference.gradients.items():
        layer, size = path.rpartition(".")[0], norm_of(expected)
        actual = run.gradients.get(path)
        distance = size if actual is None else norm_of(actual - expected)
        distances[layer] = math.hypot(distances[layer], distance)
        sizes[layer] = math.hypot(sizes[layer], size)
    return {
        layer: _ratio(distance, sizes[layer])
        for layer, distance in distances.items()
        if sizes[layer] or not math.isfinite(distance)
    }


def _ratio(distance: float, size: float) -> float:
    """A true zero has no size to compare with, so the distance then stands alone."""
    return distance / (size or 1.0) if math.isfinite(distance) else math.inf
