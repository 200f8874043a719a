"""Convolutions, pools, resizings and paddings, on a seeded sweep of geometries against float64.

The numbers are small integers, so a right sum is exact in any order. Operands lie in memory in
every way, with NaN between and around their elements.
"""

import pytest
import torch

from oarlock.backends.cpu.backend import CPU
from oarlock.core.op import OPS
from oarlock.fusion.recipes import recipe_of
from oarlock.fusion.schedule import Schedule
from oarlock.fusion.trace import Trace
from support.fusing import scattered, spoil_arena
from support.half_arithmetic import multiplying_pairs

# Each remainder by a vector's lanes is another kernel to compile, so there are few.
CHANNELS = {torch.float32: [4, 19, 32, 280], torch.bfloat16: [19, 32], torch.float16: [24]}


@pytest.fixture(params=CHANNELS, ids=str)
def dtype(request):
    return request.param


def check(rng, name, operands, *attributes, is_exact=True):
    """The op and its gradients, by their recipes and by PyTorch's kernel in float64."""
    wide = [each.double().contiguous().requires_grad_() for each in operands]
    result = OPS[name].kernel(*wide, *attributes)
    seed = scattered(rng, result.shape, operands[0].dtype)
    expected = [result.detach(), *torch.autograd.grad(result, wide, seed.double())]

    t = Trace(CPU)
    traced_seed, *traced = map(t.input, (seed, *operands))
    wanted = ["x", "weight"][: len(operands)]
    results = [recipe_of(OPS[name], CPU)(t, *traced, *attributes)]
    results += recipe_of(OPS[name].backward, CPU)(t, traced_seed, wanted, *traced, *attributes)
    schedule = Schedule(t, results)
    spoil_arena()
    for at, (ours, exact) in enumerate(zip(schedule([seed, *operands]), expected, strict=True)):
        slack = 0 if is_exact else 4 * torch.finfo(ours.dtype).eps * max(exact.abs().max(), 4)
        case = f"array {at} of {[x.shape for x in operands]}, {attributes}"
        torch.testing.assert_close(ours, exact.to(ours.dtype), rtol=0, atol=float(slack), msg=case)


def images(rng, channels, dtype, least=(1, 1)):
    sides = [int(each + rng.choice([0, 1, 2, 7, 16, 70])) for each in least]
    sides[0] = min(sides[0], least[0] + 7)
    return scattered(rng, [int(rng.integers(1, 4)), channels, *sides], dtype)


def geometry(rng, across):
    """The window, stride, padding and dilation, and the least image. `across` has the choices of
    window, stride and dilation along a line."""
    down = [int(rng.integers(1, most + 1)) for most in (4, 3, 2)]
    window, stride, dilation = map(list, zip(down, across[rng.integers(len(across))], strict=True))
    padding = rng.choice([0, 0, 1, 2, 5], 4).tolist()
    reach = [(size - 1) * gap + 1 for size, gap in zip(window, dilation, strict=True)]
    least = [max(reach[at] - sum(padding[2 * at : 2 * at + 2]), 1) for at in range(2)]
    return window, (stride, padding, dilation), least


def test_depthwise_convolution(dtype, rng):
    across = [(3, 1, 1), (5, 2, 1), (2, 3, 2)][: 3 if dtype is torch.float32 else 2]
    for _ in range(40):
        channels, (window, options, least) = int(rng.choice(CHANNELS[dtype])), geometry(rng, across)
        operands = (
            images(rng, channels, dtype, least),
            scattered(rng, [channels, 1, *window], dtype),
        )
        check(rng, "depthwise_conv2d", operands, *options, channels, False)


@pytest.mark.parametrize("stride", [1, 2])
def test_an_infinite_cell_spoils_only_the_taps_that_reach_it(stride):
    x, weight = torch.ones(1, 4, 5, 6), torch.ones(4, 1, 3, 3)
    x[..., -1] = torch.inf
    seed = torch.ones(1, 4, 2 // stride + 1, 3 // stride + 1)
    t, op = Trace(CPU), OPS["depthwise_conv2d"].backward
    traced_seed, *operands = map(t.input, (seed, x, weight))
    results = recipe_of(op, CPU)(t, traced_seed, ["weight"], *operands, stride, 0, 1, 4, False)
    (ours,) = Schedule(t, results)([seed, x, weight])
    windows = x.unfold(2, 3, stride).unfold(3, 3, stride)
    assert torch.equal(ours[:, 0], windows.sum((0, 2, 3)))


ACROSS = [(1, 1, 1), (2, 2, 1), (3, 1, 2), (3, 2, 1), (3, 2, 2), (4, 3, 2), (1, 2, 1)]


def test_grouped_and_dilated_convolution(dtype, rng):
    for _ in range(40):
        groups, (window, options, least) = int(rng.choice([1, 1, 2, 3])), geometry(rng, ACROSS)
        inputs, outputs = rng.choice([1, 3, 16, 80], 2).tolist()
        weight = scattered(
            rng, [groups * (outputs + (inputs == outputs == 1)), inputs, *window], dtype
        )
        operands = images(rng, groups * inputs, dtype, least), weight
        check(rng, "conv2d", operands, *options, groups, False)


@pytest.mark.parametrize("on_matrix_unit", [False, True])
def test_convolution_in_pairs_of_bfloat16(on_matrix_unit, rng):
    with multiplying_pairs(on_matrix_unit):
        test_grouped_and_dilated_convolution(torch.bfloat16, rng)
        test_transposed_convolution(torch.bfloat16, rng)


def test_transposed_convolution(dtype, rng):
    for at in range(24):
        groups, (window, options, _) = int(rng.choice([1, 2])), geometry(rng, ACROSS)
        extra = [int(rng.integers(each)) for each in options[0]]
        if at % 3 == 0:  # Windows that tile the result.
            options, extra = (window, 0, 1), 0
        inputs, outputs = int(rng.choice([3, 16])), int(rng.choice([1, 16]))
        weight = scattered(rng, [groups * inputs, outputs, *window], dtype)
        operands = images(rng, groups * inputs, dtype, (11, 11)), weight
        check(rng, "conv2d_transpose", operands, *options, groups, False, extra, None)


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling(kind, dtype, rng):
    for _ in range(25):
        x = images(rng, int(rng.choice(CHANNELS[dtype])), dtype, (5, 5))
        window, stride = rng.integers(2, 6, 2).tolist(), rng.integers(1, 3, 2).tolist()
        ceil_mode, is_adaptive, is_exclusive = (rng.random(3) < 0.4).tolist()
        padding = [int(rng.integers(each - ceil_mode)) for each in window for _ in range(2)]
        options = padding, ceil_mode, False, is_adaptive, is_exclusive
        check(rng, "pool2d", [x], kind, window, stride, *options, is_exact=kind == "max")


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_resizing(mode, dtype, rng):
    for _ in range(25):
        x = images(rng, int(rng.choice(CHANNELS[dtype])), dtype, (2, 2))
        # PyTorch's float64 kernel may find another cell the nearest, unless each step is exact.
        scale = rng.choice(
            [0.5, 1, 2, 4] if mode == "nearest" else [0.5, 1, 1.05, 1.7, 2], 2
        ).tolist()
        size = rng.integers(1, 20, 2).tolist() if mode != "nearest" and rng.random() < 0.5 else None
        aligns, is_recomputed = (
            mode != "nearest" and each for each in (rng.random(2) < 0.3).tolist()
        )
        options = aligns, int(rng.integers(2)), is_recomputed, False, False
        check(rng, f"{mode}_interp", [x], size, None if size else scale, *options, is_exact=False)


def test_the_nearest_cell_is_the_one_that_eager_mode_finds(rng):
    for _ in range(40):
        x, by_size = images(rng, 4, torch.float32, (4, 4)), rng.random() < 0.5
        given = rng.integers(1, 90, 2) if by_size else rng.choice([0.3, 1, 1.01, 1.1, 2, 2.1, 3], 2)
        options = *[given.tolist(), None][:: 1 if by_size else -1], False, 0, False, False, False
        t, op = Trace(CPU), OPS["nearest_interp"]
        (ours,) = Schedule(t, [recipe_of(op, CPU)(t, t.input(x), *options)])([x])
        assert torch.equal(ours, op.kernel(x.contiguous(), *options)), (x.shape, options)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding(mode, rng):
    for _ in range(8):
        x = images(rng, 19, torch.float32, (4, 4))
        check(rng, "pad", [x], rng.integers(-1, 4, 4).tolist(), mode, 0.0, False)


def test_a_change_of_layout(dtype, rng):
    for _ in range(40):
        x, order = (
            scattered(rng, rng.choice([1, 3, 8, 13, 70], 3), dtype),
            rng.permutation(3).tolist(),
        )
        t = Trace(CPU)
        (ours,) = Schedule(t, [t.copy(t.input(x), order)])([x])
        assert torch.equal(ours, x) and ours.permute(order).is_contiguous()
