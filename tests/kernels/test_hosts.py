"""Native kernels on hosts that are less generous than this one."""

import os
import subprocess
import sys

import numpy as np
import pytest
from llvmlite import binding

import oarlock as paddle
from oarlock.backends.cpu.kernels import product
from oarlock.backends.cpu.native import emitter, jit
from oarlock.kernels import host

ON_SMALL_STACKS = """
import threading, numpy as np, torch, oarlock as paddle
torch.set_num_threads(2)
layer, x = paddle.nn.Linear(129, 257), paddle.randn([700, 129])
captured = paddle.jit.to_static(lambda x: layer(x))
table = paddle.nn.Embedding(5000, 64, sparse=True)
optimizer = paddle.optimizer.Momentum(1.0, 0.0, table.parameters())
is_right = []

def serve():
    is_right.append(np.allclose(captured(x).numpy(), exact, atol=1e-4))

def train():
    before = table.weight.numpy()
    table(paddle.arange(0, 5000, 2)).sum().backward()
    optimizer.step()
    is_right.append(np.allclose(before - table.weight.numpy(), [[1], [0]] * 2500, atol=1e-6))

def on_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096

exact = x.numpy().astype("float64") @ layer.weight.numpy()
threading.stack_size(128 << 10)
on_a_thread(train)
for _ in range(10):
    on_a_thread(serve)
before = resident()
for _ in range(100):
    on_a_thread(serve)
print(is_right.count(True), resident() - before < 20 << 20)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_kernels_run_on_small_stacks_and_their_memory_goes_with_the_thread():
    command, env = [sys.executable, "-c", ON_SMALL_STACKS], os.environ | {"OMP_STACKSIZE": "128K"}
    assert subprocess.check_output(command, env=env, text=True).split() == ["111", "True"]


def test_windows_gets_elf_objects(monkeypatch):
    monkeypatch.setattr(binding, "get_process_triple", lambda: "x86_64-pc-windows-msvc")
    monkeypatch.setenv("OARLOCK_TARGET", "x86-64-v3")
    monkeypatch.setattr(host, "target", host.target.__wrapped__)
    assert jit.build(emitter.emit(product.sum_tile)).startswith(b"\x7fELF")


def forbid_generated_code(monkeypatch):
    def refuse():
        raise PermissionError("cannot allocate executable memory")

    monkeypatch.setattr(binding, "check_jit_execution", refuse)


def give_coff(monkeypatch):
    monkeypatch.setattr(host, "target", lambda: host.Target("x86_64-pc-windows-msvc", "", ()))


@pytest.mark.parametrize("obstacle", [forbid_generated_code, give_coff])
def test_kernels_that_cannot_be_loaded_give_way_to_pytorchs(obstacle, monkeypatch, tmp_path):
    layer, x = paddle.nn.Linear(3, 2), paddle.ones([4, 3])
    optimizer = paddle.optimizer.SGD(0.5, layer.parameters())
    expected = layer.weight.numpy() - 2

    @paddle.jit.to_static(full_graph=True)
    def step(x):
        layer(x).sum().backward()
        optimizer.step()

    host.features()
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path))
    obstacle(monkeypatch)
    jit.compiled.cache_clear(), host.runs_native_kernels.cache_clear()
    try:
        with pytest.warns(RuntimeWarning, match="cannot be loaded") as said:
            step(x)
    finally:
        host.runs_native_kernels.cache_clear()
    assert len(said) == 1
    np.testing.assert_allclose(layer.weight.numpy(), expected, rtol=1e-6)
