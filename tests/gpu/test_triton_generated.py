"""Op cases and generated programs on the GPU's back end, against eager mode.

`OARLOCK_ALL_KERNELS` takes every case in place of a sample, and `OARLOCK_PROGRAMS` more programs.
"""

import itertools
import math
import os
import random

import numpy as np
import pytest
import torch
from fusion import test_seam
from fusion.test_programs import test_fused_and_unfused_programs_overflow_alike as overflows_alike
from jit.test_properties import compare_with_eager

import oarlock as paddle
from benchmarks import paddle_api, workloads
from oarlock.fusion.memory import Access, Buffer, Declined, offsets, walk_of
from oarlock.kernels import triton
from ops.recording import CASES, compare
from support.fusing import as_array, flags
from support.interpreting import watching_memory
from support.rewriting import defined

pytest.importorskip("triton")

from oarlock.backends.triton.launcher import Kernel
from oarlock.backends.triton.rewrites.walks import composed

IS_THOROUGH = bool(os.environ.get("OARLOCK_ALL_KERNELS"))


def seeds(count):
    return pytest.mark.parametrize("seed", range(int(os.environ.get("OARLOCK_PROGRAMS", count))))


@pytest.mark.parametrize("case", CASES[:: 1 if IS_THOROUGH else 41], ids=str)
def test_an_op_case(case):
    with flags(cudnn_allow_tf32=False), watching_memory():
        compare(case, tolerance=2e-5)


@seeds(3)
def test_a_program_of_views_writes_and_branches(seed):
    compare_with_eager(seed)


@seeds(2)
def test_a_program_that_overflows(seed):
    overflows_alike(seed)


# Each keeps the shape [n, 2, n], and gives the rewrites something to inline, part or merge.
FORMS = [
    *("{} + {}", "{} * {}.transpose([2, 1, 0])", "({} - {}[:1]).tanh()", "{}[:, 1:] * {}[..., :1]"),
    *("{} @ {}[:, 0] / 8", "{}.astype('float16').astype('float32')", "F.softmax({})"),
    "{} * ({}.square().mean(-1, keepdim=True) + 1).rsqrt()",
    "{} - {}.mean([0, 1]) * 2",
    "{} + {}.mean(0)",
    "{}.sum(1, keepdim=True).expand([n, 2, n]) / 2",
    "paddle.concat([-{}[..., 2:], {}[..., :2]], -1)",
    "paddle.stack([{}[:, 1] * 2, {}[:, 0].T], 1)",
    "({} * 2).reshape([2, n, n]).transpose([1, 0, 2])",
    "F.dropout({}, 0.25)",
]


def assert_random_program_follows_eager(seed):
    choose, names, lines = random.Random(seed).choice, ["a", "b"], []
    for at in range(8):
        lines.append(f"    v{at} = {choose(FORMS).format(choose(names[-3:]), choose(names))}\n")
        names.append(f"v{at}")
    n = choose([3, 8, 20, 64])
    source = f"def f(a, b):\n    n, F = {n}, paddle.nn.functional\n{''.join(lines)}"
    function = defined(f"{source}    return v7 + v{choose(range(7))} + a * b\n")
    print(source)

    def step(a, b):
        return paddle.stack([result := function(a, b), *paddle.grad((result * b).sum(), [a, b])])

    values = np.random.default_rng(seed).uniform(-1, 1, [2, n, 2, n]).astype("float32")
    found = []
    for run in (paddle.jit.to_static(step, full_graph=True), step):
        paddle.seed(0)
        found.append(as_array(run(*(paddle.to_tensor(x, stop_gradient=False) for x in values))))
    tolerance = (2e-3 if "float16" in source else 2e-5) * np.abs(found[1]).max()
    np.testing.assert_allclose(*found, rtol=0, atol=tolerance)


@seeds(2)
def test_a_program_of_sweeps(seed):
    with watching_memory():
        assert_random_program_follows_eager(seed)


@pytest.fixture
def plain_ops(monkeypatch):
    """They are much quicker than the interpreter, so the rewrites meet more programs."""
    monkeypatch.setattr(triton, "is_sound", lambda *_: False)
    monkeypatch.setattr(Kernel, "start_compiling", lambda *_: None)


@seeds(12)
def test_a_program_of_sweeps_on_the_plain_ops(seed, plain_ops):
    assert_random_program_follows_eager(100 + seed)


def llama():
    ids = paddle.randint(30, shape=[2, 6])
    return paddle_api.llama(paddle, workloads.LlamaSize(2, 16, 2, 24, 30, (2, 6))), ids, ids


def resnet():
    return paddle_api.resnet(paddle, (4, 6, 8)), paddle.randn([4, 3, 8, 8]), paddle.arange(4)


@pytest.mark.parametrize("build", [test_seam.gpt, test_seam.mobile, llama, resnet])
def test_a_whole_step(build, device, request):
    if device.type == "cpu" and not IS_THOROUGH:
        request.getfixturevalue("plain_ops")
    with flags(cudnn_allow_tf32=False), watching_memory():
        test_seam.test_a_whole_step_is_one_region_and_trains_as_eager_mode_does(None, build)


def test_a_composed_walk_visits_what_indexing_would(rng):
    def view_of(x):
        """Its axes in any order, cut short, with gaps, or repeated."""
        x = x.permute(rng.permutation(x.ndim).tolist())
        x = x[tuple(slice(rng.choice([0, 0, 1]), None, rng.choice([1, 1, 2])) for _ in x.shape)]
        return x[..., None].expand(*x.shape, 2) if rng.random() < 0.3 else x

    def access_to(x):
        return Access(Buffer(x, 0), x.storage_offset() * 4, x.dtype, walk_of(x, range(x.ndim)))

    found = 0
    for _ in range(400):
        source = view_of(torch.empty(rng.choice([2, 4, 6], 3).tolist(), device="meta"))
        count = source.numel()
        shapes = [x for x in itertools.product(range(2, 9), repeat=2) if count % math.prod(x) == 0]
        shape = shapes[rng.integers(len(shapes))] if shapes else ()
        chosen = view_of(torch.empty(count, device="meta").view(*shape, -1))
        if not chosen.numel():
            continue
        source, chosen = access_to(source), access_to(chosen)
        try:
            result = composed(source, chosen)
        except Declined:
            continue
        expected = (offsets(source.walk) + source.offset)[
            (offsets(chosen.walk) + chosen.offset) // 4
        ]
        assert (offsets(result.walk) + result.offset).equal(expected)
        found += 1
    assert found > 100
