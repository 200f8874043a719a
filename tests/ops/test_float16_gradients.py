"""A float16 gradient that float16 can hold is not lost to a step on the way that it cannot."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock.core import flags

UNARY = """
    abs acos acosh asin asinh atan atanh cos cosh deg2rad digamma erf erfinv exp expm1 i0 i1 i0e i1e
    lgamma log log10 log1p log2 logit neg rad2deg reciprocal rsqrt sin sinc sinh sqrt square tan
"""
ACTIVATIONS = "celu elu hardswish leaky_relu log_sigmoid mish selu silu softplus softsign"
CALLS = [
    *(f"paddle.{name}(x)" for name in UNARY.split()),
    *(f"F.{name}(x)" for name in ACTIVATIONS.split()),
    *("2 / x", "x / 3000", "x * 1e-3", "1.01 ** x", "x.scale(300, 1)"),
    *(f"x ** {power}" for power in (2, 3, 0.5, -0.5, -1, -2, 1.5)),
    *("x / y", "x * y", "x ** y", "x.atan2(y)", "x.hypot(y)", "x.logaddexp(y)", "x.lerp(y, 0.3)"),
    *("x.lerp(-x, y)", "x.copysign(y)", "paddle.outer(x[:40], y[:40]).diagonal()"),
]
TINY, HUGE = 2.0**-14, 60000


def gradients(call, arrays, dtype, wrap=lambda function: function):
    x, y, seed = (paddle.to_tensor(each, dtype) for each in arrays)
    x.stop_gradient = y.stop_gradient = False
    scope = {"paddle": paddle, "F": paddle.nn.functional}
    result = wrap(lambda x, y: eval(call, scope | {"x": x, "y": y}))(x, y)
    found = paddle.grad(result, [x, y], seed[: len(result)], allow_unused=True)
    used = [each[: len(result)] for each in found if each is not None]
    return [each.astype("float64").numpy() for each in (result, *used)]


@pytest.mark.parametrize("mode", ["eager", "captured", "fused"])
@pytest.mark.parametrize("call", CALLS)
def test_a_gradient_within_range_is_right(call, mode, rng, monkeypatch):
    monkeypatch.setattr(flags.FUSION, "value", mode == "fused")
    monkeypatch.setattr(flags.FUSION_MIN_ELEMENTS, "value", 1)
    wrap = [] if mode == "eager" else [lambda f: paddle.jit.to_static(f, full_graph=True)]
    arrays = (2 ** rng.uniform(-14, 15, (3, 4000)) * rng.choice([-1, 1], (3, 4000))).astype(
        "float16"
    )
    # PyTorch's formulas for these two lose digits in float32 as well.
    is_coarse = call in ("paddle.expm1(x)", "paddle.sinc(x)")
    result, *exact = gradients(call, arrays, "float32" if is_coarse else "float64")
    for ours, wanted in zip(gradients(call, arrays, "float16", *wrap)[1:], exact, strict=True):
        fits = np.all([(abs(each) > TINY) & (abs(each) < HUGE) for each in (result, wanted)], 0)
        assert fits.sum() > 10
        is_wrong = ~np.isclose(ours[fits], wanted[fits], rtol=0.05, atol=0)
        assert not is_wrong.any(), (
            is_wrong.mean(),
            arrays[:, : len(fits)][:, fits][:, is_wrong][:, 0],
        )


@pytest.mark.parametrize("mode", ["eager", "captured"])
@pytest.mark.parametrize("call", ["x * scale", "x + scale", "x / scale", "scale - x"])
def test_a_float32_number_beside_half_sums_its_gradient_wide(call, mode):
    def function(x, scale):
        return eval(call)

    x, scale = paddle.ones([100_000], "float16"), paddle.to_tensor(1.0, stop_gradient=False)
    (function if mode == "eager" else paddle.jit.to_static(function))(x, scale).backward()
    assert abs(scale.grad.item()) == 100_000
