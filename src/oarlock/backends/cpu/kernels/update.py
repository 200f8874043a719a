"""Native `update`: a kernel is generated for each pairing of a rule with storage formats.

A trust ratio, or one scale for a whole moment, depends on the step's own results. A survey finds
those first, by doing the same arithmetic and storing none of it.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from oarlock.backends.cpu.kernels.update_job import Job, Variant, Walk, row_layout, unless_skipped
from oarlock.backends.cpu.kernels.update_memory import Arrays, walk
from oarlock.backends.cpu.native import workspace
from oarlock.backends.cpu.native.emitter import Emitter, Span, Variable
from oarlock.backends.cpu.native.jit import Kernel, compiled
from oarlock.backends.cpu.native.launcher import IMMEDIATE, Runner, words
from oarlock.backends.cpu.native.tables import Table
from oarlock.backends.cpu.native.values import Floats
from oarlock.core import heap
from oarlock.kernels.moment_formats import Blocks, ScaledHalf
from oarlock.kernels.noise import NO_NOISE, Noise, next_seed
from oarlock.kernels.rules import UNCONDITIONED, conditioned, trust_ratio
from oarlock.kernels.step import Step, Target

_F32, _F64, _DENSE = torch.float32, torch.float64, Walk.DENSE


def update(step: Step, targets: Sequence[Target], runner: Runner = IMMEDIATE) -> None:
    """Sorts the targets into a table for each variant, and runs each variant's kernels."""
    address, rewrites_grad = runner.address, step.kept_factors is not None
    targets = [_with_rows_listed(each) for each in targets] if step.lazy else targets
    tables: dict[tuple[Any, ...], Table] = {}
    written: list[torch.Tensor] = []
    sparse_walk = Walk.ROWS if step.lazy else Walk.SPREAD
    for target in targets:
        at, weight, grad, master, slots, counters, settings, formats, scales, seed, rows = target
        state = (*counters, *slots, *scales)
        way = _DENSE if rows is None else sparse_walk
        if way is Walk.ROWS:
            for each in (weight, *slots) if master is None else (weight, master, *slots):
                heap.use_huge_pages(each)
        is_conditioned = tuple(settings[: len(UNCONDITIONED)]) != UNCONDITIONED
        key = (weight.dtype, grad.dtype, *formats, is_conditioned, way)
        if key not in tables:
            tables[key] = Table(row_layout(len(state)))
        row = (
            address(weight),
            address(grad),
            0 if master is None else address(master),
            0 if seed is None else address(seed),
            *((0, 0, 0) if rows is None else (address(rows), len(rows), weight.shape[1])),
            at,
            *settings,
            *map(address, state),
        )
        tables[key].add((weight if rows is None or not step.lazy else grad).numel(), row)
        written += (weight, grad, *state) if rewrites_grad else (weight, *state)
        if master is not None:
            written.append(master)
        if seed is not None:
            written.append(seed)

    factors = (step.rate, step.kept_factors, step.passing_factors)
    given = [*[_on_host(each, _F32) for each in factors], _on_host(step.skip, torch.bool)]
    shared = words(workspace.SOURCE, *[0 if each is None else address(each) for each in given])
    shared += words(*map(float, step.hyper), layout="d")
    # All code is built before any runs, so a failure to build leaves no parameter updated.
    plans = [_plan(step.rule, len(step.hyper), rewrites_grad, *key) for key in tables]
    for (finding_count, stages), table in zip(plans, tables.values(), strict=True):
        findings = [runner.empty([table.tasks + 1, finding_count], _F64)] if finding_count else []
        arguments = words(address(findings[0]) if findings else 0) + shared + bytes(table)
        for kernel, is_by_chunk in stages:
            tasks, elements = (table.tasks, table.elements) if is_by_chunk else (len(table), 0)
            writes, written = written + findings, []
            runner.launch(kernel, arguments, tasks=tasks, elements=elements, writes=writes)


def _on_host(x: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor | None:
    if x is None or (x.dtype is dtype and (x.is_cpu or x.is_meta) and x.is_contiguous()):
        return x
    return x.to("cpu", dtype).contiguous()


def _with_rows_listed(target: Target) -> Target:
    """A lazy step's blocks stay within rows, so it takes even a dense gradient row by row."""
    if target.rows is None and target.scales and target.weight.ndim == 2:
        return target._replace(rows=torch.arange(len(target.weight), device="cpu"))
    return target


@functools.cache
def _plan(*fields: Any) -> tuple[int, list[tuple[Kernel, bool]]]:
    """A variant's findings and kernels. A kernel's task is a chunk, or else a whole tensor."""
    variant = Variant(*fields)
    survey = [(_survey_chunk, True), (_gather_findings, False)] if variant.finding_count else []
    advance = [(_advance_tensor, False)] if variant.rule.counters or variant.needs_noise else []
    stages = [*survey, (_update_chunk, True), *advance]
    kernels = [(compiled(unless_skipped, body, variant), each) for body, each in stages]
    return variant.finding_count, kernels


def _gradients(arrays: Arrays, span: Span) -> tuple[Floats, Floats]:
    """The gradient to keep, and the one that the rule sees."""
    job = arrays.job
    kept = arrays.load_grad(span) * job.kept_factor
    grad = kept * job.passing_factor
    if job.variant.is_conditioned:
        grad = conditioned(grad, arrays.load_weight(span), job.settings)
    return kept, grad


def _masked(x: Floats, span: Span) -> Floats:
    return x if span.mask is None else x.where(span.mask, 0)


def _update_chunk(k: Emitter, variant: Variant) -> None:
    if isinstance(variant.moments, Blocks):
        k.lanes = variant.moments.size
    job, rule = Job.read(k, variant), variant.rule
    counters = [k.element(each, _F32) for each in job.counters]
    seed = k.element(job.entry.seed, torch.int32) if variant.needs_noise else None
    rate, findings = job.rate, _findings(k, job)
    if rule.has_trust_ratio:
        rate = rate * trust_ratio(findings, job.settings)

    for arrays, span in walk(k, job, variant.rewrites_grad):
        weight, slots = arrays.load_weight(span), arrays.load_slots(span)
        kept_grad, grad = _gradients(arrays, span)
        weight, slots = rule.step(weight, grad, rate, slots, counters, job.hyper, job.settings)

        noise = NO_NOISE if seed is None else Noise.of(seed, k.indices(arrays.origin + span.start))
        slots = [_masked(each, span) for each in slots]
        arrays.store_slots(span, variant.moments.encode(rule, slots, noise, findings))
        arrays.store_weight(span, *variant.masters.encode(weight, variant.weight, noise))
        if variant.rewrites_grad:
            k.store(arrays.grad, variant.grad, span, kept_grad)


def _advance_tensor(k: Emitter, variant: Variant) -> None:
    job = Job.read(k, variant, is_task_a_tensor=True)
    advanced = variant.rule.advance([k.element(each, _F32) for each in job.counters], job.hyper)
    for address, counter in zip(job.counters, advanced, strict=True):
        k.set_element(address, _F32, 0, counter)
    if variant.needs_noise:
        seed = k.element(job.entry.seed, torch.int32)
        k.set_element(job.entry.seed, torch.int32, 0, next_seed(seed))
    if isinstance(variant.moments, ScaledHalf):
        for address, peak in zip(job.scales, _findings(k, job), strict=True):
            k.set_element(address, _F32, 0, variant.moments.scale_for(peak))


# The survey. Its findings are the norms of the weight and the direction, or each slot's peak.


def _survey_chunk(k: Emitter, variant: Variant) -> None:
    job, combine = Job.read(k, variant), _combiner(variant)
    counters = [k.element(each, _F32) for each in job.counters]
    zero = k.floats(0).double() if variant.rule.has_trust_ratio else k.floats(0)
    totals = [Variable(zero) for _ in range(variant.finding_count)]
    for arrays, span in walk(k, job, rewrites_grad=False):
        for total, term in zip(totals, _survey_terms(arrays, span, counters), strict=True):
            total.set(combine(total.get(), _masked(term, span)))
    for index, total in enumerate(totals):
        finding = total.get().across(combine)
        finding = finding if variant.rule.has_trust_ratio else finding.double()
        k.set_element(job.findings_of(k.task), _F64, index, finding)


def _survey_terms(arrays: Arrays, span: Span, counters: Sequence[Floats]) -> list[Floats]:
    job, rule, slots = arrays.job, arrays.job.variant.rule, arrays.load_slots(span)
    _, grad = _gradients(arrays, span)
    if rule.has_trust_ratio:
        weight = arrays.load_weight(span)
        direction = rule.direction(weight, grad, slots, counters, job.hyper, job.settings)
        return [each.double() * each.double() for each in (weight, direction)]
    sizes = [each.abs() for each in rule.change(grad, 1.0, slots, counters, job.hyper)[1]]
    return [each.where(each < math.inf, 0) for each in sizes]


def _gather_findings(k: Emitter, variant: Variant) -> None:
    """Combines a tensor's chunks, in order, and leaves the result in the first one's place."""
    job, combine = Job.read(k, variant, is_task_a_tensor=True), _combiner(variant)
    first = job.findings_of(job.row.first_task)
    with k.each(job.row.first_task + 1, job.row.end_task) as task:
        for index in range(variant.finding_count):
            both = (k.element(each, _F64, index) for each in (first, job.findings_of(task)))
            k.set_element(first, _F64, index, combine(*both))


def _combiner(variant: Variant) -> Callable[[Floats, Floats], Floats]:
    return operator.add if variant.rule.has_trust_ratio else Floats.maximum


def _findings(k: Emitter, job: Job) -> list[Floats]:
    first = job.findings_of(job.row.first_task)
    found = [k.element(first, _F64, index) for index in range(job.variant.finding_count)]
    return [(each.sqrt() if job.variant.rule.has_trust_ratio else each).single() for each in found]
