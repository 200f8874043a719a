import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")


@pytest.fixture(scope="module")
def listings(tmp_path_factory):
    """The interpreter replaces Triton's compiler for a whole process, so this needs another."""
    environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton"))}
    environment.pop("TRITON_INTERPRET", None)
    command = [sys.executable, Path(__file__).with_name("compiling.py"), "80", "90"]
    return json.loads(subprocess.check_output(command, env=environment))


def test_the_kernels_compile_for_a100_and_h100_to_the_instructions_intended(listings):
    assert {name.split()[0] for name in listings} == {"sm_80", "sm_90"}
    for name, ptx in listings.items():
        assert f".target {name.split()[0]}" in ptx
        assert ".f64" not in ptx, name
        assert "loss" in name or not re.findall(r"\.ftz|\.approx|div\.full", ptx), name
    for target in ("sm_80", "sm_90"):
        # Without the promises of alignment, each element would be a store of its own.
        stores = re.findall(r"st\.global\S*", listings[f"{target} float32 update_tile"])
        assert set(stores) == {"st.global.v4.b32"}
        assert "ld.global.v4.b32" in listings[f"{target} norms sum_squares"]
