"""Which products run in float8 under `auto_cast`. It is decided at the door, for every mode."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from oarlock import ops
from oarlock.amp.heads import Survey
from oarlock.core.access import unwrap
from oarlock.core.dispatch import active_mode, casting
from oarlock.core.dtypes import FROM_TORCH
from oarlock.core.mode import Mode
from oarlock.core.op import Effect, Op, Trait
from oarlock.core.parameter import Parameter
from oarlock.core.precision import CASTABLE, Policy, cast_to, widened_if_mixed
from oarlock.core.running_layer import running_layer
from oarlock.core.tensor import Tensor
from oarlock.kernels.float8 import RECIPES
from oarlock.nn import Layer
from oarlock.nn.members import edition

Listed = frozenset[Layer | type[Layer]]


class _Block:
    """What one `auto_cast` block has found out."""

    def __init__(self) -> None:
        self._survey: Survey | None = None
        # The parameter behind each view or cast of one.
        self.parameters = WeakIdKeyDictionary()

    def survey(self) -> Survey:
        if self._survey is None or not self._survey.is_current():
            self.drop_survey()  # It may be all that keeps some layers alive.
            self._survey = Survey()
        return self._survey

    def drop_survey(self) -> None:
        self._survey = None


class _Site:
    """All that the choice for a product depends on, besides how the layers are put together."""

    def __init__(self, policy: Policy, parameter: Tensor | None, width: int) -> None:
        self.policy, self.width = policy, width
        self.parameter, self._running = _weakly(parameter), _weakly(running_layer())

    def around(self, survey: Survey) -> list[Layer]:
        """The layer that holds the weight, or else the running one, and then all that hold that."""
        holders, running = survey.holders(self.parameter()), self._running()
        layer = running if running in holders or not holders else holders[0]
        return [] if layer is None else survey.outwards(layer)


def _weakly(thing: Any) -> Callable[[], Any]:
    return (lambda: None) if thing is None else weakref.ref(thing)


@dataclass(frozen=True)
class Float8:
    """A policy's float8 setting. There is one for each entry to a block, and they compare equal."""

    recipe: str
    include: Listed = frozenset()
    exclude: Listed = frozenset()
    _block: _Block = field(default_factory=_Block, compare=False, repr=False, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Float8, (self.recipe, self.include, self.exclude)

    def run(self, policy: Policy, mode: Mode, op: Op, args: Sequence[Any]) -> Any:
        """What dispatch would do, but with each linear layer that is chosen in float8."""
        is_whole_layer = Trait.CAST_AS_ONE in op.traits
        if (op.as_linear or is_whole_layer) and policy.runs_in_half(op, args):
            if op.as_linear is None:
                assert op.parts is not None
                args = policy.cast(op, args)
                with casting(_InsideFusedLayer("O0", policy.half, float8=self, outer=policy)):
                    return op.parts(*args)
            linear = functools.partial(self._linear, policy, op)
            if (result := op.as_linear(linear, *args)) is not None:
                return result
        result = mode.apply(op, policy.cast(op, args))
        if op.effect is Effect.VIEW or op.name == "cast":
            self.follow(args[0], result)
        return result

    def finish(self) -> None:
        """A recording may keep the policy, and must not keep every layer with it."""
        self._block.drop_survey()

    def product(
        self,
        op: Op,
        layer: Layer | None,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        is_transposed: bool,
        half: torch.dtype,
    ) -> Tensor:
        """One that was chosen. Only the bias is cast: the others are rounded once, from their own
        dtypes, and backward keeps no copy of the weight."""
        bias = cast_to(bias, half)
        return ops.float8_linear(x, weight, bias, is_transposed, self.recipe, FROM_TORCH[half])

    def follow(self, source: Any, result: Any) -> None:
        if (parameter := self.parameter_behind(source)) is not None:
            for each in result if isinstance(result, list | tuple) else [result]:
                self._block.parameters[each] = parameter

    def parameter_behind(self, x: Any) -> Tensor | None:
        if isinstance(x, Parameter):
            return x
        return self._block.parameters.get(x) if isinstance(x, Tensor) else None

    def _linear(
        self, policy: Policy, op: Op, x: Any, weight: Any, bias: Any, is_transposed: bool
    ) -> Tensor | None:
        """None if the product stays in half."""
        if not _could_be_float8(x, weight, bias, is_transposed):
            return None
        parameter = self.parameter_behind(weight)
        # A product of two activations, such as attention's, is no layer's.
        if parameter is None and op.name == "matmul":
            return None
        survey = self._block.survey()
        site = _Site(policy, parameter, weight.shape[not is_transposed])
        is_chosen = self.chooses(survey, site)
        if (conditions := active_mode().conditions) is not None:
            _Choices.among(conditions).add(self, site, is_chosen)
        if not is_chosen:
            return None
        layer = next(iter(site.around(survey)), None)
        return self.product(op, layer, x, weight, bias, is_transposed, policy.half)

    def chooses(self, survey: Survey, site: _Site) -> bool:
        around = site.around(survey)
        for each in around:
            if (verdict := self._verdict(site.policy, each)) is not None:
                return verdict
        if not around or isinstance(site.policy, _InsideFusedLayer):
            return True
        return not survey.is_head(around[0], site.parameter(), site.width)

    def _verdict(self, policy: Policy, layer: Layer) -> bool | None:
        for key in (layer, *type(layer).__mro__):
            if key in self.exclude or key in self.include:
                return key in self.include
        return policy.plans_float8_for(layer)


class _Choices:
    """A recording's condition: that its products would still be chosen as they were.

    A new holder changes them, and so does the end of one, though the code read neither. They are
    made again only after such a change, and keep no layer alive.
    """

    _REASON = "which layers run in float8"

    def __init__(self) -> None:
        self._made: list[tuple[Float8, _Site, bool]] = []
        self._holders = weakref.WeakSet[Layer]()
        self._checked_at: tuple[int, int] | None = None
        self._still_hold = True

    @staticmethod
    def among(conditions: list[Any]) -> _Choices:
        if _Choices._REASON not in dict(conditions):
            conditions.append((_Choices._REASON, _Choices()))
        return dict(conditions)[_Choices._REASON]

    def add(self, setting: Float8, site: _Site, is_chosen: bool) -> None:
        self._made.append((setting, site, is_chosen))

    def __call__(self) -> bool:
        if self._checked_at != (edition(), len(self._holders)):
            survey = Survey()
            self._holders.clear()
            self._holders.update(each for _, site, _ in self._made for each in site.around(survey))
            self._still_hold = all(x.chooses(survey, site) is was for x, site, was in self._made)
            self._checked_at = edition(), len(self._holders)
        return self._still_hold


@dataclass(frozen=True, kw_only=True)
class _InsideFusedLayer(Policy):
    """A fused layer is cast as one, so its parts are cast no further."""

    outer: Policy

    def cast(self, op: Op, args: Sequence[Any]) -> Sequence[Any]:
        return widened_if_mixed(op, args) if op.one_dtype else args

    def runs_in_half(self, op: Op, args: Sequence[Any]) -> bool:
        return True

    def plans_float8_for(self, layer: Any) -> bool | None:
        return self.outer.plans_float8_for(layer)


def _could_be_float8(x: Any, weight: Any, bias: Any, is_transposed: bool) -> bool:
    operands = (x, weight) if bias is None else (x, weight, bias)
    return (
        all(isinstance(each, Tensor) and unwrap(each).dtype in CASTABLE for each in operands)
        and x.ndim > 0
        and weight.ndim == 2
        and not x.is_selected_rows()
        and (bias is None or list(bias.shape) == [weight.shape[not is_transposed]])
    )


def checked_float8(recipe: Any, include: Any, exclude: Any) -> Float8 | None:
    include, exclude = _listed(include, "float8_include"), _listed(exclude, "float8_exclude")
    if recipe is None:
        return None
    if not isinstance(recipe, str) or recipe not in RECIPES:
        raise ValueError(f"float8 must be None or one of {tuple(RECIPES)}, got {recipe!r}")
    for each in include & exclude:
        name = each.full_name() if isinstance(each, Layer) else each.__name__
        raise ValueError(f"{name} cannot be in both float8_include and float8_exclude")
    return Float8(recipe, include, exclude)


def _listed(given: Any, name: str) -> Listed:
    is_many = isinstance(given, list | tuple | set | frozenset)
    entries = given if is_many else [] if given is None else [given]
    for each in entries:
        if not (isinstance(each, Layer) or (isinstance(each, type) and issubclass(each, Layer))):
            raise TypeError(f"{name} takes layers and their classes, got {each!r}")
    return frozenset(entries)


def entered(policy: Policy) -> Policy:
    """The policy for one entry to its block."""
    setting: Any = policy.float8
    return policy if setting is None else replace(policy, float8=replace(setting))
