"""The storage formats, by their own properties, and the native kernel against its twin."""

import copy
import math

import pytest
import torch

from oarlock.backends.cpu.kernels import update as native
from oarlock.backends.cpu.native.tables import CHUNK
from oarlock.core import half_bits
from oarlock.kernels.master_formats import MASTER_FORMATS, randomly_rounded
from oarlock.kernels.moment_formats import MOMENT_FORMATS
from oarlock.kernels.noise import next_seed
from oarlock.kernels.rules import RULES
from oarlock.kernels.slots import decoded, noise_for
from oarlock.kernels.step import Step
from oarlock.kernels.update import _fits_native_kernel, plain_update
from support.targets import assert_same_step, seed_of, stored_as, target

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
NARROW = ["float16", "bfloat16", "int8", "int4"]
ADAM = RULES["adam"]


def round_trip(moments, slots, seed=0):
    stored = stored_as(moments, ADAM, slots, seed=seed)
    return decoded(MOMENT_FORMATS[moments], ADAM, stored, slots[0].shape)


def every_finite(half):
    values = torch.arange(-(2**15), 2**15).short().view(half).float()
    return values[values.isfinite()]


def test_noise_is_uniform_and_unrelated_across_elements_steps_slots_and_parameters():
    x = torch.empty(1 << 16)
    first = noise_for(x, seed_of())
    sources = [first, *map(first.for_slot, range(3))]
    sources += [noise_for(x, next_seed(seed_of())), noise_for(x, seed_of(1))]
    draws = [each.below_two_to(16).double() / 2**16 for each in sources]
    draws += [draws[0].roll(shift) for shift in (1, 2, 64)]
    limit = 4.5 / math.sqrt(len(x))
    assert (torch.stack(draws).corrcoef() - torch.eye(len(draws))).abs().max() < limit
    for each in draws:
        assert (each.histc(16, 0, 1) / len(x) - 1 / 16).abs().max() < limit / 4


@pytest.mark.parametrize("half", [F16, BF16])
def test_random_rounding_keeps_what_is_representable(half):
    values = torch.cat([every_finite(half), torch.tensor([math.inf, -math.inf, math.nan])])
    rounded = randomly_rounded(values, half, noise_for(values, seed_of()))
    torch.testing.assert_close(rounded, values, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("half", [F16, BF16])
@pytest.mark.parametrize("value", [1.0001, -0.99999, 3e-8, -6.1e-5, 1234.567])
def test_random_rounding_picks_a_neighbour_without_bias(half, value):
    x, grid = torch.full([1 << 17], value), every_finite(half)
    below, above = grid[grid <= x[0]].max(), grid[grid >= x[0]].min()
    rounded = randomly_rounded(x, half, noise_for(x, seed_of()))
    assert set(rounded.unique().tolist()) == {below.item(), above.item()}
    assert abs(rounded.double().mean() - x[0]) < 0.006 * (above - below)


@pytest.mark.parametrize("half", [F16, BF16])
def test_a_residual_adds_eight_bits(half):
    x, limits = torch.randn(1 << 16) * 10 ** torch.empty(1 << 16).uniform_(-9, 3), torch.finfo(half)
    spacing = 2 ** x.abs().clamp(min=limits.tiny).log2().floor() * limits.eps
    weight, residual = MASTER_FORMATS["residual"].encode(x, half, noise_for(x, seed_of()))
    assert weight.to(half).float().equal(weight) and residual.to(torch.int8).int().equal(residual)
    assert ((half_bits.refined(weight, residual, half) - x).abs() <= spacing / 256).all()
    nearest = half_bits.refined(x.to(half).float(), half_bits.residual_of(x, half).int(), half)
    assert ((nearest - x).abs() <= spacing / 256).all()


@pytest.mark.parametrize("half", [F16, BF16])
def test_a_change_too_small_for_the_residual_still_counts_on_average(half):
    change = torch.finfo(half).eps / 256 / 4
    x = torch.full([1 << 16], 1 + change)
    stored = MASTER_FORMATS["residual"].encode(x, half, noise_for(x, seed_of()))
    mean = half_bits.refined(*stored, half).double().mean().item()
    assert mean - 1 == pytest.approx(change, rel=0.05)


@pytest.mark.parametrize("half", [F16, BF16])
@pytest.mark.parametrize("residual", [-128, -1, 127])
def test_a_stale_residual_changes_no_weight(half, residual):
    weights = torch.cat([every_finite(half), torch.tensor([math.inf])])
    format_ = MASTER_FORMATS["residual"]
    value = format_.decode(weights, torch.full(weights.shape, residual, dtype=torch.int32), half)
    assert format_.encode(value, half, noise_for(value, seed_of()))[0].equal(weights)


@pytest.mark.parametrize("moments", NARROW)
def test_moments_round_without_bias(moments):
    second = torch.rand(64) + 0.1
    first = torch.randn(64) * torch.logspace(0, -3, 64)
    repeats = 4096
    found = round_trip(moments, [first.repeat(repeats), second.repeat(repeats)])
    for ours, exact in zip(found, (first, second), strict=True):
        errors = ours.view(repeats, -1).double() - exact
        assert (errors.mean(0).abs() <= 5 * errors.abs().amax(0) / math.sqrt(repeats) + 1e-4).all()


@pytest.mark.parametrize(
    "moments, error", [("float16", 2**-10), ("bfloat16", 2**-7), ("int8", 2**-3), ("int4", 2**-1)]
)
@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
def test_precision_does_not_depend_on_size(moments, error, size):
    grad = (torch.rand(1001) + 1) * torch.randn(1001).sign() * size
    for ours, exact in zip(round_trip(moments, [grad, grad**2]), (grad, grad**2), strict=True):
        torch.testing.assert_close(ours, exact, rtol=error * 1.001, atol=0)


@pytest.mark.parametrize("moments", NARROW)
def test_a_second_moment_is_zero_exactly_if_it_was(moments):
    second = torch.tensor([3e38, 1, 1e-10, 1e-30, 1e-44, 0] * 11 + [1e-44, 0] * 64 + [0] * 128)
    first, found = round_trip(moments, [torch.zeros_like(second), second])
    assert (found > 0).equal(second > 0) and not first.any()


def assert_native_equals_twin(name, targets, lazy=False):
    rule, twins = RULES[name], copy.deepcopy(targets)
    hyper = (0.9,) if name == "momentum" else (0.9, 0.99, 1e-3) if rule.slots else ()
    factors = torch.rand(2, len(targets)) + 0.5
    step = Step(rule, hyper, torch.tensor(0.1), *factors, lazy=lazy)
    assert all(_fits_native_kernel(step, each) for each in targets)
    native.update(step, targets)
    for ours, twin in zip(targets, twins, strict=True):
        plain_update(step, twin)
        assert_same_step(ours, twin)


@pytest.mark.parametrize(
    "name, formats, half",
    [
        ("adam", ("float16", "float32"), F16),
        ("amsgrad", ("float16", "none"), F32),
        ("adam", ("bfloat16", "residual"), F16),
        ("adam", ("int8", "residual"), BF16),
        ("amsgrad", ("int8", "stochastic"), F16),
        ("adam", ("int4", "stochastic"), BF16),
        ("momentum", ("int4", "none"), F32),
        ("sgd", ("float32", "stochastic"), BF16),
        ("lamb", ("float32", "residual"), BF16),
    ],
)
def test_dense_kernels(name, formats, half, two_threads):
    sizes = [1, 31, 32, 33, 63, 65, 2 * CHUNK + 67]
    targets = [target(RULES[name], (n,), formats, half, position=at) for at, n in enumerate(sizes)]
    assert_native_equals_twin(name, targets)


@pytest.mark.parametrize(
    "name, formats, lazy",
    [
        ("adam", ("float32", "float32"), True),
        ("adam", ("int8", "residual"), True),
        ("adam", ("int4", "stochastic"), True),
        ("adam", ("float16", "float32"), False),
        ("adam", ("int4", "stochastic"), False),
        ("lamb", ("float32", "float32"), False),
    ],
)
def test_sparse_kernels(name, formats, lazy, two_threads):
    many = torch.randperm(3000)[:1500].sort().values.tolist()
    cases = [((9, 1), [0, 8]), ((9, 7), []), ((3000, 33), many), ((4, CHUNK + 9), [1, 2])]
    cases += [((5, 65), None)]
    targets = [
        target(RULES[name], shape, formats, rows=rows, by_rows=lazy, position=at)
        for at, (shape, rows) in enumerate(cases)
    ]
    assert_native_equals_twin(name, targets, lazy)


@pytest.mark.parametrize("moments", ["int8", "int4"])
def test_no_byte_past_the_codes_is_written(moments):
    stepped = target(ADAM, (37,), (moments, "residual"))
    arrays = [*stepped.slots, *stepped.scales, stepped.master]
    padded = [torch.cat([x.flatten(), x.new_full([64], 7)]) for x in arrays]
    *state, master = (p[: x.numel()].view(x.shape) for p, x in zip(padded, arrays, strict=True))
    stepped = stepped._replace(slots=state[:2], scales=state[2:], master=master)
    native.update(Step(ADAM, (0.9, 0.99, 1e-3), torch.tensor(0.1)), [stepped])
    assert all((each[-64:] == 7).all() for each in padded) and not master.equal(arrays[-1])
