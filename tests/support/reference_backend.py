"""A back end that runs each sweep as whole-array PyTorch calls.

It shares nothing with the CPU's, so it shows that the planner needs only the `Backend` protocol,
and it is a second opinion on what a sweep means.
"""

import math
import operator

import torch

from oarlock.fusion.launches import Call
from oarlock.fusion.rematerializing import rematerialize
from oarlock.fusion.sweeps import Limits

OPERATIONS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negate": operator.neg,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "where": torch.Tensor.where,
    "binade": lambda x: (x.view(torch.int32) & 0x7F800000).view(torch.float32),
    "exp_of_negative": torch.exp,
    "normal_share": torch.special.ndtr,
    "normal_density": lambda x: (-x * x / 2).exp() / math.sqrt(2 * math.pi),
    "row_sum": lambda x: x.sum(1, keepdim=True),
    "row_max": lambda x: x.amax(1, keepdim=True),
} | {name: getattr(torch, name) for name in ("abs", "sqrt", "exp", "log", "tanh", "erf")}


class ReferenceBackend:
    device = torch.device("cpu")
    limits = Limits(shortest_row=1, most_steps=1000, most_arrays=100)
    rewrites = (rematerialize,)

    def __init__(self):
        self.recipes = {}

    def product(self, t, left, right, depth_axes, flips):
        batch_axes = right.ndim - depth_axes - 1
        result = t.empty([*left.shape[:-depth_axes], right.size(-1)], torch.float32)

        def multiply(left, right):
            right = right.flip(tuple(range(batch_axes, batch_axes + flips)))
            right = right.flatten(batch_axes, -2).float()
            rows = left.reshape(*right.shape[:-2], -1, right.size(-2)).float()
            return [(rows @ right).view(result.shape)]

        t.library(multiply, [left, right], [result])
        return result

    def rearranged(self, t, x, order):
        return x

    def render(self, sweep):
        for access in sweep.stores:
            if access.layers:
                access.layers.count = 1
        return Call(sweep, sweep.reads, sweep.writes, sweep.labels)

    def link(self, checks, calls, homes):
        return Stretch(checks, [each.job for each in calls], homes)

    def stream(self):
        return None

    def allocate(self, size):
        return torch.full([size], 0xFF, dtype=torch.uint8)


class Stretch:
    scratch_bytes = 0

    def __init__(self, checks, sweeps, homes):
        self.checks, self.sweeps, self.homes = checks, sweeps, homes

    def __call__(self, arena, arrays, observer):
        memory = Memory(self.homes, arena, arrays)
        for ids, _, limit, exempt, *_ in self.checks:
            found = memory.at(ids)
            if not (((found >= 0) & (found < limit)) | (found == exempt)).all():
                return False
        for sweep in self.sweeps:
            run(sweep, memory)
        return True


class Memory:
    def __init__(self, homes, arena, arrays):
        self.homes, self.arena, self.arrays = homes, arena, arrays

    def at(self, access, shift=0):
        """The elements of the walk, `shift` bytes further on."""
        buffer, size = access.buffer, access.dtype.itemsize
        if buffer in self.homes.offsets:
            home, start = self.arena, self.homes.offsets[buffer]
        else:
            home = buffer.tensor if buffer.is_constant else self.arrays[self.homes.arrays[buffer]]
            start = home.storage_offset() * home.itemsize
        shape, strides = [n for n, _ in access.walk], [n // size for _, n in access.walk]
        offset = (start + access.offset + shift) // size
        return torch.empty(0, dtype=access.dtype).set_(
            home.untyped_storage(), offset, shape, strides
        )

    def load(self, access):
        if access.picks:
            ids, stride = access.picks
            width = math.prod(n for n, _ in access.walk) // self.at(ids).numel()
            rows = (self.at(access, each * stride) for each in self.at(ids).flatten().tolist())
            return torch.stack([each.flatten()[:width] for each in rows])
        if access.layers:
            count, stride = access.layers.count, access.layers.stride
            return sum(self.at(access, at * stride).double() for at in range(count))
        return self.at(access)


def run(sweep, memory):
    shape, values = (sweep.count // sweep.width, sweep.width), []
    for name, dtype, operands, attribute in sweep.steps:
        inputs = [values[at] for at in operands]
        if name == "load":
            value = memory.load(attribute).reshape(shape).clone()
        elif name == "number":
            number = float.fromhex(attribute) if isinstance(attribute, str) else attribute
            value = torch.tensor(number, dtype=torch.float64 if dtype.is_floating_point else dtype)
        elif name in ("round", "convert"):
            value = inputs[0].to(attribute or dtype)
        else:
            value = OPERATIONS[name](*inputs)
        values.append(value.to(dtype).expand(shape))
    for access, at in sweep.stores.items():
        target = memory.at(access)
        value = values[at].sum(0).expand(shape) if access.layers else values[at]
        # A row's total is walked once for each column.
        once = tuple(slice(None) if stride else slice(1) for stride in target.stride())
        target[once] = value.reshape(target.shape)[once]
