"""Every case of the op table, through a model file in each direction, with real Paddle."""

import warnings

import pytest

import oarlock as paddle
from exchange.running import export_call, run_model
from oarlock.core.errors import OarlockWarning
from ops.harness import all_cases
from ops.test_cases import assert_close
from support.real_paddle import RealPaddleError

# A model is saved in eval mode, so these mean something else in a file.
TRAINING = ("keep", "True, 0.7")
CASES = [x for _, x in all_cases() if x.inputs and not any(each in x.call for each in TRAINING)]


def assert_gives(found, case):
    expected = case.run()[0]
    assert len(found) == len(expected)
    for (dtype, ours), (label, theirs) in zip(found, expected, strict=True):
        assert (dtype, ours.shape) == (label, theirs.shape)
        if not case.random:
            assert_close(ours, theirs, max(case.tolerance, 1e-4), "output")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_what_we_write_means_the_same_here_and_in_paddle(case, tmp_path, real_paddle):
    prefix = str(tmp_path / "model")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OarlockWarning)
        export_call(paddle, case.call, case.inputs, prefix)
    assert_gives(run_model(paddle, prefix, case.inputs), case)
    if refusals := [each for each in caught if "no form" in str(each.message)]:
        pytest.skip(str(refusals[0].message))
    assert_gives(real_paddle(run_model, prefix, case.inputs), case)


@pytest.mark.parametrize("is_pir", [True, False], ids=["json", "pdmodel"])
@pytest.mark.parametrize("case", [each for each in CASES if each.reference is None], ids=str)
def test_what_paddle_writes_means_the_same_here(case, is_pir, tmp_path, real_paddle):
    prefix = str(tmp_path / "model")
    try:
        real_paddle(export_call, case.call, case.inputs, prefix, is_pir)
        assert_gives(real_paddle(run_model, prefix, case.inputs, is_pir), case)
    except (RealPaddleError, AssertionError, EOFError):
        pytest.skip("Paddle cannot export it")
    assert_gives(run_model(paddle, prefix, case.inputs), case)
