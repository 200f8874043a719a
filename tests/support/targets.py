"""Parameters with random state in any format, as the optimizer's kernels take them."""

import math

import torch

from oarlock.core import half_bits
from oarlock.kernels.moment_formats import MOMENT_FORMATS, Stored, slot_arrays
from oarlock.kernels.noise import first_seed
from oarlock.kernels.rules import Settings
from oarlock.kernels.slots import encoded, noise_for
from oarlock.kernels.step import Target

F32, BF16 = torch.float32, torch.bfloat16


def seed_of(number=0):
    return torch.tensor([first_seed(number)], dtype=torch.int32)


def stored_as(moments, rule, slots, by_rows=False, seed=0):
    arrays = slot_arrays(moments, tuple(slots[0].shape), by_rows)
    noise = noise_for(slots[0], seed_of(seed))
    return [
        Stored(
            *(x.to(dtype).reshape(shape) for x, (shape, dtype) in zip(each, arrays, strict=False))
        )
        for each in encoded(MOMENT_FORMATS[moments], rule, slots, noise, arrays[0].shape)
    ]


def target(rule, shape, formats, half=BF16, rows=None, by_rows=False, position=0):
    fine, grad = torch.randn(shape), torch.randn(shape if rows is None else (len(rows), shape[1]))
    masters = {"float32": fine, "residual": half_bits.residual_of(fine, half) if half != F32 else 0}
    slots = [torch.rand(shape) + 0.01 for _ in rule.slots]
    stored = stored_as(formats[0], rule, slots, by_rows) if slots else []
    return Target(
        position,
        fine.to(half, copy=True),
        grad.to(half if rows is None else F32),
        masters.get(formats[1]),
        [each.values.contiguous() for each in stored],
        [torch.tensor([0.5]) for _ in rule.counters],
        Settings(0.1, 0.9, decoupled_decay=0.1, uses_trust_ratio=1) if position % 2 else Settings(),
        formats,
        [each.scale for each in stored if each.scale is not None],
        None if set(formats) <= {"float32", "none"} else seed_of(position),
        None if rows is None else torch.tensor(rows, dtype=torch.int64),
    )


def arrays_of(of):
    every = [of.weight, of.grad, of.master, of.seed, *of.slots, *of.scales, *of.counters]
    return [each for each in every if each is not None]


def _refined(of):
    return half_bits.refined(of.weight.float(), of.master.int(), of.weight.dtype).cpu()


def assert_same_step(ours, twin):
    """Their arithmetic may differ in the last bit, which now and then tips a rounding."""
    for a, b in zip(arrays_of(ours), arrays_of(twin), strict=True):
        if a.dtype is F32:
            torch.testing.assert_close(a.cpu(), b)
        elif a.dtype is torch.int8:
            # A residual's last bit is nearly as fine as float32's.
            torch.testing.assert_close(_refined(ours), _refined(twin), rtol=2**-14, atol=1e-6)
        else:
            assert (a.cpu() != b).sum() <= math.ceil(a.numel() * 0.004) * (a.numel() > 100)
