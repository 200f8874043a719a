"""Regions that go to `torch.compile`, against the same ops run eagerly."""

import math

import numpy as np
import pytest
import torch

import oarlock as paddle
from benchmarks import paddle_api, workloads
from oarlock.compiler import handover
from oarlock.compiler.handover import OPTIONS as INDUCTOR
from oarlock.core import flags
from oarlock.core.errors import OarlockWarning
from oarlock.core.op import OPS
from oarlock.fusion.recipes import recipe_of

F = paddle.nn.functional


@pytest.fixture(autouse=True)
def regions(device, monkeypatch):
    """The regions that ran compiled."""
    ran, call = [], handover.Handover.__call__

    def noting(region, inputs):
        outputs = call(region, inputs)
        ran.extend([region] * (outputs is not None))
        return outputs

    monkeypatch.setattr(handover.Handover, "__call__", noting)
    handover._functions.cache_clear()
    yield ran
    handover._functions.cache_clear()


def names_in(regions):
    return {op.definition.name for region in regions for op in region.ops}


def captured(function):
    return paddle.jit.to_static(function, full_graph=True)


def with_gradients(function, *inputs):
    inputs = [each.detach() for each in inputs]
    for each in inputs:
        each.stop_gradient = False
    result = function(*inputs)
    result.backward(paddle.linspace(-1, 1, result.size).reshape(result.shape).astype(result.dtype))
    return [each.astype("float32").numpy() for each in (result, *(x.grad for x in inputs))]


def every_op(x, y):
    a, b, positive = x.detach(), y.detach(), x * x + 1
    terms = [x - y, x / positive, x**2, x.scale(2, 1), -x, x.abs(), x.square(), x.exp(), x.erf()]
    terms += [a.maximum(b), a.minimum(b), a.clip(0, 1), x.sin(), x.cos(), x.tanh()]
    terms += [f(positive) for f in (paddle.sqrt, paddle.rsqrt, paddle.reciprocal, paddle.log)]
    terms += [f(x) for f in (F.relu, F.relu6, F.gelu, F.sigmoid, F.silu, F.hardswish, F.softmax)]
    rarer = "elu celu selu hardtanh softsign log_sigmoid mish hardsigmoid softplus thresholded_relu"
    terms += [getattr(F, name)(x) for name in ["leaky_relu", *rarer.split()]]
    terms += [paddle.where(c, x, y) for c in (x.isnan(), x.isfinite())]
    terms += [paddle.where(c, x, y) for c in (x == y, x != y, x < y, x <= y, x > y, x >= y)]
    terms += [F.layer_norm(x, [4], y.mean(0), y.sum(0)), F.linear(x, y, y.sum(1)), x @ y]
    terms += [paddle.concat(x.split(2)[::-1]), x.flatten().reshape([4, 4]).transpose([1, 0])]
    terms += [x.unsqueeze(0).squeeze(0) + y.unbind()[0], x.astype("float16").astype(x.dtype)]
    fused = paddle.incubate.nn.functional
    terms += [fused.swiglu(x, y), fused.fused_rms_norm(x, y[0], None, 1e-6)[0]]
    terms += [
        x[1:2].expand([4, 4]),
        paddle.full_like(x, 2),
        (a * b + 2).moveaxis(0, 1).contiguous(),
    ]
    terms += [(x * y + 1).unflatten(0, [2, 2]).view([4, 4]), x.clone()]
    terms += [paddle.where(paddle.ops.any_non_finite([a[0]]), x, y)]
    return paddle.stack(terms)


def test_every_op_that_is_handed_over_can_be_traced_whole(regions):
    x, y = paddle.randn([2, 4, 4]).unbind()
    found, expected = with_gradients(captured(every_op), x, y), with_gradients(every_op, x, y)
    for ours, eager in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, eager, rtol=0, atol=1e-4 * abs(eager).max())
    known = {op.name for op in OPS.values() if recipe_of(op, None)}
    left_out = {name.removesuffix("_backward") for name in known - names_in(regions)}
    left_out -= {op.name for op in handover._UNTRACEABLE}
    # These take integers, write, or are recorded only on a CPU.
    assert left_out == {
        "embedding",
        "cross_entropy_with_softmax",
        "batch_norm",
        "batch_norm_",
        "keep",
    }


def test_fusion_hides_no_overflow(regions, device, monkeypatch):
    if device.type == "cpu" and torch.__version__ < "2.13":
        pytest.skip("Inductor's C++ back end, unlike its Triton one, drops these roundings")
    monkeypatch.setattr(handover, "OPTIONS", INDUCTOR)
    x = paddle.to_tensor([3.0, 300.0], "float16")
    assert captured(lambda x: x * x / x)(x).tolist() == [3, math.inf]
    assert names_in(regions) == {"multiply", "divide"}


def test_a_model_s_blocks_share_their_compiled_regions(regions):
    size = workloads.GptSize(depth=4, width=8, heads=2, vocabulary=16, context=4)
    model, ids = paddle_api.gpt(paddle, size), paddle.randint(16, shape=[2, 4])
    expected = model(ids).numpy()
    np.testing.assert_allclose(captured(model)(ids).numpy(), expected, atol=1e-5)
    assert handover._functions.cache_info().misses == len(regions) - 2
    assert "flash_attn" not in names_in(regions)


def test_a_view_that_leaves_a_region_still_shares_memory(regions):
    def function(x):
        y = (x + 1) * 2
        row = y.reshape([4])
        y[0, 0] = 7
        return row + 0, x

    found = captured(function)(paddle.ones([2, 2]))
    assert [each.flatten().tolist() for each in found] == [[7, 4, 4, 4], [1] * 4] and regions


def test_a_failure_warns_once_and_changes_no_result(monkeypatch):
    def broken(graph, inputs):
        raise OSError("no C compiler")

    monkeypatch.setattr(handover, "OPTIONS", {"backend": broken})
    count, x = paddle.zeros([1]), paddle.randn([3])

    def function(x):
        count.add_(paddle.ones([1]))
        return F.silu(x) * x

    with pytest.warns(OarlockWarning, match=r"(?s)test_handover\.py.*no C compiler") as caught:
        found = with_gradients(captured(function), x)
    assert len(caught) == 1 and count.item() == 1
    np.testing.assert_allclose(found, with_gradients(function, x), rtol=1e-6)


def test_a_bad_input_is_blamed_on_its_op_and_not_on_the_compiler(graph, regions):
    x, y = (graph.input([1.0] * 2, name, shape=[-1]) for name in "xy")
    result = (x.exp() + y) * 2
    assert graph.lists(result, x=np.zeros(2, "float32")) == [[4, 4]] and regions
    with pytest.raises(ValueError, match=r"pd_op\.add was recorded at .*test_handover"):
        graph.run(result, y=np.ones(3, "float32"))
    assert flags.USE_TORCH_COMPILE.value
