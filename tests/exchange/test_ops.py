"""Every case of the op table, through a model file in each direction, with real Paddle."""

import re
import warnings

import pytest

import oarlock as paddle
from exchange.running import export_call, run_model
from oarlock.core.errors import OarlockWarning
from ops.harness import all_cases
from ops.test_cases import assert_close
from support.real_paddle import RealPaddleError

# A model is saved in eval mode and takes no gradients, so these mean something else in a file.
TRAINING = ("ops.keep", "_keeping", "True, 0.7", "paddle.grad")
CASES = [x for _, x in all_cases() if x.inputs and not any(each in x.call for each in TRAINING)]
# Our ops that only our own dialect holds, and Paddle's that we refuse. Most serve training alone.
UNWRITTEN = """
    across_ranks shared_input split_cross_entropy
    adaptive_log_softmax_with_loss all_gather all_reduce_ any_non_finite as_strided
    average_gradients_ binomial block_diag broadcast_ cartesian_prod check_numerics
    cholesky_inverse clamp_gradient class_center_sample clip_factors combinations cond corrcoef
    cosine_embedding_loss cov csr_mask dice_loss eig eigvals embedding_renorm_ fractional_max_pool
    float8_linear float8_saved_input float8_weight_gradient
    frexp gaussian_nll_loss gcd hinge_embedding_loss histogram_bin_edges histogramdd
    householder_product istft joint_norm l2_norms lcm linear_cross_entropy lstsq lu lu_solve
    matrix_exp matrix_rank multi_label_margin_loss multi_label_soft_margin_loss multi_margin_loss
    nanmedian nanquantile norms_of_wholes npair_loss optimizer_step_ ormqr orthonormalize
    padded_positions pdist
    pinv poisson_nll_loss quantile range_v2 refined_weight scale_gradient scale_gradient_
    sharded_step_ sketched_svd strided_view sum_to sync_batch_norm_ truncated_normal_quantile
    update_loss_scaling_ vander view_dtype warpctc warprnnt weight_residual with_angular_margin
"""
UNREAD = """
    check_numerics class_center_sample eig eigvals fractional_max_pool2d lstsq lu lu_unpack range_v2
    warpctc warprnnt
"""


def assert_gives(found, case, chosen):
    expected = case.run()[0][chosen]
    assert len(found) == len(expected)
    for (dtype, ours), (label, theirs) in zip(found, expected, strict=True):
        assert (dtype, ours.shape) == (label, theirs.shape)
        if not case.random:
            assert_close(ours, theirs, max(case.tolerance, 1e-4), "output")


def each_part(case, is_whole):
    """Tries all the outputs, and then each alone if an op without a mapping hid the others."""
    if not is_whole(slice(None)) and (count := len(case.run()[0])) > 1:
        for at in range(count):
            is_whole(slice(at, at + 1))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_what_we_write_means_the_same_here_and_in_paddle(case, tmp_path, real_paddle):
    prefix = str(tmp_path / "model")

    def is_written(chosen):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", OarlockWarning)
            export_call(paddle, case.call, case.inputs, prefix, chosen)
        assert_gives(run_model(paddle, prefix, case.inputs), case, chosen)
        refusal = re.search(r"no form for (\w+) at .*", " ".join(str(x.message) for x in caught))
        if refusal is None:
            assert_gives(real_paddle(run_model, prefix, case.inputs), case, chosen)
        else:
            assert refusal[1] in UNWRITTEN.split() or "_backward" in refusal[1], refusal[0]
        return refusal is None

    each_part(case, is_written)


@pytest.mark.parametrize("is_pir", [True, False], ids=["json", "pdmodel"])
@pytest.mark.parametrize("case", [each for each in CASES if each.reference is None], ids=str)
def test_what_paddle_writes_means_the_same_here(case, is_pir, tmp_path, real_paddle):
    prefix = str(tmp_path / "model")

    def is_read(chosen):
        try:
            real_paddle(export_call, case.call, case.inputs, prefix, chosen, is_pir)
            assert_gives(real_paddle(run_model, prefix, case.inputs, is_pir), case, chosen)
        except (RealPaddleError, AssertionError, EOFError):
            pytest.skip("Paddle's own export of it fails, or differs from its eager result")
        try:
            found = run_model(paddle, prefix, case.inputs)
        except ValueError as error:
            assert set(str(error).partition("lacks: ")[2].split(", ")) <= set(UNREAD.split()), error
            return False
        assert_gives(found, case, chosen)
        return True

    each_part(case, is_read)
