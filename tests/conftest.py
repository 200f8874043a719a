import gc
import os

import numpy as np
import pytest
import torch

import oarlock
from oarlock.core import names
from support.real_paddle import INTERPRETER, RealPaddle, plain

# Test processes share the cores, and OpenMP teams that share cores spin against each other.
torch.set_num_threads(1)
os.environ["OARLOCK_VERIFY"] = "1"
if not torch.accelerator.is_available():
    # Triton reads this when it is imported, which any test may be the first to cause.
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True, scope="module")
def frozen_heap():
    """Or each full collection walks all the suite's cases, and all that earlier tests cached."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # Or Triton's bindings report their frozen objects as leaks.


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    with names.guard():
        yield
    oarlock.set_default_dtype("float32")


@pytest.fixture
def graph():
    """Static mode, with new programs and a new scope."""
    from support.graphs import building

    with building() as graph:
        yield graph


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def real_paddle():
    if not INTERPRETER.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`make test` installs real Paddle")
    reference = RealPaddle()
    yield reference
    reference.close()


@pytest.fixture
def same_as_paddle(real_paddle):
    """Runs `function(paddle, *args)` under both frameworks and compares what it returns."""

    def compare(ours, theirs, tolerance, where):
        if isinstance(theirs, dict):
            assert list(ours) == list(theirs), where
            for key in theirs:
                compare(ours[key], theirs[key], tolerance, f"{where}[{key!r}]")
        elif isinstance(theirs, list):
            assert len(ours) == len(theirs), where
            for index, pair in enumerate(zip(ours, theirs, strict=True)):
                compare(*pair, tolerance, f"{where}[{index}]")
        elif isinstance(theirs, np.ndarray):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
            if theirs.dtype.kind in "fc":
                np.testing.assert_allclose(ours, theirs, err_msg=where, **tolerance)
            else:
                np.testing.assert_array_equal(ours, theirs, err_msg=where)
        elif isinstance(theirs, float):
            np.testing.assert_allclose(ours, theirs, err_msg=where, **tolerance)
        else:
            assert ours == theirs, where

    def check(function, *args, rtol=1e-5, atol=1e-6):
        theirs = real_paddle(function, *args)
        run = eval(function, {"np": np}) if isinstance(function, str) else function
        with names.guard():
            ours = plain(run(oarlock, *args))
        compare(ours, theirs, {"rtol": rtol, "atol": atol}, "result")

    return check


@pytest.fixture
def plain_kernels(monkeypatch):
    """The path of other devices, which also spares compiling a kernel for each pairing."""
    monkeypatch.setattr("oarlock.kernels.host.runs_native_kernels", lambda: False)
