import copy
import math

import pytest
import torch

import oarlock as paddle
from oarlock.backends.cpu.kernels import update as native
from oarlock.backends.cpu.native.tables import CHUNK
from oarlock.kernels import host
from oarlock.kernels.rules import RULES, Settings
from oarlock.kernels.step import Step, Target
from oarlock.kernels.update import plain_update, update

HYPER = {
    "sgd": (),
    "momentum": (0.9,),
    "nesterov": (0.9,),
    "nadam": (0.9, 0.99, 1e-3, 0.95),
    "asgd": (),
    "rprop": (0.5, 1.2, 0.1, 0.9),
    "adagrad": (1e-3,),
    "adadelta": (0.9, 1e-3),
}
SETTINGS = Settings(-0.7, 0.9, 1.5, l1=0.01, l2=0.02, rate_multiplier=0.5, decoupled_decay=0.1)
SIZES = [1, 0, 15, 16, 17, 2 * CHUNK + 3]
F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16


def step_of(name, **options):
    hyper = HYPER.get(name, (0.9, 0.99, 1e-3))
    return Step(RULES[name], hyper, torch.tensor(0.1), **options)


def target(rule, size, weight=F32, grad=F32, has_master=False, position=0, settings=SETTINGS):
    master = torch.randn(size)
    return Target(
        position,
        master.to(weight, copy=True),
        torch.randn(size).to(grad),
        master if has_master else None,
        [torch.rand(size) for _ in rule.slots],
        [torch.tensor([0.5]) for _ in rule.counters],
        settings,
        ("float32", "float32" if has_master else "none"),
    )


def tensors(of):
    return [
        of.weight,
        of.grad,
        *of.slots,
        *of.counters,
        *([] if of.master is None else [of.master]),
    ]


@pytest.mark.parametrize("name", RULES)
def test_native_kernel_agrees_with_its_twin(name, two_threads):
    storages = [(F32, F32, False), (F16, F16, True), (BF16, F32, True), (BF16, BF16, False)]
    cases = [(size, *storage) for size in SIZES for storage in storages]
    targets = [target(RULES[name], *case, position) for position, case in enumerate(cases)]
    twins = copy.deepcopy(targets)
    factors = torch.rand(2, len(targets)) + 0.5
    step = step_of(name, kept_factors=factors[0], passing_factors=factors[1])
    native.update(step, targets)
    for ours, twin in zip(targets, twins, strict=True):
        plain_update(step, twin)
        torch.testing.assert_close(tensors(ours), tensors(twin))


@pytest.mark.parametrize("half", [F16, BF16])
def test_rounding_to_half_gives_pytorchs_bits(half):
    # Every upper half of a float32, with lower halves at and around both types' ties.
    lower = torch.tensor([0, 1, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    values = ((torch.arange(1 << 16) << 16)[:, None] | lower).int().view(F32).flatten()
    values = values[~values.isinf()]
    zeros = torch.zeros(len(values), dtype=half)
    stepped = Target(0, zeros, -values, None, [], [], Settings())
    native.update(Step(RULES["sgd"], (), torch.tensor(1.0)), [stepped])
    torch.testing.assert_close(stepped.weight, values.to(half), rtol=0, atol=0, equal_nan=True)


def test_nothing_past_the_end_is_written():
    memory = torch.ones(4, 32)
    weight, grad, *slots = (row[:21] for row in memory)
    counters = [torch.tensor([0.5]), torch.tensor([0.5])]
    step = step_of("adam", kept_factors=torch.tensor([0.5]))
    native.update(step, [Target(0, weight, grad, None, slots, counters, Settings())])
    assert (memory[:, :21] != 1).all() and (memory[:, 21:] == 1).all()


@pytest.mark.parametrize("apply", [lambda s, t: native.update(s, [t]), plain_update])
def test_a_skipped_step_changes_no_bit(apply):
    stepped = target(RULES["adam"], 40, F16, F16, has_master=True)
    stepped.grad[3] = math.inf
    before = copy.deepcopy(stepped)
    apply(step_of("adam", kept_factors=torch.tensor([0.0]), skip=torch.tensor([True])), stepped)
    torch.testing.assert_close(tensors(stepped), tensors(before), rtol=0, atol=0)


@pytest.mark.parametrize("apply", [lambda s, t: native.update(s, [t]), plain_update])
def test_an_overwritten_weight_outranks_its_master(apply):
    weight, master = torch.tensor([1.0, 7.0], dtype=F16), torch.tensor([1.0001, 1.0001])
    apply(
        step_of("sgd"),
        Target(0, weight, torch.zeros(2), master, [], [], Settings(), ("float32", "float32")),
    )
    assert master.tolist() == [torch.tensor(1.0001).item(), 7.0]


def test_state_of_the_wrong_size_never_reaches_the_native_kernel():
    stepped = target(RULES["momentum"], 100)._replace(slots=[torch.zeros(3)])
    with pytest.raises(RuntimeError, match="size"):
        update(step_of("momentum"), [stepped])


def test_the_thread_count_changes_no_bit(two_threads):
    parallel = target(RULES["adam"], 8 * CHUNK)
    serial = copy.deepcopy(parallel)
    update(step_of("adam"), [parallel])
    torch.set_num_threads(1)
    update(step_of("adam"), [serial])
    torch.testing.assert_close(tensors(parallel), tensors(serial), rtol=0, atol=0)


def test_a_seed_that_no_format_uses_stays_as_it_is_in_the_twin_too(monkeypatch):
    """A GPU compares its kernel with the twin, and would give the kernel up over this."""

    def stepped_state():
        weight = paddle.create_parameter([8], "float32")
        optimizer = paddle.optimizer.SGD(parameters=[weight], master_weights="stochastic")
        weight.sum().backward()
        optimizer.step()
        state = optimizer.state_dict()
        return [each.tolist() for key, each in state.items() if "seed" in key]

    tuned = stepped_state()
    monkeypatch.setattr(host, "runs_native_kernels", lambda: False)
    assert tuned and stepped_state() == tuned
