"""What a predictor folds into convolutions, against the same layers in float64."""

import subprocess
import sys

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn
from support.fusing import watching
from support.serving import eager, predictor_of, saved, served, small_convnet

WIDTH = 8


class Network(nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.big, self.small = nn.Conv2D(WIDTH, WIDTH, 3, 1, 1), nn.Conv2D(WIDTH, WIDTH, 1)
        self.grouped = nn.Conv2D(WIDTH, WIDTH, (3, 1), 1, (1, 0), groups=2)
        self.valid, self.strided = (
            nn.Conv2D(WIDTH, 4, 2, groups=2),
            nn.Conv2D(WIDTH, WIDTH, 3, 2, 1),
        )
        self.norm = nn.BatchNorm2D(WIDTH)
        for each in (x for x in self.parameters() if x.shape == [WIDTH]):
            each.set_value(paddle.rand([WIDTH]) + 0.5)
        self.scale, self.row = self.create_parameter([WIDTH, 1, 1]), self.create_parameter([WIDTH])

    def forward(self, x):
        return self.function(self, x)


def shared(m, x):
    y = m.big(x)
    return m.norm(y) * y


# Each function, and the ops that are left of it.
CASES = {
    "norm and scales": (lambda m, x: m.norm(m.big(x)) * m.scale + m.scale, "conv2d add"),
    "branches": (lambda m, x: m.norm(m.small(x)) + m.big(x) + m.norm(x) + x, "conv2d add"),
    "a grouped residual": (lambda m, x: m.norm(x) + m.grouped(x), "conv2d add"),
    "before no padding": (lambda m, x: m.valid(m.norm(x) * m.scale), "conv2d add"),
    "before padding": (lambda m, x: m.big(x + m.scale), "add conv2d add"),
    "other groups": (lambda m, x: m.big(x) + m.grouped(x), "conv2d add conv2d add add"),
    "other inputs": (lambda m, x: m.big(x) + m.small(F.relu(x)), "conv2d add relu conv2d add add"),
    "along a line": (lambda m, x: m.big(x) * m.row, "conv2d add multiply"),
    "a stride": (lambda m, x: m.strided(x).mean() + m.norm(x), "conv2d add mean batch_norm_ add"),
    "a shared result": (shared, "conv2d add batch_norm_ multiply"),
}


@pytest.mark.parametrize("name", CASES)
def test_folding_keeps_the_result(name, tmp_path, rng):
    function, left = CASES[name]
    network, x = Network(function), rng.standard_normal([2, WIDTH, 5, WIDTH], "float32")
    predictor = predictor_of(saved(network, tmp_path, list(x.shape)))
    with watching() as (_, alone):
        found = served(predictor, x)
    assert [each for each in alone if each != "assign"] == left.split()
    exact = eager(network.astype("float64"), x.astype("float64"))
    np.testing.assert_allclose(found, exact, atol=2e-6 * np.abs(exact).max())


def test_a_model_that_was_read_before_is_served_without_pytorchs_compiler(tmp_path):
    files = saved(small_convnet(), tmp_path, [None, 3, None, None])
    script = (
        "import sys, numpy as np; from oarlock.inference import Config, create_predictor;"
        "(y,) = create_predictor(Config(*sys.argv[1:])).run([np.ones((1, 3, 9, 9), 'float32')]);"
        "print(float(y.sum()), 'sympy' in sys.modules)"
    )
    wanted = served(predictor_of(files), np.ones((1, 3, 9, 9), "float32")).sum()
    for _ in range(2):
        total, imports = subprocess.check_output([sys.executable, "-c", script, *files]).split()
        assert float(total) == pytest.approx(wanted, rel=1e-5)
    assert imports == b"False"
