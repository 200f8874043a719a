"""A sample of the kernels, or with `OARLOCK_ALL_KERNELS` set all, compiled for A100 and H100."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """The interpreter replaces Triton's compiler for a whole process, so this needs another."""
    environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton"))}
    environment.pop("TRITON_INTERPRET", None)
    environment |= {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": ""}
    which = "all" if os.environ.get("OARLOCK_ALL_KERNELS") else "sample"
    command = [sys.executable, Path(__file__).with_name("compiling.py"), which, "80", "90"]
    return json.loads(subprocess.check_output(command, env=environment))


def listings(kernels, label, name=""):
    found = [x["ptx"] for x in kernels if x["label"] == label and name in x["name"]]
    assert found
    return found


def test_they_compile_for_both_and_keep_to_their_registers(kernels):
    assert {each["capability"] for each in kernels} == {80, 90}
    for each in kernels:
        assert f".target sm_{each['capability']}" in each["ptx"]
        assert each["spilled"] <= 32, (each["label"], each["name"])  # In bytes.


def test_the_optimizer_computes_exactly_and_without_float64(kernels):
    formats = {"float16", "bfloat16", "int8"} & {each["label"] for each in kernels}
    for label in ("norms", "float32", "int4", *formats):
        for ptx in listings(kernels, label):
            assert not re.findall(r"\.f64|\.ftz|\.approx|div\.full", ptx), label


@pytest.mark.parametrize(("label", "name"), [("float32", "update_tile"), ("long softmax", "")])
def test_a_thread_stores_several_elements_at_once(kernels, label, name):
    """Without the promises of alignment, each element would be a store of its own."""
    for ptx in listings(kernels, label, name):
        assert all(".v" in each for each in re.findall(r"st\.global\S*", ptx))


def test_a_thread_loads_sixteen_bytes_at_once(kernels):
    for label, name in ("norms", "sum_squares"), ("gelu", "add_gelu"), ("layer norm", "norm_back"):
        assert "ld.global.v4.b32" in listings(kernels, label, name)[0], label


def test_no_product_is_contracted_with_a_sum(kernels):
    """Unless an instruction names its rounding, the assembler may fuse it with the next."""
    for ptx in listings(kernels, "layer norm"):
        assert not re.findall(r"fma\.|mul\.f32", ptx)
    assert "mul.rn.f32" in listings(kernels, "layer norm")[0]
