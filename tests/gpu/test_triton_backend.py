"""What the GPU's back end promises beyond right values at small sizes."""

import math
import mmap
import re

import numpy as np
import pytest
import torch

import oarlock as paddle
from benchmarks import traffic, workloads
from oarlock.core import deferred_errors
from oarlock.core.errors import OarlockWarning
from oarlock.fusion import arena
from oarlock.fusion.schedule import Schedule
from oarlock.fusion.terms import read, read_rows, read_sum
from oarlock.fusion.trace import Trace
from oarlock.kernels import triton
from support.fusing import as_array, flags
from support.interpreting import watching_memory

pytest.importorskip("triton")

from oarlock.backends.triton import launcher, operations, places, plain, sweep_kernel, tiling
from oarlock.backends.triton.backend import backend_on
from oarlock.backends.triton.recipes import heads

F = paddle.nn.functional


def captured(function):
    return paddle.jit.to_static(function, full_graph=True)


def scheduled(device, tracer, *operands):
    trace = Trace(backend_on(device))
    return Schedule(trace, tracer(trace, *map(trace.input, operands)))


def run(device, tracer, *operands):
    with watching_memory():
        return scheduled(device, tracer, *operands)(list(operands))


@pytest.fixture
def launched(monkeypatch):
    """The names of the kernels that were launched. None has been tried so far."""
    names, launch = [], launcher.Kernel.run
    monkeypatch.setattr(triton, "_verdicts", {})
    monkeypatch.setattr(launcher, "_kernels", {})
    monkeypatch.setattr(launcher.Kernel, "run", lambda x, *a: (launch(x, *a), names.append(x.name)))
    return names


def test_a_library_s_result_may_start_anywhere(device, monkeypatch):
    """A GPU faults on a wide load from an odd address, which the interpreter lets pass."""

    def tracer(t, x):
        tail = t.empty([64], x.dtype)
        t.library(lambda x: [x.clone()[1:]], [x], [tail])
        return [t.evaluate(read(tail) + 1)]

    kernels, launch = [], launcher.Kernel.run
    monkeypatch.setattr(launcher.Kernel, "run", lambda x, *a: (launch(x, *a), kernels.append(x)))
    x = torch.arange(65.0, device=device)
    assert run(device, tracer, x)[0].equal(x[1:] + 1)
    assert kernels and not any("multiple_of" in each.source for each in kernels)


# Rounding


def test_each_op_rounds_and_overflows_in_its_own_dtype():
    def function(x):
        return x * x / x, (x + 256) - 256

    x = paddle.to_tensor([3, 300, 1.5, -0.0, 2**-14], "float16")
    for each in (x, x.astype("bfloat16"), x.astype("float32") * 1e18):
        for ours, eager in zip(captured(function)(each), function(each), strict=True):
            np.testing.assert_array_equal(as_array(ours), as_array(eager))


def test_the_functions_at_their_edges():
    def function(x):
        return paddle.stack([x.tanh(), x.log(), x.exp(), x.sqrt(), F.sigmoid(x), 1 / -x])

    edges = [0, -0.0, 1e-40, 1e-6, 0.2499, 0.2501, -0.3, 9, 80, -80, 89, math.inf, -math.inf]
    x = paddle.to_tensor([*edges, math.nan])
    exact = function(x.astype("float64")).astype("float32")
    np.testing.assert_allclose(captured(function)(x).numpy(), exact.numpy(), rtol=2e-5)


# Addresses


@pytest.fixture
def huge(device):
    """Over 2^31 half elements. On the CPU only the pages that are touched exist."""
    count = 2**31 + 2**12
    if device.type != "cpu":
        return torch.empty(count, dtype=torch.float16, device=device)
    return torch.frombuffer(mmap.mmap(-1, 2 * count, mmap.MAP_PRIVATE), dtype=torch.float16)


def test_offsets_past_two_to_the_thirty_one(huge, device):
    x = huge.as_strided([3, 40], [2**30 + 8, 1]).copy_(torch.arange(120).view(3, 40))
    ids, wide = torch.tensor([2, 0], device=device), x.float()

    def tracer(t, x, ids):
        values = read(x) * 2, read(x).row_sum(), read(x).column_sums(), read_sum(x, 0), read(x.mT)
        return [t.evaluate(each) for each in (*values, read_rows(x, t.checked_ids(ids, 3)))]

    sums = wide.sum(1, keepdim=True).expand(3, 40), wide.sum(0), wide.sum(0)
    torch.testing.assert_close(run(device, tracer, x, ids), [wide * 2, *sums, wide.mT, wide[ids]])


def test_the_last_programs_of_a_sweep_past_two_to_the_thirty_two(huge, device, monkeypatch):
    """It fills a mask from the halves, as bytes. Only a few programs run in the interpreter."""
    mask, keys = huge.view(torch.bool)[:-5], torch.tensor([7, 9], dtype=torch.int32, device=device)

    def tracer(t, mask, keys):
        t.assign((mask, places.random_level(read(keys[0]), read(keys[1])) >= 2**23))
        return []

    if device.type == "cpu":
        from triton.runtime.interpreter import InterpreterBuilder as Builder

        start, launch = Builder.set_grid_idx, launcher.Kernel.run

        def last_programs(kernel, programs, *rest):
            first = programs - 12
            monkeypatch.setattr(
                Builder, "set_grid_idx", lambda b, x, *_: setattr(b, "grid_idx", (first + x, 0, 0))
            )
            launch(kernel, 12, *rest)
            monkeypatch.setattr(Builder, "set_grid_idx", start)

        monkeypatch.setattr(launcher.Kernel, "run", last_programs)
    monkeypatch.setattr(triton, "is_sound", lambda *_: True)  # A trial would copy all of it.
    beyond = huge.view(torch.uint8)[-5:].fill_(9)
    scheduled(device, tracer, mask, keys)([mask, keys])
    index = torch.arange(len(mask) - 10_000, len(mask), device=device)
    assert mask[-10_000:].equal(places.hashed(*keys, index, is_long=True) >= 2**23)
    assert not mask[2**32 :].equal(places.hashed(*keys, index[index >= 2**32], False) >= 2**23)
    assert beyond.tolist() == [9] * 5


def test_a_view_at_an_odd_address_gets_a_kernel_that_promises_nothing(device, monkeypatch):
    sources, launch = [], launcher.Kernel.run
    monkeypatch.setattr(
        launcher.Kernel, "run", lambda x, *a: (launch(x, *a), sources.append(x.source))
    )
    whole = torch.arange(70.0, device=device)
    schedule = scheduled(device, lambda t, x: [t.evaluate(read(x) + 1)], whole[:64])
    for start in (0, 1, 4):
        assert schedule([whole[start:][:64]])[0].equal(whole[start:][:64] + 1)
        assert ("multiple_of" in sources[-1]) == (start != 1)


@pytest.mark.parametrize("width", [24, 300])
def test_each_program_sums_many_tiles_of_rows(width, device, monkeypatch):
    """At the longer width, a row is also read in pieces."""
    for name, value in ("_PROCESSORS", 1), ("LONGEST_HELD_ROW", 64), ("_PIECE_OF_A_ROW", 128):
        monkeypatch.setattr(tiling, name, value)
    x = torch.randn(5 if width > 64 else 1100, width, device=device)

    def tracer(t, x):
        return [t.evaluate((read(x) - read(x).row_max()).column_sums())]

    (found,) = run(device, tracer, x)
    torch.testing.assert_close(found, (x - x.amax(1, keepdim=True)).sum(0))


def test_the_watch_on_memory_sees_a_missing_barrier(device, launched, monkeypatch):
    if device.type != "cpu":
        pytest.skip("it watches the interpreter")
    monkeypatch.setattr(sweep_kernel.SweepWriter, "_may_overwrite_a_load", lambda *_: False)
    with pytest.warns(OarlockWarning, match="a store may overtake a load"):
        run(device, lambda t, x: t.assign((x, read(x) + 1)) or [], torch.ones(9))


def test_an_input_is_not_read_again_after_a_write_to_another_that_may_be_the_same(device):
    def tracer(t, source, target):
        doubled = t.evaluate(read(source) * 2)
        t.assign((target, read(target) + 10))
        return [t.evaluate(read(doubled) + read(target))]

    x = torch.arange(8.0, device=device)
    (found,) = run(device, tracer, x, x)
    assert found.tolist() == [*range(10, 34, 3)] and x.tolist() == [*range(10, 18)]


def test_two_streams_share_no_arena(device, monkeypatch):
    backend = backend_on(device)
    arena.give_back(backend, first := arena.take(backend, 64))
    with monkeypatch.context() as patch:
        patch.setattr(backend, "stream", lambda: "another")
        assert arena.take(backend, 64) is not first
    assert arena.take(backend, 64) is first


# Kernels that fail


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("{missing}", "KeyError"),
        ("tl.no_such_function({})", "no_such_function"),
        ("tl.erf({}) * 1.001", "ArithmeticError: .* differ"),
        ("tl.where(tl.arange(0, 1)[None, :] + {0} == 0.5, 0.0, tl.erf({0}))", ": 1 of its first"),
    ],
)
def test_a_broken_kernel_falls_back_alone_with_one_warning(code, cause, launched, monkeypatch):
    """Its result takes its operand's memory, so a trial in place would have spoiled that."""
    monkeypatch.setitem(operations._EXPRESSIONS, "erf", code)

    def function(x, eye):
        return ((x @ eye).erf() @ eye).tanh()

    x, eye = paddle.arange(24.0).reshape([3, 8]) / 8, paddle.eye(8)
    static = captured(function)
    with pytest.warns(OarlockWarning, match=f"(?s)sweep_erf failed.*{cause}") as caught:
        first = static(x, eye)
    launched.clear()
    for found in (first, static(x, eye)):
        np.testing.assert_allclose(found.numpy(), function(x, eye).numpy(), rtol=1e-5)
    assert len(caught) == 1 and launched == ["sweep_tanh"]


def test_a_kernel_that_writes_state_changes_it_once_whether_it_fails_or_not(launched, monkeypatch):
    monkeypatch.setitem(operations._EXPRESSIONS, "where", "tl.where({1}, {0}, {2}) + 1")
    ours, eager, x = paddle.nn.BatchNorm1D(4), paddle.nn.BatchNorm1D(4), paddle.randn([6, 4])
    with pytest.warns(OarlockWarning, match="differ"):
        found = captured(ours.forward)(x)
    np.testing.assert_allclose(found.numpy(), eager(x).numpy(), atol=1e-5)
    for name, each in eager.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[name].numpy(), each.numpy(), atol=1e-6)


def test_the_comparison_can_be_turned_off(launched, monkeypatch):
    monkeypatch.setattr(plain, "differences", None)
    with flags(compare_triton_kernels=False):
        assert captured(lambda x: x * 2 + 1)(paddle.ones([2])).tolist() == [3, 3]
    assert launched == ["sweep_multiply_add"] * 2


def test_a_sum_that_cancels_to_noise_raises_no_alarm(launched):
    def function(x):
        unit = F.layer_norm(x, [700])
        return unit.sum(-1), (unit.astype("bfloat16") > 0.5).astype("float32").sum(0)

    captured(function)(paddle.randn([3, 700]) + 1000)
    assert all(triton._verdicts.values()) and launched


def test_the_plain_ops_go_slab_by_slab(device, monkeypatch):
    monkeypatch.setattr(plain, "_SLAB", 16)
    monkeypatch.setattr(triton, "is_sound", lambda *_: False)
    x = torch.randn(5, 3, 8, device=device).transpose(0, 1)

    def tracer(t, x):
        return [t.copy(x), t.per_row(read(x).row_sum()), t.evaluate(read(x).column_sums())]

    torch.testing.assert_close(run(device, tracer, x), [x, x.sum(2), x.sum((0, 1))])


# Ids and labels


@pytest.mark.parametrize("has_kernels", [True, False])
def test_a_bad_id_or_label_is_an_error_at_the_next_read(has_kernels, device, monkeypatch):
    monkeypatch.setattr(
        deferred_errors, "CHECKED_AT_ONCE", () if device.type == "cpu" else ("cpu",)
    )
    monkeypatch.setattr(deferred_errors, "_ledgers", {})
    if not has_kernels:
        monkeypatch.setattr(triton, "is_sound", lambda *_: False)
    table = paddle.nn.Embedding(9, 4)

    @captured
    def step(ids, labels):
        loss = F.cross_entropy(table(ids), labels)
        return loss.detach(), paddle.grad(loss, table.weight)

    def loss(last_id, last_label):
        with watching_memory():
            return step(paddle.to_tensor([8, last_id]), paddle.to_tensor([-100, last_label]))[0]

    for bad, error, words in (
        ((2**40, 0), ValueError, f"id {2**40}"),
        ((0, -1), IndexError, "label -1"),
    ):
        late = loss(*bad)
        with pytest.raises(error, match=words):
            late.item()
    assert math.isfinite(loss(0, 3).item())


# Whole steps


@pytest.mark.parametrize(("is_tied", "dtype"), [(False, "float32"), (True, "bfloat16")])
def test_a_head_in_chunks_equals_the_whole(is_tied, dtype, monkeypatch):
    monkeypatch.setattr(heads, "FEWEST_CHUNK_ROWS", 4)
    monkeypatch.setattr(heads, "CHUNK_LOGITS", 1)
    shapes = [[2, 5, 8], [37, 8]] if is_tied else [[2, 5, 8], [8, 37], [37]]
    leaves = [paddle.randn(each).astype(dtype).detach() for each in shapes]
    labels = paddle.to_tensor([36, 0, -100, 5, 5, 1, 2, 3, 4, 9])
    for each in leaves:
        each.stop_gradient = False

    def function():
        logits = paddle.matmul(*leaves, transpose_y=True) if is_tied else F.linear(*leaves)
        loss = F.cross_entropy(logits.reshape([-1, 37]), labels)
        return loss.detach(), *paddle.grad(loss * 3, leaves)

    static = captured(function)
    with watching_memory():
        found = static()
    assert len(re.findall(r"\n  linear_cross_entropy", str(static.concrete_program))) > 8
    for ours, eager in zip(map(as_array, found), map(as_array, function()), strict=True):
        np.testing.assert_allclose(ours, eager, atol=(0.01 if is_tied else 1e-5) * abs(eager).max())


@pytest.mark.parametrize("clears", [True, False])
def test_a_step_clips_alike_whether_or_not_its_gradients_are_kept(clears):
    def trained(wrapper):
        paddle.seed(0)
        layer, clip = paddle.nn.Linear(4, 4, bias_attr=False), paddle.nn.ClipGradByGlobalNorm(0.1)
        optimizer = paddle.optimizer.SGD(1.0, layer.parameters(), grad_clip=clip)

        @wrapper
        def step(x):
            layer(x).square().sum().backward()
            optimizer.step()
            if clears:
                optimizer.clear_grad(set_to_zero=False)

        step(paddle.ones([2, 4]))
        return [each.numpy() for each in (layer.weight, layer.weight.grad) if each is not None]

    found, expected = trained(captured), trained(lambda step: step)
    assert len(found) == 2 - clears
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_step_that_drops_its_gradients_both_unscales_and_clips_them():
    layer, clip = paddle.nn.Linear(4, 4, bias_attr=False), paddle.nn.ClipGradByNorm(0.1)
    optimizer = paddle.optimizer.SGD(1.0, layer.parameters(), grad_clip=clip)
    scaler, before = paddle.amp.GradScaler(init_loss_scaling=8), layer.weight.numpy()

    @captured
    def step(x):
        scaler.scale(layer(x).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad(set_to_zero=False)

    step(paddle.ones([2, 4]))
    np.testing.assert_allclose(before - layer.weight.numpy(), 0.1 / 4, atol=1e-6)


def test_dropout_draws_anew_at_its_rate_and_in_eager_mode_s_order():
    def function(x):
        return F.dropout(x * 2, 0.25), paddle.rand([2]), F.dropout(x, 0.25)

    x, found = paddle.ones([2000]), []
    for each in (captured(function), function):
        paddle.seed(3)
        found.append([y.numpy() for _ in range(2) for y in each(x)])
    np.testing.assert_equal(*found)
    masks = np.stack([each != 0 for each in found[0] if len(each) > 2])
    np.testing.assert_allclose(masks.mean(1), 0.75, atol=0.04)
    assert np.abs(np.corrcoef(masks) - np.eye(4)).max() < 0.1


def test_a_transformer_s_step_makes_few_launches_and_moves_little():
    def counted(depth):
        size = workloads.GptSize(depth, 768, 12, 50304, 1024, (8, 1024), is_gpt2=True)
        return traffic.counted(
            traffic.Model("", lambda: traffic.paddle_api.gpt(paddle, size), size.batch)
        )[0]

    shallow, deep = ([each for each in counted(depth) if each.kind == "sweep"] for depth in (2, 3))
    activation = 8 * 1024 * 768 * 2
    assert len(deep) - len(shallow) <= 12
    assert sum(x.moved for x in deep) - sum(x.moved for x in shallow) < 47 * activation
    assert len({each.kernel for each in deep}) == len({each.kernel for each in shallow})
