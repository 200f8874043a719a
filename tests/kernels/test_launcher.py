import functools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.backends.cpu.kernels import norms
from oarlock.backends.cpu.native import jit, launcher
from oarlock.backends.cpu.native.tables import CHUNK
from oarlock.core import caches
from oarlock.kernels import host


def trained(seed):
    weight = paddle.create_parameter([600, 500], "float32")
    weight.set_value(np.zeros([600, 500], np.float32))
    clip = paddle.nn.ClipGradByGlobalNorm(1.0)
    optimizer = paddle.optimizer.AdamW(0.1, parameters=[weight], grad_clip=clip)
    random = np.random.default_rng(seed)
    for _ in range(5):
        weight.grad = paddle.to_tensor(random.standard_normal([600, 500], np.float32))
        optimizer.step()
    return weight.numpy()


def test_several_python_threads_step_at_once(two_threads):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(trained, range(4)))
    for seed, result in enumerate(results):
        np.testing.assert_array_equal(result, trained(seed))
    assert torch.get_num_threads() == 2


def test_without_an_openmp_team_new_threads_give_the_same_bits(two_threads, monkeypatch):
    expected = trained(0)
    monkeypatch.setattr(launcher, "openmp_team", lambda: None)
    np.testing.assert_array_equal(trained(0), expected)


def test_a_cpu_without_native_kernels_gives_the_same_result(monkeypatch):
    expected = trained(0)
    monkeypatch.setattr(host, "runs_native_kernels", lambda: False)
    monkeypatch.setattr(launcher, "array", None)
    np.testing.assert_allclose(trained(0), expected, atol=1e-5)


FORK = """
import os, signal, torch, oarlock as paddle
torch.set_num_threads(2)
model = paddle.nn.Linear(600, 500)
optimizer = paddle.optimizer.Adam(0.1, parameters=model.parameters())
def step():
    model(paddle.ones([200, 600])).mean().backward()
    optimizer.step()
    optimizer.clear_grad()
    print(round(float(model.bias[0]), 3), flush=True)
FIRST
if os.fork() == 0:
    signal.alarm(60)
    step()
    os._exit(0)
os.wait()
step()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    "first, expected",
    [
        ("step()", ["-0.1", "-0.2", "-0.2"]),
        ("model(paddle.ones([900, 600])) + 1", ["-0.1", "-0.1"]),
    ],
)
def test_a_forked_child_trains_after_its_parent_used_threads(first, expected):
    script = FORK.replace("FIRST", first)
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120).split()
        == expected
    )


def test_autograd_hears_of_a_native_write():
    layer, x = paddle.nn.Linear(2, 2), paddle.to_tensor([[1.0, 2.0]], stop_gradient=False)
    optimizer = paddle.optimizer.SGD(parameters=layer.parameters())
    layer(x).sum().backward()
    loss = layer(x).sum()
    optimizer.step()
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


class TestDiskCache:
    @pytest.fixture(autouse=True)
    def directory(self, tmp_path, monkeypatch):
        monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path))
        self.builds = []
        build = jit.build
        monkeypatch.setattr(jit, "build", lambda text: self.builds.append(text) or build(text))

    def norm_in_a_new_process(self):
        jit.compiled.cache_clear()
        # Two chunks take two kernels.
        return norms.l2_norms([torch.tensor([3.0, *[0.0] * CHUNK, 4.0])]).item()

    def test_a_kernel_is_built_once(self):
        assert self.norm_in_a_new_process() == self.norm_in_a_new_process() == 5
        assert len(self.builds) == len(set(self.builds)) == 2

    def test_a_damaged_file_is_built_again(self, tmp_path):
        self.norm_in_a_new_process()
        first, *others = tmp_path.iterdir()
        first.write_bytes(b"")
        for each in others:
            each.write_bytes(each.read_bytes()[:-1])
        assert self.norm_in_a_new_process() == 5 and len(self.builds) == 4

    def test_other_source_takes_a_kernel_only_by_its_text(self, monkeypatch):
        self.norm_in_a_new_process()
        written, emit = [], jit.emit

        def counted(body):
            written.append(body)
            return emit(body)

        monkeypatch.setattr(jit, "emit", functools.wraps(emit)(counted))
        assert self.norm_in_a_new_process() == 5 and not written
        monkeypatch.setattr(caches, "installation", lambda: "another")
        assert self.norm_in_a_new_process() == 5 and len(written) == len(self.builds) == 2

    def test_a_directory_that_cannot_be_made_is_no_error(self, tmp_path, monkeypatch):
        (tmp_path / "file").touch()
        monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path / "file" / "cache"))
        assert self.norm_in_a_new_process() == 5
