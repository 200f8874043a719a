"""What a comparison with Paddle cannot show: distributions, extremes and refusals."""

import math

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock import nn
from oarlock.nn import functional as F

T = paddle.to_tensor


@pytest.mark.parametrize("drop", [F.alpha_dropout, F.feature_alpha_dropout])
def test_alpha_dropout_keeps_the_mean_and_the_variance(drop):
    y = drop(paddle.randn([200, 200]), 0.3).numpy()
    values, counts = np.unique(y, return_counts=True)
    assert (y.mean(), y.var(), counts.max() / y.size) == pytest.approx((0, 1, 0.3), abs=0.03)
    assert values[counts.argmax()] < 0 and not drop(paddle.ones([2, 2]), 1.0).numpy().any()


@pytest.mark.parametrize("drop", [F.dropout1d, F.feature_alpha_dropout])
def test_channel_dropouts_drop_whole_channels(drop):
    y = drop(paddle.ones([8, 8, 8])).numpy()
    assert [axis for axis in range(3) if not np.ptp(y, axis).any()] == [2]


def test_rrelu_draws_each_slope_from_its_range():
    slopes = -F.rrelu(-paddle.ones([5000]), 0.2, 0.4).numpy()
    assert np.quantile(slopes, [0, 0.5, 1]) == pytest.approx([0.2, 0.3, 0.4], abs=0.01)


def test_hard_gumbel_softmax_draws_classes_by_their_probability():
    draws = F.gumbel_softmax(T([0.1, 0.2, 0.7]).log().tile([5000, 1]), 0.5, hard=True).numpy()
    assert set(draws.flat) == {0, 1}
    assert draws.mean(0) == pytest.approx([0.1, 0.2, 0.7], abs=0.02)


@pytest.mark.parametrize("samples", [1, 6])
def test_class_center_sample_keeps_the_labels_classes(samples):
    renumbered, chosen = F.class_center_sample(T([7, 3, 7]), 9, samples)
    assert chosen[renumbered].tolist() == [7, 3, 7] and chosen[:2].tolist() == [3, 7]
    assert len(set(chosen.tolist())) == len(chosen) == max(samples, 2)


def test_fractional_windows_match_paddle_for_many_sizes(same_as_paddle):
    def run(paddle):
        rng, results = np.random.default_rng(0), []
        for _ in range(100):
            size, window = int(rng.integers(6, 30)), [None, 2, 3][rng.integers(3)]
            x = paddle.to_tensor(np.float32(rng.normal(size=(1, 1, size, size))))
            count, u = int(rng.integers(2, size - 2)), float(rng.uniform(0.01, 0.99))
            results += paddle.nn.functional.fractional_max_pool2d(x, count, window, u, True)
        return results

    same_as_paddle(run)


def test_resizing_matches_paddle_for_many_sizes(same_as_paddle):
    def run(paddle):
        rng, results = np.random.default_rng(0), []
        for trial in range(300):
            mode = ("nearest", "bilinear", "bicubic")[trial % 3]
            x = paddle.to_tensor(np.float32(rng.normal(size=(1, 1, *rng.integers(2, 30, 2)))))
            size, scale = (
                rng.integers(1, 50, 2).tolist(),
                rng.uniform(0.5, 2.3, 2).round(1).tolist(),
            )
            target = (size, None) if trial % 2 else (None, scale)
            alignment = (mode != "nearest" and bool(rng.random() < 0.3), int(rng.integers(2)))
            results.append(paddle.nn.functional.interpolate(x, *target, mode, *alignment))
        return results

    same_as_paddle(run, atol=5e-5)


def test_integer_masks_are_resized_as_in_paddle(same_as_paddle):
    def run(paddle):
        mask = paddle.arange(35).reshape([1, 1, 5, 7]) + 2**40
        return [paddle.nn.functional.interpolate(mask, size) for size in ([3, 3], [10, 16])]

    same_as_paddle(run, rtol=0, atol=0)


def test_adaptive_softmax_gives_a_distribution_and_trains_its_tails():
    layer, x, label = nn.AdaptiveLogSoftmaxWithLoss(16, 7, [2, 4]), paddle.randn([3, 16]), [0, 3, 6]
    (picked, loss), table = layer(x, T(label)), layer.log_prob(x).numpy()
    np.testing.assert_allclose(np.exp(table).sum(1), 1, 1e-5)
    np.testing.assert_allclose(picked.numpy(), table[range(3), label], 1e-5)
    assert layer.predict(x).tolist() == table.argmax(1).tolist()
    loss.backward()
    assert [each.grad.numpy().any() for each in layer.parameters()] == [True] * 5


def test_a_sparse_tree_has_the_dense_gradient():
    def gradient(is_sparse):
        weight = T(np.float32(np.arange(8).reshape(4, 2)) / 8, stop_gradient=False)
        F.hsigmoid_loss(paddle.ones([2, 2]), T([0, 1]), 5, weight, is_sparse=is_sparse).backward()
        return weight.grad

    assert gradient(True).is_selected_rows() and gradient(True).tolist() == gradient(False).tolist()


def test_the_transducer_sums_over_every_alignment(rng):
    logits = rng.normal(size=(1, 2, 2, 3))
    p = torch.tensor(logits[0]).softmax(-1).numpy()
    total = (p[0, 0, 1] * p[0, 1, 0] + p[0, 0, 0] * p[1, 0, 1]) * p[1, 1, 0]
    assert F.rnnt_loss(T(logits), T([[1]]), T([2]), T([1])).item() == pytest.approx(
        -math.log(total)
    )


@pytest.mark.parametrize(
    "source",
    [
        "F.soft_margin_loss(x * 500, -paddle.ones([2, 3]))",
        "F.sigmoid_focal_loss(x * 500, paddle.ones([2, 3]), gamma=0.5)",
        "F.cosine_similarity(x * 0, x)",
        "F.lp_pool1d((x * 0).unsqueeze(0), 2, 2)",
        "F.margin_cross_entropy(x, T([0, 1]))",
        "F.ctc_loss(x.unsqueeze(1), T([[1]]), T([2]), T([0]))",
        "F.affine_grid(x.unsqueeze(0), [1, 1, 1, 1])",
    ],
)
def test_extremes_give_finite_values_and_gradients(source):
    x = T(np.ones((2, 3), "float32"), stop_gradient=False)
    result = eval(source)
    result.backward()
    assert result.isfinite().all() and x.grad.isfinite().all()


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        ("F.interpolate(x)", ValueError, "exactly one"),
        ("F.interpolate(x, [2, 2], mode='linear')", ValueError, "3 axes"),
        ("F.interpolate(x, scale_factor=0.1)", ValueError, "at least 1"),
        ("F.interpolate(x, [1, 2, 3])", ValueError, "one number or 2"),
        ("nn.Conv2DTranspose(2, 2, 3, 2)(x, [20, 9])", ValueError, "output_size"),
        ("nn.Conv2DTranspose(2, 2, 3, 2, 0, 2)(x)", ValueError, "output_padding"),
        ("F.grid_sample(x, x[..., :2], 'cubic')", ValueError, "mode"),
        ("F.grid_sample(x, x[..., :2], padding_mode='wrap')", ValueError, "padding_mode"),
        ("F.affine_grid(x[0], [2, 1, 3, 3])", ValueError, "theta"),
        ("F.unfold(x, 2, paddings=[1, 1, 1])", ValueError, "paddings"),
        ("F.pixel_shuffle(x, 2)", ValueError, "divisible"),
        ("F.temporal_shift(x, 2)", ValueError, "clips"),
        ("F.maxout(x, 3)", ValueError, "runs of 3"),
        ("F.rrelu(x, 0.5, 0.2)", ValueError, "upper"),
        ("F.lp_pool2d(x, 0, 2)", ValueError, "norm_type"),
        ("F.max_unpool2d(x, x.astype('int32') * 99, 2)", ValueError, "index 99 is out of range"),
        ("F.max_unpool2d(x, x.astype('int32'), 2, output_size=[8, 11])", ValueError, "stride"),
        ("F.fractional_max_pool2d(x, 5)", ValueError, "do not fit"),
        ("F.ctc_loss(x[0], T([[4]] * 4), T([2] * 4), T([1] * 4))", ValueError, "labels must"),
        ("F.ctc_loss(x[0], T([[1]] * 4), T([3] * 4), T([1] * 4))", ValueError, "input_lengths"),
        ("F.ctc_loss(x[0], T([[1]] * 4), T([2] * 4), T([1] * 3))", ValueError, "batch of 4"),
        ("F.gaussian_nll_loss(x, x, -x)", ValueError, "negative"),
        ("F.multi_margin_loss(x[0, 0], T([0, 1, 2, 4]))", ValueError, "out of range"),
        ("F.multi_label_margin_loss(x[0, 0, :1], T([[0, -2, 1, 1]]))", ValueError, "out of range"),
        ("nn.HSigmoidLoss(4, 3)(x[0, 0, :1], T([3]))", ValueError, "out of range"),
        ("nn.HSigmoidLoss(4, 3)(x[0, 0, :1], T([-1]))", ValueError, "out of range"),
        ("nn.AdaptiveLogSoftmaxWithLoss(4, 3, [1])(x[0, 0, :1], T([3]))", ValueError, "between"),
        ("nn.AdaptiveLogSoftmaxWithLoss(4, 3, [2, 1])", ValueError, "rise"),
        ("F.flash_attn_qkvpacked(x)", ValueError, "5 axes"),
        (
            "F.flashmask_attention(x, x, x, dropout=0.1, fixed_seed_offset=x)",
            NotImplementedError,
            "seed",
        ),
        (
            "F.flash_attention.flash_attn_unpadded(*x, T([0, 2]), T([0, 2]), 1, 2, 1)",
            ValueError,
            "cu_seqlens",
        ),
    ],
)
def test_bad_input(source, error, words):
    with pytest.raises(error, match=words):
        eval(source, globals(), {"x": paddle.ones([3, 2, 4, 4])})


def masked_alignment(paddle, name, mask):
    """The losses and their gradient, with one label ruled out in one place."""
    F, rng = paddle.nn.functional, np.random.default_rng(0)
    scores = rng.normal(size=(2, 4, 3, 4) if name == "rnnt" else (4, 2, 4)).astype("float32")
    scores[(0, 1, 0, 1) if name == "rnnt" else (1, 0, 1)] = mask
    x = paddle.to_tensor(scores, stop_gradient=False)
    ids = [paddle.to_tensor(each, "int32") for each in ([[1, 2], [3, 0]], [4, 2], [2, 1])]
    if name == "rnnt":
        losses = F.rnnt_loss(F.log_softmax(x), *ids, reduction="none")
    else:
        losses = F.ctc_loss(x, ids[0], *(each.astype("int64") for each in ids[1:]), 0, "none")
    losses.sum().backward()
    return losses.numpy(), x.grad.numpy()


@pytest.mark.parametrize("name", ["ctc", "rnnt"])
@pytest.mark.parametrize("mask", [-1e4, -1e9, -np.inf])
def test_a_masked_score_spoils_no_other_alignment(name, mask, real_paddle):
    expected = real_paddle(masked_alignment, name, -60.0)
    for found, wanted in zip(masked_alignment(paddle, name, mask), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-5)
