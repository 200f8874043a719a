"""What `diagnose` returns, and its explanation in words."""

from __future__ import annotations

import math
import os
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from oarlock.amp.float8 import Float8
from oarlock.amp.plans.plan import PrecisionPlan
from oarlock.amp.plans.sites import Site, placed
from oarlock.checkpoint.atomic import replacing
from oarlock.core.precision import Policy
from oarlock.diagnosis.chart import chart
from oarlock.diagnosis.findings import Finding
from oarlock.diagnosis.float8 import Underflow
from oarlock.diagnosis.limits import Limits
from oarlock.diagnosis.page import Page
from oarlock.diagnosis.ranges import LayerRange
from oarlock.diagnosis.scales import ScaleRange, power_of_two
from oarlock.diagnosis.trials import Tolerance

_MOST_FINDINGS, _MOST_ENTRIES, _WIDTH = 5, 8, 96


class Errors(NamedTuple):
    """Relative to float32: the loss's, and that of the gradients of the worst layer."""

    loss: float
    gradient: float
    layer: str | None


@dataclass(repr=False, eq=False)
class Report:
    """Print it, or show it in a notebook.

    `findings` come worst first. `loss_scale` is the range of scales that is safe without a plan, or
    None if there is none. `verified` says whether a run with `plan` came within `tolerance` of
    float32, and `half_flops` is the share of that run's arithmetic that was in half. The errors are
    None if the model is not finite in float32. The gradients of `unjudged_layers` are rounding
    noise even in float32, and had only to be finite.

    With `float8`, `underflow` has each linear layer that could run in it, by path.
    """

    plan: PrecisionPlan
    tolerance: Tolerance
    _batches: int
    _limits: Limits
    _policy: Policy
    findings: list[Finding] = field(default_factory=list)
    verified: bool = False
    half_flops: float = 0.0
    loss_scale: ScaleRange | None = None
    loss_scale_with_plan: ScaleRange | None = None
    errors: Errors | None = None
    errors_with_plan: Errors | None = None
    unjudged_layers: list[str] = field(default_factory=list)
    underflow: dict[str, Underflow] = field(default_factory=dict)
    _float8: Float8 | None = None
    _ranges: list[LayerRange] = field(default_factory=list)
    _scale: float = 1.0
    _has_gradients: bool = True

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one self-contained page, with each layer's ranges against the dtype's limits."""
        text = self._page().document()
        with replacing(path) as temporary:
            temporary.write_text(text, encoding="utf-8", errors="backslashreplace")

    def _repr_html_(self) -> str:
        return self._page().fragment()

    def _page(self) -> Page:
        verdict = self._verdict()
        introduction = [f"It {self._introduction()}"] if self.plan else []
        return Page(
            headline=self._headline(),
            symptoms=self._symptoms(),
            findings=self.findings,
            verdict=verdict and f"{verdict} {self._scales()}",
            remarks=[*self._caveats(), *introduction],
            entries=[*self._entries()],
            usage=self._usage(),
            chart=[*chart(self.plan.model, self._ranges, self.findings, self._limits, self._scale)],
        )

    def __str__(self) -> str:
        parts = [_wrapped(f"{self._headline()} {self._symptoms()}")]
        for number, finding in enumerate(self.findings[:_MOST_FINDINGS], 1):
            code = "" if finding.code is None else f"\n     {_shortened(finding.code)}"
            parts.append(
                f"{number}. {finding.title}\n   {finding.location}{code}\n"
                + _wrapped(finding.explanation, indent="   ")
            )
        if (more := len(self.findings) - _MOST_FINDINGS) > 0:
            parts.append(f"There are {more} more in report.findings.")
        if self.plan:
            entries = list(self._entries())
            if len(entries) > _MOST_ENTRIES:
                entries[_MOST_ENTRIES - 1 :] = ["and more, which report.plan.save(path) lists"]
            parts.append("\n  - ".join([f"The plan {self._introduction()}", *entries]))
        parts.append(_wrapped(f"{self._verdict()} {self._scales()}"))
        parts += map(_wrapped, self._caveats())
        if usage := self._usage():
            parts.append(textwrap.indent(usage, "    "))
        text = "\n\n".join(filter(None, parts))
        # A layer's name must not reach a terminal as a control sequence.
        return "".join(x if x.isprintable() or x == "\n" else ascii(x)[1:-1] for x in text)

    __repr__ = __str__

    # The sentences, for both the text and the page

    def _headline(self) -> str:
        model, setting = self.plan.model, f"{self.plan.dtype} at {self.plan.level}"
        setting += f" with float8={self.plan.float8!r}" if self.plan.float8 else ""
        if self.errors is None:
            return f"{model} gives inf or NaN even in float32."
        if self.loss_scale is None:
            return f"{model} fails in {setting}."
        if self.findings:
            return f"{model} needs a large loss scale in {setting}."
        if self._is_excused():
            return f"{model} passes in {setting}, but only with a widened tolerance."
        return f"{model} is sound in {setting}."

    def _is_excused(self) -> bool:
        """Whether the verdict rests on a widened tolerance."""
        errors = self.errors_with_plan
        return self.verified and errors is not None and errors.gradient > self.tolerance.gradient

    def _symptoms(self) -> str:
        if self.errors is None:
            return "So half precision was not tried."
        batches = f"{self._batches} batches" if self._batches > 1 else "this batch"
        return f"On {batches}, {self._described(self.errors)}."

    def _described(self, errors: Errors) -> str:
        if errors.loss == math.inf:
            return "the loss is inf or NaN"
        loss, layer = f"the loss is {_percent(errors.loss)} from float32's", errors.layer
        if not self._has_gradients:
            return f"{loss}, and no parameter has a gradient to compare"
        if errors.gradient <= self.tolerance.of(layer):
            return f"{loss}, and each layer's gradients are within {_percent(errors.gradient)}"
        state = "inf or NaN" if errors.gradient == math.inf else f"{_percent(errors.gradient)} off"
        return f"{loss}, and the gradients of {_listed([layer or ''])} are {state}"

    def _introduction(self) -> str:
        if self.plan.half_layers:
            return "keeps these wider, in float32 unless it says otherwise:"
        return "keeps these in float32, which later ops follow up to the next product:"

    def _entries(self) -> Iterator[str]:
        """The plan, with one line for a site that several layers share."""
        alike: dict[Site, list[Site]] = defaultdict(list)
        for site in self.plan.sites:
            alike[replace(site, layer=None if site.layer is None else "")].append(site)
        for first, *others in alike.values():
            yield f"{first}{f', and in {len(others)} more' if others else ''}"
        if self.plan.parameters:
            name, more = self.plan.parameters[0], len(self.plan.parameters) - 1
            yield f"the stored values of {name}{f' and {more} more' if more else ''}"
        for path in self.plan.half_layers:
            yield f"the products {placed(path)}, in {self.plan.dtype}"

    def _verdict(self) -> str:
        if self.errors_with_plan is None:
            return ""
        outcome = self._described(self.errors_with_plan)
        if not self.verified and self._float8:
            return (
                f"No plan was found: even with all the model's layers in half, {outcome}. Look for "
                "a linear layer outside the model, or one that float8_include names."
            )
        if not self.verified:
            return (
                f"No plan was found: even with all that a plan can keep in float32, {outcome}. "
                "Look for a half tensor that is written in place or made from Python data, or for "
                "a layer with an auto_cast of its own."
            )
        share = f"{math.floor(self.half_flops * 1000) / 10:g}% of FLOPs"
        half = "half or float8" if self._float8 else "half"
        if not self.plan:
            if self._is_excused():
                return f"No plan was looked for. {share} are in {half}."
            return f"That is within tolerance, so no plan is needed. {share} are in {half}."
        return f"The plan was verified by running it: {outcome}. {share} stay in {half}."

    def _caveats(self) -> Iterator[str]:
        """What the verdict lets pass."""
        usual, widest = self.tolerance.gradient, self.tolerance.widest
        if self._is_excused():
            yield (
                f"The tolerance for gradients was widened from {usual:.0%} to as much as "
                f"{widest:.0%} for {_listed(self.tolerance.widened)}. Rounding the weights alone "
                "moves those far, even in float32, and no one op is to blame. A smaller fault "
                "there would not be seen. To look for a plan that needs no such allowance, pass "
                f"tolerance={usual:g}."
            )
        if self._float8:
            yield self._underflows()
        if self.unjudged_layers:
            yield (
                f"The gradients of {_listed(self.unjudged_layers)} are rounding noise even in "
                "float32, so they were only checked to be finite."
            )

    def _underflows(self) -> str:
        if not self.underflow:
            return "No layer runs in float8: the model has no linear layer but its heads."
        worst = []
        for at, name in enumerate(Underflow._fields):
            share, path = max((each[at], path) for path, each in self.underflow.items())
            worst.append(f"{_percent(share)} of the {name} {placed(path)}" if share else "")
        count, kept = len(self.underflow), len(self.plan.half_layers)
        lost = "Nothing underflows to zero."
        if any(worst):
            lost = f"The most that underflows to zero is {', '.join(filter(None, worst))}."
        return f"{count - kept} of {count} eligible linear layers run in float8. {lost}"

    def _scales(self) -> str:
        scales = self.loss_scale_with_plan
        if scales is None or not self._has_gradients:
            return ""
        if self.plan.dtype == "bfloat16" and scales.low == 1:
            return "It needs no loss scaling."
        if self.plan:
            return f"With it, loss scales from {scales} are safe. Without it, none is."
        return f"Loss scales from {scales} are safe."

    def _usage(self) -> str:
        if not (self.verified and self.findings):
            return ""
        settings = f"level={self.plan.level!r}, dtype={self.plan.dtype!r}, plan=report.plan"
        lines = []
        if self._has_gradients and self.plan.dtype == "float16":
            scale = power_of_two(self._scale)
            lines.append(f"scaler = paddle.amp.GradScaler(init_loss_scaling={scale})")
        if self.plan and self.plan.level == "O2":
            lines.append(f"paddle.amp.decorate(model, optimizer, {settings})")
        if self.plan:
            settings = ", ".join([settings, *_custom_settings(self._policy)])
            settings += "".join(f", {each}" for each in _float8_settings(self._float8))
            lines += [f"with paddle.amp.auto_cast({settings}):", "    loss = ..."]
        return "\n".join(lines)


def _custom_settings(policy: Policy) -> Iterator[str]:
    """The other keywords of `auto_cast` that the plan was verified under."""
    if policy.white:
        yield f"custom_white_list={sorted(policy.white)}"
    if policy.black:
        yield f"custom_black_list={sorted(policy.black)}"
    if not policy.promote:
        yield "use_promote=False"


def _float8_settings(setting: Float8 | None) -> Iterator[str]:
    if setting is not None:
        yield f"float8={setting.recipe!r}"
        yield from (f"float8_{x}=..." for x in ("include", "exclude") if getattr(setting, x))


def _listed(layers: Collection[str]) -> str:
    first, *others = layers
    name = f"layer {first}" if first else "the model's own parameters"
    return f"{name} and {len(others)} more" if others else name


def _percent(share: float) -> str:
    return f"{share:,.0%}" if share >= 0.1 or not share else f"{100 * max(share, 1e-5):.2g}%"


def _shortened(text: str) -> str:
    return text if len(text) <= _WIDTH - 5 else f"{text[: _WIDTH - 8]}..."


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text.strip(), _WIDTH, initial_indent=indent, subsequent_indent=indent)
