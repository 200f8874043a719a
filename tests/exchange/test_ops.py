"""Every case of the op table, through a model file in each direction, with real Paddle."""

import re
import warnings

import pytest

import oarlock as paddle
from exchange.running import export_call, run_model
from oarlock.core.errors import OarlockWarning
from ops.harness import all_cases
from ops.test_cases import assert_close
from support.real_paddle import RealPaddleError

# A model is saved in eval mode and takes no gradients, so these mean something else in a file.
TRAINING = ("ops.keep", "_keeping", "True, 0.7", "paddle.grad")
CASES = [x for _, x in all_cases() if x.inputs and not any(each in x.call for each in TRAINING)]
# Our ops that only our own dialect holds, and Paddle's that we refuse.
UNWRITTEN = []
UNREAD = []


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
    refusal = re.search(r"no form for (\w+) at .*", " ".join(str(x.message) for x in caught))
    if refusal is None:
        assert_gives(real_paddle(run_model, prefix, case.inputs), case)
    else:
        assert refusal[1] in UNWRITTEN or refusal[1].endswith("_backward"), refusal[0]


@pytest.mark.parametrize("is_pir", [True, False], ids=["json", "pdmodel"])
@pytest.mark.parametrize("case", [each for each in CASES if each.reference is None], ids=str)
def test_what_paddle_writes_means_the_same_here(case, is_pir, tmp_path, real_paddle):
    prefix = str(tmp_path / "model")
    try:
        real_paddle(export_call, case.call, case.inputs, prefix, is_pir)
        assert_gives(real_paddle(run_model, prefix, case.inputs, is_pir), case)
    except (RealPaddleError, AssertionError, EOFError):
        pytest.skip("Paddle's own export of it fails, or differs from its eager result")
    try:
        found = run_model(paddle, prefix, case.inputs)
    except ValueError as error:
        assert set(str(error).partition("lacks: ")[2].split(", ")) <= set(UNREAD), error
    else:
        assert_gives(found, case)
