"""Every case of the op table, written as ONNX and run by ONNX Runtime."""

import re

import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

import oarlock as paddle
from exchange.onnx_running import run_onnx
from exchange.running import export_call
from exchange.test_geometries import assert_eagers, drawn_case
from exchange.test_ops import CASES, UNWRITTEN, assert_gives, each_part

# Paddle's files hold these, and ONNX's do not.
LACKING = """
    bce_loss box_coder cholesky cholesky_solve deformable_conv determinant digamma
    distribute_fpn_proposals eigh eigvalsh erfinv frame gammainc gammaincc gather_tree
    generate_proposals histogram i0 i0e i1 i1e inverse kldiv_loss lgamma log_loss lu_unpack
    matrix_nms matrix_power mode multiclass_nms multigammaln nextafter overlap_add poisson polygamma
    prior_box psroi_pool qr reduce_as renorm roi_pool shard_index slogdet solve standard_gamma svd
    svdvals triangular_solve unique_consecutive viterbi_decode yolo_loss
"""
REASONS = "is complex|is a tensor|has groups|has polygons|has normalized"


def is_expected(refusal):
    name = refusal.split()[0]
    is_listed = name in (LACKING + UNWRITTEN).split() or "_backward" in name
    return is_listed or re.search(REASONS, refusal) is not None


@pytest.mark.filterwarnings("ignore:Paddle has no form")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_onnx_runtime_gives_the_eager_result(case, tmp_path):
    prefix, path = str(tmp_path / "model"), tmp_path / "model.onnx"

    def is_written(chosen):
        export_call(paddle, case.call, case.inputs, prefix, chosen)
        try:
            paddle.onnx.convert(prefix, path, check=False)
        except ValueError as error:
            _, *refusals = str(error).splitlines()
            if not (refusals and all(map(is_expected, refusals))):
                raise
            return False
        onnx.checker.check_model(path, full_check=True)
        try:
            found = run_onnx(path, case.inputs)
        except runtime.NotImplemented:
            assert "float64" in dict(case.run()[0][chosen]), "only float64 may lack a kernel"
            return False
        assert_gives([(each.dtype.name, each) for each in found], case, chosen)
        return True

    each_part(case, is_written)


@pytest.mark.parametrize("seed", range(60))
def test_random_geometries_are_right_at_unknown_sizes(seed, tmp_path):
    (call, arrays, shapes), prefix = drawn_case(seed), str(tmp_path / "model")
    export_call(paddle, call, arrays, prefix, slice(None), True, shapes)
    paddle.onnx.convert(prefix, path := tmp_path / "model.onnx", check=False)
    assert_eagers([(x.dtype.name, x) for x in run_onnx(path, arrays)], call, arrays)
