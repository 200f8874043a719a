"""The Triton kernels against the plain twin, which runs on the CPU."""

import io
import math

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.core import flags
from oarlock.core.errors import OarlockWarning
from oarlock.kernels import triton
from oarlock.kernels.norms import l2_norms
from oarlock.kernels.rules import RULES, Settings
from oarlock.kernels.step import Step, Target
from oarlock.kernels.update import plain_update, update
from support.resuming import MASTERS, MOMENTS, Run
from support.targets import arrays_of, assert_same_step, target

pytest.importorskip("triton")
# The interpreter computes in NumPy, which remarks on each overflow and on the lanes past the end.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

from oarlock.backends.triton import emitter, launcher, norms, tables, update_kernels  # noqa: E402
from oarlock.backends.triton import update as on_gpu  # noqa: E402

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
TILE, ADAM = update_kernels.TILE, RULES["adam"]
HYPER = {"sgd": (), "momentum": (0.9,), "nesterov": (0.9,), "adagrad": (1e-3,)}
HYPER |= {"adadelta": (0.9, 1e-3), "nadam": (0.9, 0.99, 1e-3, 0.95)}
HYPER |= {"asgd": (), "rprop": (0.5, 1.2, 0.1, 0.9)}


def moved(value, device):
    if isinstance(value, torch.Tensor):
        return value.to(device, copy=True)
    if isinstance(value, Step | Target):
        return value._make(moved(each, device) for each in value)
    return [moved(each, device) for each in value] if isinstance(value, list) else value


def step_of(name, **options):
    return Step(RULES[name], HYPER.get(name, (0.9, 0.99, 1e-3)), torch.tensor(0.1), **options)


def assert_equals_twin(step, twins, device):
    ours = moved(twins, device)
    assert not on_gpu.update(moved(step, device), ours)
    for each, twin in zip(ours, twins, strict=True):
        plain_update(step, twin)
        assert_same_step(each, twin)


@pytest.mark.parametrize("name", RULES)
def test_every_rule(name, device):
    settings = Settings(-0.7, 0.9, 1.5, 0.01, 0.02, 0.5, 0.1, uses_trust_ratio=1)
    twins = [
        target(RULES[name], (size,), ("float32", "none"), F32, position=at)
        for at, size in enumerate([17, 0, TILE + 3])
    ]
    twins = [each._replace(settings=settings) for each in twins]
    assert_equals_twin(step_of(name, passing_factors=torch.rand(3) + 0.5), twins, device)


@pytest.mark.parametrize(
    "name, formats, half",
    [
        ("adam", ("float32", "float32"), BF16),
        ("adam", ("float16", "float32"), F16),
        ("amsgrad", ("float16", "none"), BF16),
        ("adam", ("bfloat16", "residual"), F16),
        ("adam", ("int8", "residual"), BF16),
        ("amsgrad", ("int8", "stochastic"), F16),
        ("adam", ("int4", "stochastic"), BF16),
        ("momentum", ("int4", "none"), F32),
        ("lamb", ("float32", "residual"), BF16),
    ],
)
def test_every_format(name, formats, half, device):
    sizes = [1, 65, TILE + 67, 48, TILE + 16]
    twins = [target(RULES[name], (n,), formats, half, position=at) for at, n in enumerate(sizes)]
    kept, passing = torch.rand(2, len(sizes)) + 0.5
    assert_equals_twin(step_of(name, kept_factors=kept, passing_factors=passing), twins, device)


def test_hyperparameters_may_be_tensors_and_factors_may_be_one_number(device):
    twins = [target(ADAM, (20,), ("float32", "none"), F32, position=at) for at in range(3)]
    ours = moved(twins, device)
    step = Step(ADAM, [torch.tensor([0.8]), 0.99, 1e-3], torch.tensor(0.1), torch.tensor([0.5] * 3))
    factor = torch.tensor([0.5], device=device).expand(3)
    assert not on_gpu.update(moved(step, device)._replace(kept_factors=factor), ours)
    for each, twin in zip(ours, twins, strict=True):
        plain_update(step, twin)
        assert_same_step(each, twin)


@pytest.mark.parametrize("half", [F16, BF16])
def test_rounding_to_half_gives_pytorchs_bits(half, device):
    lower = torch.tensor([0, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0xFFFF])
    upper = torch.cat([torch.arange(0, 1 << 16, 67), torch.tensor([0x7F7F, 0x7FFF, 0xFFFF])])
    values = ((upper << 16)[:, None] | lower).int().view(F32).flatten()
    values = values[~values.isinf()].to(device)
    stepped = Target(0, torch.zeros_like(values, dtype=half), -values, None, [], [], Settings())
    assert not on_gpu.update(Step(RULES["sgd"], (), torch.ones((), device=device)), [stepped])
    torch.testing.assert_close(stepped.weight, values.to(half), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("moments", ["float16", "int8", "int4"])
@pytest.mark.parametrize("size", [37, 48])
def test_nothing_past_the_end_is_written(moments, size, device):
    memory = []

    def padded(x):
        memory.append(torch.cat([x.flatten(), x.new_full([64], 7)]).to(device))
        return memory[-1][: x.numel()].view(x.shape)

    before = target(ADAM, (size,), (moments, "residual"))
    single = {name: padded(getattr(before, name)) for name in ("weight", "grad", "master", "seed")}
    lists = {
        name: [*map(padded, getattr(before, name))] for name in ("slots", "scales", "counters")
    }
    stepped = before._replace(**single, **lists)
    assert not on_gpu.update(
        moved(step_of("adam", kept_factors=torch.tensor([0.5])), device), [stepped]
    )
    assert all((each[-64:] == 7).all() for each in memory)
    assert not stepped.weight.cpu().equal(before.weight)


def test_a_skipped_step_changes_no_bit(device):
    before = target(ADAM, (40,), ("float16", "residual"))
    before.grad[3] = math.inf
    stepped = moved(before, device)
    step = step_of("adam", kept_factors=torch.tensor([0.0]), skip=torch.tensor([True]))
    assert not on_gpu.update(moved(step, device), [stepped])
    torch.testing.assert_close(arrays_of(moved(stepped, "cpu")), arrays_of(before), rtol=0, atol=0)


def test_autograd_sees_the_write(device):
    stepped = moved(target(RULES["sgd"], (4,), ("float32", "none"), F32), device)
    loss = stepped.weight.requires_grad_().square().sum()
    update(moved(step_of("sgd"), device), [stepped])
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_what_the_kernels_cannot_take_goes_to_the_twin(device):
    formats = ("int8", "none")
    twins = [
        target(ADAM, (9, 7), formats, F32, rows=[0, 8], by_rows=True),
        target(ADAM, (5, 65), formats, F32, by_rows=True, position=1),
        target(ADAM, (4, 4), ("float32", "none"), F32, position=2),
        target(ADAM, (4, 4), ("float32", "none"), F32, position=3),
    ]
    twins[2] = twins[2]._replace(grad=twins[2].grad.T)
    ours, step = moved(twins, device), step_of("adam", lazy=True)
    update(moved(step, device), ours)
    for each, twin in zip(ours, twins, strict=True):
        plain_update(step, twin)
        assert_same_step(each, twin)
    with pytest.raises(RuntimeError, match="size"):
        update(moved(step, device), [ours[3]._replace(slots=[ours[3].slots[0][:3]] * 2)])


def test_a_kernel_that_fails_leaves_the_whole_step_to_the_twin(device, monkeypatch):
    launch = launcher.Kernel.launch

    def failing(kernel, programs, arguments):
        if "advance_state" in kernel.source:
            raise OSError("no C compiler")
        launch(kernel, programs, arguments)

    monkeypatch.setattr(launcher.Kernel, "launch", failing)
    monkeypatch.setattr(triton, "_verdicts", {})
    twin = target(ADAM, (40,), ("float32", "none"), F32)
    ours, step = moved(twin, device), step_of("adam")
    with pytest.warns(OarlockWarning, match="plain PyTorch.*no C compiler") as caught:
        for _ in range(2):
            update(moved(step, device), [ours])
            plain_update(step, twin)
    assert len(caught) == 1
    assert_same_step(ours, twin)


def test_without_triton_the_twin_serves_in_silence(device, monkeypatch):
    monkeypatch.setattr(triton, "_is_installed", lambda: False)
    monkeypatch.delattr(launcher.Kernel, "launch")
    assert math.isfinite(Run("int8", "residual").train(1)[1]) and flags.USE_TRITON.value


# Norms


def test_norms_of_awkward_sizes_and_mixed_dtypes_match_float64(device, monkeypatch):
    monkeypatch.setattr("oarlock.kernels.norms.plain_l2_norms", None)
    sizes = [0, 1, 16, norms.TILE, 2 * norms.TILE + 5]
    tensors = [torch.randn(size).to(dtype) for size in sizes for dtype in (F32, F16, BF16)]
    found = l2_norms([*moved(tensors, device), torch.arange(33.0, device=device)[1:]])
    expected = [each.double().norm() for each in (*tensors, torch.arange(33.0))]
    np.testing.assert_allclose(found.cpu(), expected, rtol=1e-6)


def test_a_norm_is_finite_exactly_if_every_element_is(device):
    units = [1e-37, 1e-20, 1e-10, 1e10, 1e20, 1e37]
    rows = [[3 * unit, 4 * unit] for unit in units]
    rows += [[3e38, 3e38], [1, -math.inf], [math.nan, 1], [0, 0]]
    found = norms.l2_norms([torch.tensor(each, dtype=F32, device=device) for each in rows])
    expected = [*(5 * unit for unit in units), torch.finfo(F32).max, math.inf, math.nan, 0]
    np.testing.assert_allclose(found.cpu(), expected, rtol=1e-6)


def test_a_tensor_may_have_more_tasks_than_are_gathered_at_once(device, monkeypatch):
    monkeypatch.setattr(tables, "_GATHERED_AT_ONCE", 2)
    monkeypatch.setattr(norms, "built", emitter.built.__wrapped__)
    tensors = [torch.randn(size, device=device) for size in (16, 5 * norms.TILE)]
    torch.testing.assert_close(norms.l2_norms(tensors), torch.stack([x.norm() for x in tensors]))


# Checkpoints


@pytest.mark.parametrize("moments, masters", list(zip(MOMENTS, MASTERS * 2, strict=False)))
def test_a_checkpoint_moves_between_the_cpu_s_kernels_and_triton_s(
    moments, masters, device, monkeypatch
):
    """Each takes a step from the other's file, and ends where one that never moved does."""
    monkeypatch.undo()
    grads = np.random.default_rng(0).standard_normal((3, 64, 64), np.float32)

    def resumed(file, grad, on_triton):
        monkeypatch.setattr(triton, "DEVICE_TYPES", (device.type,) * on_triton)
        with paddle.device.device_guard(device if on_triton else "cpu"):
            paddle.seed(0)
            run = Run(moments, masters)
            if file is not None:
                weights, state = paddle.load(io.BytesIO(file))
                run.model.set_state_dict(weights)
                run.optimizer.set_state_dict(state)
            for each in run.model.parameters():
                each.grad = paddle.to_tensor(grad.flat[: each.size].reshape(each.shape), each.dtype)
            run.optimizer.step()
            paddle.save([run.model.state_dict(), run.optimizer.state_dict()], saved := io.BytesIO())
            return saved.getvalue(), run.model[0].weight.numpy()

    first, _ = resumed(None, grads[0], False)
    _, stayed = resumed(resumed(first, grads[1], False)[0], grads[2], False)
    _, travelled = resumed(resumed(first, grads[1], True)[0], grads[2], False)
    assert (stayed != travelled).mean() < 0.01
