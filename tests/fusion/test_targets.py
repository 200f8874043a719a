"""The accuracy of the vector functions, and kernels for CPUs other than this one."""

import math
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from oarlock.backends.cpu.backend import CPU
from oarlock.backends.cpu.native import jit
from oarlock.core.op import OPS
from oarlock.fusion.recipes import recipe_of
from oarlock.fusion.schedule import Schedule
from oarlock.fusion.terms import Term, read
from oarlock.fusion.trace import Trace
from oarlock.kernels import host


def applied(function, x, dtype=torch.float32):
    trace = Trace(CPU)
    return Schedule(trace, [trace.evaluate(function(read(trace.input(x))), dtype)])([x])[0]


@pytest.mark.parametrize(("name", "units"), [("exp", 2), ("log", 3), ("tanh", 4), ("erf", 8)])
def test_a_vector_function_has_its_stated_accuracy(name, units):
    every_size = torch.arange(0, 2**32, 4099).int().view(torch.float32)
    special = torch.tensor([0, -0.0, math.inf, -math.inf, 88.72, 88.73, -103.9])
    x = torch.cat([every_size, special, torch.linspace(-10, 10, 100_001)])
    exact = getattr(torch, name)(x.double()).numpy()
    with np.errstate(all="ignore"):
        ours, rounded = applied(getattr(Term, name), x).numpy(), exact.astype("float32")
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(ours[~is_finite], rounded[~is_finite])
    errors = np.abs(ours[is_finite] - exact[is_finite]) / np.spacing(np.abs(rounded[is_finite]))
    assert errors.max() <= units


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_conversions_round_as_pytorchs_do(half):
    every = torch.arange(2**16).short().view(half)
    wide = applied(lambda x: x, every)
    torch.testing.assert_close(wide, every.float(), rtol=0, atol=0, equal_nan=True)
    ties = ((wide[:-1].double() + wide[1:]) / 2).float()
    x = torch.cat([wide, ties, ties.nextafter(wide[1:]), ties.nextafter(wide[:-1]), wide + 16])
    torch.testing.assert_close(
        applied(lambda x: x, x, half), x.to(half), rtol=0, atol=0, equal_nan=True
    )


ON_LESSER_CPUS = (
    "test_a_vector_function or test_conversions or test_a_step_is_all or test_broadcasting"
    " or (test_linear and (49 or 301)) or (test_attention and 300) or (test_convolution and image1)"
    " or (test_embedding and float16) or (test_depthwise and torch.float16)"
    " or (test_pooling and torch.float16) or (test_a_change_of_layout and torch.float16)"
)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs x86-64 code")
@pytest.mark.parametrize("target", ["x86-64", "x86-64-v3"])
def test_kernels_for_a_lesser_cpu_pass_too(target):
    if target == "x86-64-v3" and "avx2" not in host.features():
        pytest.skip("this CPU lacks AVX2")
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).parent, "-k", ON_LESSER_CPUS]
    run = subprocess.run(
        command, env=os.environ | {"OARLOCK_TARGET": target}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout[-3000:]


WITH_AMX = ("+avx512f", "+avx512bf16", "+f16c", "+amx-tile", "+amx-bf16")


# An object file's machine, in its ELF header.
@pytest.mark.parametrize(
    ("target", "machine"),
    [
        (host.Target("x86_64-linux-gnu", "znver4", ("+avx512f", "+avx512bf16", "+f16c")), 62),
        (host.Target("x86_64-linux-gnu", "sapphirerapids", WITH_AMX), 62),
        (host.Target("aarch64-linux-gnu", "neoverse-n1", ("+neon",)), 183),
    ],
    ids=["AVX-512", "AMX", "NEON"],
)
def test_kernels_compile_for_other_cpus(target, machine, monkeypatch):
    built = []

    def only_build(code):
        built.append(code)
        return jit.Kernel(None, 1)

    monkeypatch.setattr(host, "target", lambda: target)
    monkeypatch.setattr(host, "features", host.features.__wrapped__)
    monkeypatch.setattr(host, "has_matrix_unit", lambda: "amx-bf16" in host.features())
    monkeypatch.setattr(jit, "_loaded", only_build)
    try:
        jit.compiled.cache_clear(), jit.routine.cache_clear()
        trace = Trace(CPU)
        x = trace.input(torch.empty(70, 70, dtype=torch.bfloat16))
        sums = read(trace.product(x.T, x.T)).tanh()
        result = trace.evaluate(sums / sums.row_sum() + read(x.T), torch.float16)
        results = [trace.evaluate(read(trace.product(result, x)).double().column_sums())]
        images, weight = x.view(2, 5, 7, 70).movedim(-1, 1), x[:, :9].view(70, 1, 3, 3)
        for name, *arguments in [
            ("depthwise_conv2d", ["x", "weight"], images, weight, 2, 1, 1, 70, False),
            ("pool2d", ["x"], images, "max", [3, 3], [2, 2], 1, False, False, False, True),
        ]:
            results += recipe_of(OPS[name].backward, CPU)(trace, images[..., :3, :4], *arguments)
        Schedule(trace, results)
    finally:
        jit.compiled.cache_clear(), jit.routine.cache_clear()
    assert len(built) >= 9 and all(each[18] == machine for each in built)
