"""Every case of the table again, as a static graph, against its eager run."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock import backends
from oarlock.compiler.recorder import Recorder
from oarlock.core.dispatch import running_in
from oarlock.core.mode import Mode
from oarlock.core.op import OPS
from ops.harness import derived_backward_ops, twin_of
from ops.recording import CASES, compare, converted
from support.fusing import flags
from support.reference_backend import ReferenceBackend

REFERENCE = ReferenceBackend()


def each_case(cases):
    return pytest.mark.parametrize("case", cases, ids=str)


def ops_reached(case):
    class Spy(Mode):
        def apply(self, op, args):
            reached.add(op.name)
            return Mode.apply(op, args)

    reached = set()
    with running_in(Spy()):
        scope = {"paddle": paddle, "np": np, "ops": paddle.ops, "F": paddle.nn.functional}
        inputs = converted(case, None)
        for name in case.differentiated:
            inputs[name].stop_gradient = False
        eval(case.call, scope | inputs)
    return reached


@each_case(CASES)
def test_values_and_gradients_equal_the_eager_ones(case):
    compare(case, through_json=True)


# A squeeze's rank may depend on that size; `tests/static` has its own test.
@each_case([each for each in CASES if "x.squeeze()" not in each.call])
def test_with_a_first_size_that_is_not_known(case):
    compare(case, unknown_batch=True)


@each_case([each for each in CASES if each.half and each.differentiated])
def test_in_half(case):
    compare(case, "float16", tolerance=2e-3)


# PyTorch's CPU attention has no second derivative, in either mode. Nor have the weights of its
# `embedding_bag`, with which `deform_conv2d` samples without keeping four copies of each patch.
@each_case(
    [
        each
        for each in CASES
        if each.differentiated and "attention" not in each.call and "deform_conv" not in each.call
    ]
)
def test_to_second_order(case):
    compare(case, order=2, tolerance=1e-5)


@each_case(
    [
        each
        for each in CASES
        if not each.random and any(twin_of(OPS[name]) for name in ops_reached(each))
    ]
)
def test_in_place_twins(case, monkeypatch):
    def through_twins(apply):
        def apply_twin(mode, op, args):
            result, x = apply(mode, op, args), args[0]
            # Gradient rules name exact versions, so they cannot work in place.
            if getattr(mode, "deriving_from", None) or not (twin_of(op) and paddle.is_tensor(x)):
                return result
            if (x.shape, x.dtype) == (result.shape, result.dtype):
                return apply(mode, twin_of(op), (x.clone(), *args[1:]))
            return result

        return apply_twin

    run_kernel = Mode.apply
    monkeypatch.setattr(Mode, "apply", through_twins(lambda mode, *call: run_kernel(*call)))
    monkeypatch.setattr(Recorder, "apply", through_twins(Recorder.apply))
    compare(case)


@each_case(CASES)
def test_fused_values_and_gradients_equal_the_eager_ones(case, monkeypatch):
    """The reference back end compiles nothing, so every formula can be tried in no time."""
    monkeypatch.setattr(backends, "backend_for", lambda device: REFERENCE)
    with flags(fusion_min_elements=0):
        compare(case, tolerance=2e-5)


def test_the_cases_reach_every_op_and_so_every_rule():
    reached = set().union(*map(ops_reached, CASES))
    twins = {twin.name for name in reached if (twin := twin_of(OPS[name]))}
    assert reached | twins | derived_backward_ops() == OPS.keys()
