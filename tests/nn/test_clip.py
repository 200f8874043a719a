import math

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from support.training import floats, loss_with_gradient, parameter


def clipped(paddle, source, values):
    flags = [True, True, False, True]
    ps = [
        paddle.create_parameter([2], "float32", attr=paddle.ParamAttr(need_clip=each))
        for each in flags
    ]
    grads = [paddle.to_tensor(each, "float32") for each in values]
    pairs = eval(source, vars(paddle.nn))(list(zip(ps, [*grads, None], strict=True)))
    return [grad for _, grad in pairs], grads


@pytest.mark.parametrize("first", [0.1, 30.0, math.inf, math.nan])
@pytest.mark.parametrize(
    "source",
    [
        "ClipGradByValue(0.5)",
        "ClipGradByValue(0.5, min=0.2)",
        "ClipGradByNorm(1.0)",
        "ClipGradByGlobalNorm(1.0)",
        "ClipGradByGlobalNorm(1.0, auto_skip_clip=True)",
    ],
)
def test_clipped_and_original_gradients_match_paddle(same_as_paddle, source, first):
    same_as_paddle(clipped, source, [[first, -0.3], [0.2, 0.6], [50.0, -60.0]])


@pytest.mark.parametrize("norm_type", [0, 1, 2, math.inf])
def test_the_clipping_functions_match_paddle(same_as_paddle, norm_type):
    def run(paddle, norm_type):
        ps = [paddle.create_parameter([2], "float32") for _ in range(3)]
        (ps[0] * paddle.to_tensor([3.0, -4.0]) + ps[1] * paddle.to_tensor([0.0, 1.0])).backward()
        norm = paddle.nn.utils.clip_grad_norm_(ps, 1.5, norm_type)
        after_norm = [each.grad.numpy() for each in ps[:2]]
        paddle.nn.utils.clip_grad_value_(ps[:2], 0.4)
        return norm, after_norm, [each.grad for each in ps]

    same_as_paddle(run, norm_type)


def by_call(weights, limit):
    nn.ClipGradByGlobalNorm(limit)([(each, each.grad) for each in weights])


def by_optimizer(weights, limit):
    paddle.optimizer.SGD(0.0, weights, grad_clip=nn.ClipGradByGlobalNorm(limit)).step()


def by_function(weights, limit):
    nn.utils.clip_grad_norm_((each for each in weights), limit)


@pytest.mark.parametrize("clip", [by_call, by_optimizer, by_function])
class TestGlobalNorm:
    def test_mixed_dtypes_share_one_norm(self, clip):
        tolerances = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-6, "float64": 1e-7}
        weights = [parameter([0, 0], dtype, grad=[3, 4]) for dtype in tolerances]
        clip(weights, 1.0)
        for weight, tolerance in zip(weights, tolerances.values(), strict=True):
            assert weight.grad.dtype == weight.dtype
            np.testing.assert_allclose(floats(weight.grad), [0.3, 0.4], rtol=tolerance + 1e-7)

    @pytest.mark.parametrize(
        "dtype, unit", [("float16", 100), ("float32", 1e20), ("float64", 1e200)]
    )
    def test_the_norm_does_not_overflow(self, clip, dtype, unit):
        weight = parameter([0, 0], dtype, grad=[3 * unit, 4 * unit])
        clip([weight], 1.0)
        np.testing.assert_allclose(weight.grad, [0.6, 0.8], rtol=1e-3)

    def test_the_factor_does_not_round_to_zero(self, clip):
        weight = parameter(np.zeros(10_000), "float16", grad=np.full(10_000, 60000))
        clip([weight], 0.1)
        np.testing.assert_allclose(weight.grad, 0.001, rtol=1e-3)

    def test_a_limit_of_zero_on_zero_gradients_gives_zeros(self, clip):
        weight = parameter([0.0], grad=[0.0])
        clip([weight], 0.0)
        assert float(weight.grad) == 0


@pytest.mark.parametrize("clip", [nn.ClipGradByNorm(1.0), nn.ClipGradByValue(0.5)])
def test_an_optimizer_leaves_grad_unclipped_for_the_other_clips(clip):
    weight = parameter([0.0, 0.0], grad=[3.0, 4.0])
    paddle.optimizer.SGD(1.0, [weight], grad_clip=clip).step()
    assert weight.grad.tolist() == [3, 4] and float(weight.abs().max()) < 1


def test_a_subclass_that_clips_its_own_way_sees_unscaled_gradients():
    class Halving(nn.ClipGradByGlobalNorm):
        def _dygraph_clip(self, params_grads):
            return [(each, grad / 2) for each, grad in super()._dygraph_clip(params_grads)]

    weight, scaler = parameter([0.0, 0.0]), paddle.amp.GradScaler()
    scaler.scale(loss_with_gradient(weight, [3, 4])).backward()
    scaler.step(paddle.optimizer.SGD(1.0, [weight], grad_clip=Halving(1.0)))
    np.testing.assert_allclose(weight, [-0.3, -0.4], rtol=1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.ClipGradByGlobalNorm(-1),
        lambda: nn.ClipGradByNorm(math.nan),
        lambda: nn.ClipGradByValue(-1),
        lambda: nn.ClipGradByValue(1, min=2),
        lambda: nn.utils.clip_grad_norm_([], -1),
        lambda: nn.utils.clip_grad_norm_([], 1, norm_type=3),
        lambda: nn.utils.clip_grad_value_([], -1),
    ],
)
def test_bad_limits_are_refused(make):
    with pytest.raises(ValueError, match="must be"):
        make()


def test_error_if_nonfinite_leaves_the_gradients_alone():
    weight = parameter([0.0, 0.0], grad=[math.inf, 1.0])
    with pytest.raises(RuntimeError, match="norm is inf"):
        nn.utils.clip_grad_norm_(weight, 1.0, error_if_nonfinite=True)
    assert weight.grad.tolist() == [math.inf, 1]
