"""The flags that choose a GPU's kernels. tests/gpu checks the numbers that follow."""

import os
import subprocess
import sys

import pytest
import torch

import oarlock as paddle
from oarlock.core.flags import kernel_choices
from support.fusing import flags

CUDNN, CUBLAS = "FLAGS_cudnn_allow_tf32", "FLAGS_cublas_allow_tf32"
EMBEDDING = "FLAGS_embedding_deterministic"
backends = torch.backends


@pytest.fixture(autouse=True)
def restored():
    yield
    backends.fp32_precision = "none"
    backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32 = True, False
    paddle.set_flags({EMBEDDING: 0})


def test_the_defaults_are_paddles():
    assert paddle.get_flags([CUDNN, CUBLAS, EMBEDDING]) == {CUDNN: 1, CUBLAS: 0, EMBEDDING: 0}


def test_pytorch_follows_the_flags_under_both_of_its_spellings():
    before = kernel_choices()
    paddle.set_flags({CUDNN: False, CUBLAS: True})
    assert not backends.cudnn.allow_tf32 and backends.cudnn.conv.fp32_precision != "tf32"
    assert backends.cuda.matmul.allow_tf32 and backends.cuda.matmul.fp32_precision == "tf32"
    assert backends.mkldnn.matmul.fp32_precision != "tf32", "a CPU's products must stay exact"
    assert kernel_choices() != before


def test_the_flags_follow_pytorch_under_both_of_its_spellings():
    backends.cuda.matmul.fp32_precision, backends.cudnn.allow_tf32 = "tf32", False
    assert paddle.get_flags([CUDNN, CUBLAS]) == {CUDNN: False, CUBLAS: True}


def test_a_flag_overrides_pytorchs_wider_setting():
    backends.fp32_precision = "tf32"
    paddle.set_flags({CUDNN: False, CUBLAS: False})
    precisions = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
    assert [each.fp32_precision for each in precisions] == ["ieee"] * 3


@pytest.mark.parametrize("half", ["fp16", "bf16"])
def test_cublas_adds_up_half_products_in_float32_unless_it_is_told_otherwise(half):
    setting = torch.backends.cuda.matmul, f"allow_{half}_reduced_precision_reduction"
    with flags(gemm_use_half_precision_compute_type=True):
        assert getattr(*setting)
    assert not getattr(*setting)


def test_a_captured_function_sees_a_flag_change():
    scaled = paddle.jit.to_static(lambda x: x * paddle.get_flags(CUBLAS)[CUBLAS], full_graph=True)
    assert scaled(paddle.ones([1])).item() == 0
    paddle.set_flags({CUBLAS: True})
    assert scaled(paddle.ones([1])).item() == 1


def test_importing_takes_the_environment_and_otherwise_leaves_pytorch_alone():
    script = f"""
import torch
torch.backends.cuda.matmul.fp32_precision = "tf32"
import oarlock
print(torch.backends.cudnn.allow_tf32, *oarlock.get_flags([{CUBLAS!r}, {EMBEDDING!r}]).values())
"""
    environment = os.environ | {CUDNN: "0", EMBEDDING: "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == ["False", "True", "1"]
