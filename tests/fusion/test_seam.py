"""The planner, under a back end that is not the CPU's, and with library calls in its schedules."""

import itertools
import warnings

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.nn.functional as F
from benchmarks import paddle_api, workloads
from oarlock import backends
from oarlock.fusion.memory import Buffer, place
from support.fusing import as_array, flags, outcome
from support.reference_backend import ReferenceBackend


@pytest.fixture(params=["cpu", "reference"])
def backend(request, monkeypatch):
    if request.param == "reference":
        reference = ReferenceBackend()
        monkeypatch.setattr(backends, "backend_for", lambda device: reference)
    with flags(fusion_min_elements=0):
        yield


def captured(function, **options):
    return paddle.jit.to_static(function, full_graph=True, **options)


def regions_of(static):
    """The launches of each region."""
    texts = str(static.concrete_program).split("\nbackward ")[0].split("\nregion of ")[1:]
    return [[line.strip() for line in each.splitlines()[1:]] for each in texts]


def gpt():
    size = workloads.GptSize(depth=2, width=16, heads=2, vocabulary=50, context=8)
    ids = paddle.randint(50, shape=[3, 8], dtype="int32")
    return paddle_api.gpt(paddle, size), ids, paddle.randint(50, shape=[3, 8])


def mobile():
    nn = paddle.nn
    stages = [nn.Conv2D(3, 8, 3), nn.BatchNorm2D(8), nn.Hardswish(), nn.Conv2D(8, 8, 3, groups=8)]
    stages += [nn.Mish(), nn.MaxPool2D(2), nn.Dropout(0.2), nn.AdaptiveAvgPool2D(1), nn.Flatten()]
    images = paddle.randn([4, 3, 12, 12])
    return nn.Sequential(*stages, nn.Linear(8, 5)), images, paddle.randint(5, shape=[4])


@pytest.mark.parametrize("build", [gpt, mobile])
def test_a_whole_step_is_one_region_and_trains_as_eager_mode_does(backend, build):
    def trained(wrapper):
        paddle.seed(0)
        model, x, labels = build()
        clip = paddle.nn.ClipGradByGlobalNorm(0.5)
        optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters(), grad_clip=clip)

        @wrapper
        def step(x, labels):
            loss = F.cross_entropy(model(x), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        return step, [*(step(x, labels) for _ in range(3)), *model.state_dict().values()]

    (static, found), (_, expected) = trained(captured), trained(lambda step: step)
    for ours, eager in zip(found, expected, strict=True):
        np.testing.assert_allclose(as_array(ours), as_array(eager), atol=2e-5)
    (launches,) = regions_of(static)
    assert len(launches) > 10


def test_an_op_without_a_recipe_splits_no_region_at_any_size(backend):
    def function(x):
        y = (x * 2).cumsum(1)[:, ::2]
        return (paddle.roll(y + 1, 1, 0) / y.shape[1]).exp()

    static = captured(function, input_spec=[paddle.static.InputSpec([None, None])])
    for shape in ([3, 7], [1, 2053], [40, 1]):
        x = paddle.randn(shape) / 50
        np.testing.assert_allclose(static(x).numpy(), function(x).numpy(), rtol=1e-4)
        (launches,) = regions_of(static)
        assert {"cumsum (library)", "roll (library)"} <= set(launches)
    assert static.get_traced_count() == 1


def test_a_size_that_depends_on_data_ends_a_region(backend):
    static = captured(lambda x: (x * 2).masked_select(x * 3 > 0).exp() + 1)
    for signs in ([1, -1, 1], [1, 1, 1], [-1, -1, -1]):
        x = paddle.to_tensor(signs, "float32")
        np.testing.assert_allclose(static(x).numpy(), [np.exp(2) + 1] * signs.count(1), rtol=1e-6)


def test_a_library_calls_error_names_its_op_and_repeats_no_write(backend):
    count = paddle.zeros([3])

    def function(x):
        count.add_(x[0] * 0 + 1)
        return paddle.linalg.cholesky(x * 2 + count * 0) * 3

    with pytest.raises(
        Exception, match=r"(?s)positive-definite.*cholesky was recorded at .*test_seam"
    ):
        captured(function)(-paddle.eye(3))
    assert count.tolist() == [1] * 3


def test_a_library_call_may_run_a_schedule_of_its_own(backend):
    def function(x, w):
        kept = (x * 2).tanh()
        return paddle.bmm((kept + 1)[None], w[None]).exp()[0] + kept

    arrays = [np.random.default_rng(at).standard_normal([300, 300]) / 30 for at in range(2)]
    found, expected = (outcome(f, arrays, "bfloat16") for f in (captured(function), function))
    for ours, eager in zip(map(as_array, found), map(as_array, expected), strict=True):
        np.testing.assert_allclose(ours, eager, atol=0.03 * np.abs(eager).max())


def test_ids_that_float32_cannot_tell_apart(backend):
    big = 2**24
    table = paddle.ones([big + 2, 1], "float16")
    static = captured(lambda ids: F.embedding(ids, table, padding_idx=big) * 2)
    assert static(paddle.to_tensor([big, big + 1])).flatten().tolist() == [0, 2]
    assert "embedding" in regions_of(static)[0][0] and "library" not in str(regions_of(static))


@pytest.mark.parametrize("scale", [1, 1 << 20])
def test_buffers_in_use_together_lie_apart(scale):
    """The larger ones leave gaps that are worth a second plan."""
    random, lives = np.random.default_rng(0), {}
    for start, length, size in random.integers(1, [100, 30, 40], [150, 3]).tolist():
        lives[Buffer(torch.empty(0), size * scale)] = range(start, start + length)
    offsets, total = place(lives, {})
    for a, b in itertools.combinations(lives, 2):
        is_apart = offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]
        assert is_apart or set(lives[a]).isdisjoint(lives[b])
    assert all(offsets[each] + each.size <= total for each in lives)


def test_a_step_on_a_budget_equals_eager(backend):
    model, x = paddle_api.resnet(paddle, (4, 6, 8)), paddle.randn([2, 3, 8, 8])

    def gradients(x):
        return paddle.grad(model(x).sin().sum(), model.parameters()[0])[0]

    with warnings.catch_warnings(action="ignore"):
        ours = captured(gradients, memory_budget=0.3)(x)
    np.testing.assert_allclose(as_array(ours), as_array(gradients(x)), atol=1e-4)
