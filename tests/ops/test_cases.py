"""Runs the table of cases. `harness.py` says how to add one."""

import numpy as np
import pytest
import torch

import oarlock
from oarlock.core.dispatch import running_in
from oarlock.core.eager import run_kernel
from oarlock.core.mode import Mode
from oarlock.core.op import OPS, Effect
from ops.harness import all_cases, derived_backward_ops, twin_of

CASES = list(all_cases())
HALF_TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2}


def each_case(wanted=lambda case: True):
    chosen = [pytest.param(case, id=f"{family}: {case}") for family, case in CASES if wanted(case)]
    return pytest.mark.parametrize("case", chosen)


def assert_close(ours, theirs, tolerance, what):
    # No gradient and a gradient of zero say the same.
    if ours is None or theirs is None:
        assert not np.any(theirs if ours is None else ours), what
        return
    assert ours.shape == theirs.shape, what
    if theirs.dtype.kind in "fc":
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale, err_msg=what)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=what)


def assert_same_results(case, ours, theirs, tolerance):
    for (_, mine), (_, other) in zip(ours[0], theirs[0], strict=True):
        assert mine.shape == other.shape
        if not case.random:
            assert_close(mine, other, tolerance, "output")
    if not case.random:
        for name, mine, other in zip(case.differentiated, ours[1], theirs[1], strict=True):
            assert_close(mine, other, tolerance, f"gradient of {name}")


@each_case()
def test_matches_its_reference(case, request):
    ours, theirs = case.run(), case.expected(lambda: request.getfixturevalue("real_paddle"))
    assert [dtype for dtype, _ in ours[0]] == [dtype for dtype, _ in theirs[0]]
    assert_same_results(case, ours, theirs, case.tolerance)


@pytest.mark.parametrize("dtype", HALF_TOLERANCE)
@each_case(lambda case: case.half and any(a.dtype == np.float32 for a in case.inputs.values()))
def test_half_gives_about_the_float32_result(case, dtype):
    rounded = {
        name: torch.tensor(array).to(getattr(torch, dtype)).float().numpy()
        if array.dtype == np.float32
        else array
        for name, array in case.inputs.items()
    }
    narrow, wide = case.run(dtype, rounded), case.run(None, rounded)
    expected = [dtype if label == "float32" else label for label, _ in wide[0]]
    assert [label for label, _ in narrow[0]] == expected
    assert_same_results(case, narrow, wide, HALF_TOLERANCE[dtype])


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in leaves(each)]
    return [value]


def tensors(value):
    return [each._data for each in leaves(value) if isinstance(each, oarlock.Tensor)]


def assert_identical(ours, theirs, what):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True, msg=what)


def shares_memory(a, b):
    return not (a.is_sparse or b.is_sparse) and a.untyped_storage() is b.untyped_storage()


class Auditor(Mode):
    """A mode that runs each op eagerly, and checks what its declaration promises."""

    def __init__(self):
        self.reached = set()

    def audit(self, case):
        with running_in(self):
            case.run()

    def apply(self, op, args):
        self.reached.add(op.name)
        plain = oarlock.Tensor | oarlock.dtype | int | float | complex | str | slice | None
        assert all(isinstance(each, plain) for each in leaves(args)), f"{op}: an odd attribute"
        read = tensors(
            [a for name, a in zip(op.parameters, args, strict=True) if name not in op.writes]
        )
        written = [each for each in tensors(args) if not any(each is other for other in read)]
        read = [each for each in read if not any(shares_memory(each, w) for w in written)]
        before, state = [each.detach().clone() for each in read], torch.get_rng_state()

        result = run_kernel(op, args)

        assert_identical(read, before, f"{op} changed an input")
        if op.effect is not Effect.MUTATES:
            self.check_repeats(op, args, result, state)
            self.check_aliasing(op, args, result)
        if twin_of(op):
            self.check_twin(twin_of(op), args, result, state)
        return result

    def check_repeats(self, op, args, result, state):
        if op.effect is Effect.RANDOM:
            torch.set_rng_state(state)
        else:
            assert torch.equal(torch.get_rng_state(), state), f"{op} drew random numbers"
        assert_identical(tensors(run_kernel(op, args)), tensors(result), f"{op} does not repeat")

    def check_aliasing(self, op, args, result):
        if result is args[0]:
            return
        inputs = tensors(args)
        if op.effect is Effect.VIEW:
            inputs = [each for each in inputs if not shares_memory(each, inputs[0])]
        for output in tensors(result):
            assert not any(shares_memory(output, each) for each in inputs), f"{op} gave a view"

    def check_twin(self, twin, args, result, state):
        if not isinstance(args[0], oarlock.Tensor):
            return
        x, expected = args[0]._data, result._data
        if x.shape == expected.shape and torch.can_cast(expected.dtype, x.dtype):
            torch.set_rng_state(state)
            target = oarlock.Tensor(args[0])
            with torch.no_grad():
                assert self.apply(twin, (target, *args[1:])) is target
            torch.testing.assert_close(target._data, expected.to(x.dtype), equal_nan=True)


@each_case()
def test_effects_are_as_declared(case):
    Auditor().audit(case)


@each_case(lambda case: case.random)
def test_random_ops_follow_the_seed(case):
    def drawn(seed):
        torch.manual_seed(seed)
        return [array.tolist() for _, array in case.run()[0]]

    assert drawn(1) == drawn(1) != drawn(2)


def test_every_op_has_a_case():
    auditor = Auditor()
    for _, case in CASES:
        auditor.audit(case)
    assert sorted(OPS.keys() - auditor.reached - derived_backward_ops()) == []
