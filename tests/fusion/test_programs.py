"""Whole programs as fused kernels: what fuses, what stays the same, and what users can see."""

import copy
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.nn.functional as F
from benchmarks import paddle_api, workloads
from oarlock.fusion import arena
from support.capturing import captured
from support.fusing import as_array, flags, spoil_arena, watching
from support.rewriting import defined

SMALL_GPT = workloads.GptSize(depth=1, width=32, heads=2, vocabulary=50, context=12)


@pytest.fixture(autouse=True)
def at_any_size():
    with flags(fusion_min_elements=0):
        yield


class Training:
    def __init__(self, model, dtype):
        self.model, self.dtype = copy.deepcopy(model), dtype
        clip = paddle.nn.ClipGradByGlobalNorm(0.5)
        self.optimizer = paddle.optimizer.Momentum(
            0.1, 0.9, self.model.parameters(), grad_clip=clip
        )
        if dtype != "float32":
            paddle.amp.decorate(self.model, self.optimizer, "O2", dtype)
        self.scaler = paddle.amp.GradScaler(dtype == "float16", 2.0**17, decr_every_n_nan_or_inf=1)

    def step(self, x, labels):
        half = "float16" if self.dtype == "float32" else self.dtype
        with paddle.amp.auto_cast(self.dtype != "float32", level="O2", dtype=half):
            loss = F.cross_entropy(self.model(x), labels)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.clear_grad()
        return loss


def gpt_and_batch():
    ids = paddle.randint(SMALL_GPT.vocabulary, shape=[3, SMALL_GPT.context + 1])
    return paddle_api.gpt(paddle, SMALL_GPT), (ids[:, :-1], ids[:, 1:])


def resnet_and_batch():
    return paddle_api.resnet(paddle, (4, 6, 8)), (paddle.randn([4, 3, 8, 8]), paddle.arange(4))


@pytest.mark.parametrize(
    ("make", "dtype"),
    [(gpt_and_batch, "float32"), (gpt_and_batch, "float16"), (resnet_and_batch, "float32")],
)
def test_a_step_is_all_kernels_and_follows_eager(make, dtype):
    model, batch = make()
    ours, eager = Training(model, dtype), Training(model, dtype)
    step, tolerance = captured(ours.step), 1e-4 if dtype == "float32" else 1e-2
    skips = []
    with watching() as (kernels, alone):
        for _ in range(5):
            spoil_arena()
            assert float(step(*batch)) == pytest.approx(float(eager.step(*batch)), rel=tolerance)
            skips.append((ours.scaler.last_step_skipped, eager.scaler.last_step_skipped))
    assert set(alone) <= {"update_loss_scaling_"} and "optimizer_step_" in kernels
    assert all(a == b for a, b in skips) and any(a for a, _ in skips) == (dtype == "float16")
    for a, b in zip(*(x.model.state_dict().values() for x in (ours, eager)), strict=True):
        np.testing.assert_allclose(as_array(a), as_array(b), atol=tolerance)


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_head_in_chunks_equals_the_whole(is_tied):
    rows, classes = 1700, 3001
    x, labels = paddle.randn([2, rows // 2, 8]), paddle.randint(classes, shape=[rows])
    weight, bias = paddle.randn([classes, 8] if is_tied else [8, classes]), paddle.randn([classes])
    leaves = [x, weight] if is_tied else [x, weight, bias]
    labels[5] = -100

    def function():
        logits = paddle.matmul(x, weight, transpose_y=True) if is_tied else F.linear(*leaves)
        loss = F.cross_entropy(logits.reshape([-1, classes]), labels)
        return loss.detach(), *paddle.grad(loss * 3, leaves)

    for each in leaves:
        each.stop_gradient = False
    static = captured(function)
    fused = static()
    assert "linear_cross_entropy" in str(static.concrete_program)
    with flags(use_fusion=False):
        for ours, twin, eager in zip(fused, static(), function(), strict=True):
            np.testing.assert_allclose(as_array(ours), as_array(eager), rtol=1e-4, atol=1e-6)
            np.testing.assert_allclose(as_array(twin), as_array(eager), rtol=1e-4, atol=1e-6)


def test_a_head_takes_a_fraction_of_its_logits_memory():
    layer, x, labels = paddle.nn.Linear(8, 3000), paddle.randn([1700, 8]), paddle.arange(1700)
    arena.release()
    captured(lambda: F.cross_entropy(layer(x), labels).backward())()
    assert 0 < arena.kept_bytes() < 1700 * 3000 * 4 / 3


def test_what_follows_a_product_runs_in_its_tiles():
    layer, norm = paddle.nn.Linear(24, 24), paddle.nn.LayerNorm(24)
    with paddle.no_grad(), watching() as (kernels, _):
        captured(lambda x: norm(x + F.gelu(layer(x))))(paddle.randn([5, 24]))
    assert kernels == ["linear + gelu + add + layer_norm"]


def test_a_result_is_never_overwritten_and_lies_as_in_eager_mode():
    convolve = paddle.nn.Conv2D(3, 4, 3)
    static = captured(lambda x: F.relu(convolve(x)))
    first = static(x := paddle.randn([2, 3, 6, 6]))
    static(paddle.randn([2, 3, 6, 6]))
    np.testing.assert_allclose(first.numpy(), F.relu(convolve(x)).numpy(), atol=1e-5)
    assert first.is_contiguous()


@pytest.mark.parametrize("ends_with_pool", [False, True])
def test_images_keep_their_layout_through_pytorchs_kernels(ends_with_pool):
    nn = paddle.nn
    layers = [nn.Conv2D(3, 4, 3), nn.ReLU(), nn.Conv2D(4, 4, 3, groups=2), nn.GELU()]
    model = nn.Sequential(*layers, *([nn.MaxPool2D(2)] if ends_with_pool else []))
    x = paddle.randn([2, 3, 8, 8])
    static = captured(model.forward)
    found = [(y := f(x), *paddle.grad(y.sum(), model.parameters())) for f in (static, model)]
    for ours, eager in zip(*found, strict=True):
        np.testing.assert_allclose(ours.numpy(), eager.numpy(), atol=1e-4)
        assert ours.is_contiguous()


def test_a_seed_from_complex_arithmetic_keeps_its_sign():
    static, x = captured(lambda x: x * 2), paddle.ones([4])
    x.stop_gradient = False
    for function in (static, lambda x: x * 2):
        z = paddle.complex(paddle.zeros([4]), function(x))
        loss = paddle.linalg.vecdot(z, paddle.full([4], 1j)).real()
        assert paddle.grad(loss, x)[0].tolist() == [2] * 4


@pytest.mark.parametrize("fuses_backward", [True, False])
def test_an_input_that_backward_only_measures_may_change_before_it(fuses_backward):
    leaf = paddle.ones([2, 3, 4, 4])
    leaf.stop_gradient = False
    x = leaf * 1
    total = captured(lambda x: x[:, 1:].sum() + F.adaptive_avg_pool2d(x, 1).sum())(x)
    x.add_(leaf)
    with flags(use_fusion=fuses_backward):
        total.backward()
    assert leaf.grad[0, :, 0, 0].tolist() == [1 / 16, 17 / 16, 17 / 16]


def test_open_sizes_share_one_recording():
    model, _ = gpt_and_batch()
    block = model.blocks[0]
    static = captured(block.forward, input_spec=[paddle.static.InputSpec([None, None, 32])])
    with watching() as (kernels, _):
        for shape in ([2, 5, 32], [1, 17, 32], [2, 5, 32]):
            x = paddle.randn(shape)
            x.stop_gradient = False
            found = [(y := f(x), *paddle.grad(y.square().sum(), x)) for f in (static, block)]
            for ours, eager in zip(*found, strict=True):
                np.testing.assert_allclose(ours.numpy(), eager.numpy(), atol=1e-4)
    assert static.get_traced_count() == 1 and any("flash_attn_backward" in each for each in kernels)


def test_a_few_ids_are_data_and_share_one_plan_though_they_may_be_sizes_too():
    table = paddle.nn.Embedding(9, 16)

    def looked_up(ids):
        return (table(ids[:, 1:]) * 2).sum(-1) + ids[:, :1].astype("float32")

    def cut(ids):
        rows = table.weight * 2
        return (rows[: ids[0, 0] + 1] + rows[ids[1, 1]]).sum(0)

    functions = {each: captured(each) for each in (looked_up, cut)}
    with paddle.no_grad():
        for _ in range(5):
            ids = paddle.randint(9, shape=[2, 4])
            for plain, static in functions.items():
                np.testing.assert_allclose(static(ids).numpy(), plain(ids).numpy(), atol=1e-5)
    regions = functions[looked_up].concrete_program._compiled.code._regions
    assert regions and all(len(each._traced) == 1 for each in regions)


def test_threads_each_have_their_own_arena():
    weight = paddle.randn([300, 300])
    static = captured(lambda x: (x @ weight).tanh() @ weight)
    inputs = [paddle.randn([300, 300]) for _ in range(16)]
    expected = [static(each).numpy() for each in inputs]
    with ThreadPoolExecutor(4) as threads:
        for ours, alone in zip(threads.map(static, inputs), expected, strict=True):
            np.testing.assert_allclose(ours.numpy(), alone, atol=1e-3)


def test_any_kind_of_team_gives_the_same_bits(monkeypatch):
    x, weight = paddle.randn([600, 300]), paddle.randn([300, 300])

    def run():
        return captured(lambda: (x @ weight).tanh().sum(0))().numpy()

    torch.set_num_threads(2)
    try:
        expected = run()
        monkeypatch.setattr("oarlock.backends.cpu.linking.openmp_team", lambda: None)
        np.testing.assert_array_equal(run(), expected)
    finally:
        torch.set_num_threads(1)


def test_the_flags_turn_fusion_off_and_print_the_program(capsys):
    def function(x):
        return (x * 2).tanh()

    x = paddle.ones([40])
    with flags(print_ir=True):
        static = captured(function)
        static(x)
    printed = capsys.readouterr().out
    assert "pd_op.tanh" in printed and "multiply + tanh" in printed
    with flags(use_fusion=False), watching() as (kernels, alone):
        static(x), captured(function)(x)
    assert not kernels and alone == ["multiply", "tanh"] * 2


def test_a_static_program_fuses_too(graph):
    x = paddle.static.data("x", [None, 20])
    y = F.gelu(paddle.nn.Linear(20, 20)(x)) + x
    executor, feed = paddle.static.Executor(), {"x": np.ones([3, 20], "float32")}
    executor.run(paddle.static.default_startup_program())
    with watching() as (kernels, _):
        (fused,) = executor.run(feed=feed, fetch_list=[y])
    with flags(use_fusion=False):
        np.testing.assert_allclose(fused, executor.run(feed=feed, fetch_list=[y])[0], atol=1e-5)
    assert len(kernels) == 1


# Each keeps the shape [18, 18]. Powers of two make values overflow well clear of any rounding.
FORMS = [
    *("{} + {}", "{} - {}.t()", "{} * {}", "{} * 4096 * 4096", "{} * 256", "{} / 1024", "{} @ {}"),
    *("F.relu({})", "F.silu({}).tanh()", "F.softmax({})"),
    "F.layer_norm({}, [18]) + 1",  # Without the 1, a later factor magnifies the rounding of a zero.
    *("{} - {}.mean(-1, keepdim=True)", "{} * {}.sum(0)", "{}[:1] + {}[:, 3:4]"),
    "paddle.concat([{}[:, 5:], {}[:, :5]], 1)",
    "({}.astype('float32') * 4096 * 4096).astype('float16') / 4096",
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("OARLOCK_PROGRAMS", "16"))))
def test_fused_and_unfused_programs_overflow_alike(seed):
    choose, names, lines = random.Random(seed).choice, ["a", "b"], []
    for at in range(6):
        lines.append(f"    v{at} = {choose(FORMS).format(choose(names), choose(names))}\n")
        names.append(f"v{at}")
    source = f"def f(a, b, F):\n{''.join(lines)}    return v3, v4, v5\n"
    print(source)
    values = np.random.default_rng(seed).choice([-2, -1, -0.5, 0.25, 1, 2], [2, 18, 18])
    found = []
    for fuses in (True, False):
        inputs = [paddle.to_tensor(each, "float16", stop_gradient=False) for each in values]
        with flags(use_fusion=fuses):
            results = captured(defined(source))(*inputs, F)
            gradients = paddle.grad(results, inputs, inputs[:1] * 3, allow_unused=True)
        found.append([as_array(each) for each in (*results, *gradients) if each is not None])
    for ours, plain in zip(*found, strict=True):
        np.testing.assert_array_equal(np.isfinite(ours), np.isfinite(plain))
        ours, plain = (np.nan_to_num(each, posinf=0, neginf=0) for each in (ours, plain))
        np.testing.assert_allclose(ours, plain, atol=0.02 * max(np.abs(plain).max(), 1))
