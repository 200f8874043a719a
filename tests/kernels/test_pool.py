"""The pool that keeps tensors' memory between training steps."""

import json
import os
import platform
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import oarlock as paddle

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="no pool on this host"
)

MEASURE = """
import ctypes, json, resource, numpy as np, oarlock as paddle
ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # No huge pages, which would hide faults.

def resident():
    return int(open("/proc/self/statm").read().split()[1]) >> 8

def kept_after(make):
    before = resident()
    make()
    return resident() - before

def faults_of_step():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    x = paddle.ones([1], "float32")
    x.stop_gradient = False
    (x.expand([10 << 20]) * 2).sum().backward()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

found = {"faults": [faults_of_step() for _ in range(5)]}
found["arrays"] = kept_after(lambda: [np.ones(5 << 20) for _ in range(4)])
found["tensor"] = kept_after(lambda: paddle.ones([100 << 20]))
found["emptied"] = kept_after(paddle.device.cuda.empty_cache)
print(json.dumps(found))
"""


def test_steps_reuse_their_pages_and_other_memory_is_returned():
    env = {key: value for key, value in os.environ.items() if not key.startswith("MALLOC_")}
    found = json.loads(subprocess.check_output([sys.executable, "-c", MEASURE], env=env))
    assert found["faults"][0] > 10_000 and found["faults"][-1] < 200
    assert found["arrays"] < 10 and found["tensor"] < 10 and found["emptied"] < -70


def train():
    paddle.to_tensor(1.0, stop_gradient=False).exp().backward()


def test_threads_never_get_memory_that_is_in_use():
    shared = []

    def churn(seed):
        choose = random.Random(seed)
        for turn in range(400):
            mark = seed * 1000 + turn
            shared.append((mark, torch.full([choose.randrange(20_000, 200_000)], mark)))
            if len(shared) > 40:
                mark, tensor = shared.pop(choose.randrange(30))
                assert tensor.data_ptr() % 64 == 0 and tensor.min() == mark == tensor.max()
            if turn % 50 == 0:
                train() if turn % 100 == 0 else paddle.device.cuda.empty_cache()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(4)))


def test_pytorchs_own_errors_and_work_memory_pass_through():
    images, kernel = torch.rand(8, 16, 40, 40), torch.rand(32, 16, 3, 3)
    exact = torch.conv2d(images.double(), kernel.double()).float()
    for _ in range(3):
        train()
        torch.testing.assert_close(torch.conv2d(images, kernel), exact)
    with pytest.raises(RuntimeError, match="allocate"):
        torch.empty(1 << 60, dtype=torch.uint8)
