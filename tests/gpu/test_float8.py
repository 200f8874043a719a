"""float8 layers on the GPU's back end, with its instructions and without."""

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.kernels import scaled_product
from support import float8_model
from support.float8_layers import (
    assert_close,
    in_bfloat16,
    in_float32,
    operands,
    run,
    under_auto_cast,
)
from support.fusing import watching

pytest.importorskip("triton")

SCALED_MM = torch.nn.functional.scaled_mm
each_recipe = pytest.mark.parametrize("recipe", ["tensor", "block"])


def block_product(x, y, x_scales, x_kind, y_scales, y_kind, bias, output_dtype):
    """What PyTorch's scaled product is said to compute, after its checks for a GPU."""

    def on_meta(x):
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")

    SCALED_MM(on_meta(x), on_meta(y), on_meta(x_scales), x_kind, on_meta(y_scales), y_kind)
    is_weight = y_kind == torch.nn.functional.ScalingType.BlockWise128x128
    y_scales = y_scales[: len(y) // 128].repeat_interleave(128, 1) if is_weight else y_scales.T
    left = x.double() * x_scales.repeat_interleave(128, 1)
    assert bias is None
    return (left @ (y.double() * y_scales.repeat_interleave(128, 0))).to(output_dtype)


@pytest.fixture
def scaled_calls(recipe, device, monkeypatch):
    """Has the CPU stand in for a GPU with the instructions. It lists the calls of those."""
    if device.type != "cpu" and not scaled_product.has_instructions(device, recipe == "block"):
        pytest.skip("this GPU lacks the instructions")
    if (device.type, recipe) == ("cpu", "tensor") and torch.__version__ < "2.13":
        pytest.skip("this PyTorch has no scaled product for a CPU")
    calls, product = [], block_product if (recipe, device.type) == ("block", "cpu") else SCALED_MM

    def counted(x, y, *arguments, **options):
        assert x.stride(1) == y.stride(0) == 1 and len(y) % 16 == y.size(1) % 16 == 0
        calls.append((x.data_ptr(), y.data_ptr()))
        return product(x, y, *arguments, **options)

    monkeypatch.setattr(scaled_product, "has_instructions", lambda at, _: at.type == device.type)
    monkeypatch.setattr(torch.nn.functional, "scaled_mm", counted)
    return calls


@each_recipe
@pytest.mark.parametrize("mode", ["eager", "captured"])
def test_the_scaled_product_takes_any_sizes(mode, recipe, scaled_calls, device):
    given = operands((2, 5, 130), 19)
    found = run(mode, in_float32(recipe, is_transposed=True), *given)
    assert len(scaled_calls) == 3
    # Tensor cores add up in fewer bits than float32 has.
    assert_close(found, float8_model.linear(recipe, *given), 2e-6 if device.type == "cpu" else 2e-3)


@each_recipe
def test_sweeps_write_the_operands_that_it_reads(recipe, scaled_calls, monkeypatch):
    given = in_bfloat16(operands((128, 128), 128))
    written, call = [], scaled_product.by_instructions

    def noted(left, right, *rest):
        written.append((left.codes.data_ptr(), right.codes.data_ptr()))
        return call(left, right, *rest)

    monkeypatch.setattr(scaled_product, "by_instructions", noted)
    with watching() as (_, alone):
        found = run("captured", under_auto_cast(recipe), *given)
    assert scaled_calls == written
    products = [each for each in alone if each != "share_data"]
    assert sorted(products) == ["float8_linear", "float8_linear", "float8_weight_gradient"]
    assert_close(found, float8_model.linear(recipe, *given), 2**-7)


@each_recipe
def test_other_gpus_multiply_what_the_codes_stand_for(recipe, monkeypatch):
    monkeypatch.setattr(scaled_product, "has_instructions", lambda *_: False)
    given = operands((9, 130), 20)
    with watching() as (_, alone):
        found = run("captured", in_float32(recipe), *given)
    assert not alone
    assert_close(found, float8_model.linear(recipe, *given))
    given[0][1, 2] = np.inf
    y, _, of_weight, _ = run("captured", under_auto_cast(recipe), *given)
    assert np.isnan(y[1]).all() and np.isnan(of_weight[2]).all()


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_a_kernel_reads_and_writes_every_code(dtype):
    codes = paddle.arange(256).astype("uint8").view(dtype)

    def copied(x):
        return x.astype("float32") * 1.0, paddle.concat([x, x])

    wide, twice = paddle.jit.to_static(copied, full_graph=True)(codes)
    np.testing.assert_equal([wide.tolist(), twice.tolist()], [codes.tolist(), codes.tolist() * 2])
