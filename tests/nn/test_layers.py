"""Each built-in layer against real Paddle: names, outputs, gradients and state."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.nn import functional as F


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    "source",
    [
        "MSELoss(r)(x, y)",
        "MSELoss(r)(x, y[0])",
        "L1Loss(r)(x, y)",
        "SmoothL1Loss(r, 2.0)(x, y)",
        "SmoothL1Loss(r, 2.0, False)(x, y)",
        "BCELoss(w, r)(Sigmoid()(x), y)",
        "BCEWithLogitsLoss(w, r)(x, y)",
        "BCEWithLogitsLoss(None, r, w)(x, y)",
        "BCEWithLogitsLoss(None, r)(x[0], T([1.0, -100.0, 0.0]))",
        "KLDivLoss(r)(x, y - 0.3)",
        "KLDivLoss(r.replace('mean', 'batchmean'), True)(x, y)",
        "NLLLoss(None, -100, r)(x, T([0, -100, 2, 1]))",
        "NLLLoss(w, 1, r)(x, T([[0], [1], [2], [2]]))",
        "NLLLoss(w, 1, r)(x, T([1, 1, 1, 1]))",
        "NLLLoss(w, -100, r)(x.reshape([2, 3, 2]), T([[0, 1], [2, -100]]))",
        "CrossEntropyLoss(w, 1, r)(x, T([0, 1, 2, 2]))",
        "CrossEntropyLoss(reduction=r, label_smoothing=0.1)(x, T([0, 1, 2, 2]))",
    ],
)
def test_loss_matches_paddle(same_as_paddle, rng, source, reduction):
    def run(paddle, source, r, x, y):
        T = paddle.to_tensor
        x = T(x, stop_gradient=False)
        names = {"T": T, "r": r, "x": x, "y": T(y), "w": T([0.5, 1.0, 3.0])}
        loss = eval(source, names | vars(paddle.nn))
        loss.backward()
        return loss, x.grad

    x, y = rng.uniform(-4, 4, (4, 3)), rng.uniform(0, 1, (4, 3))
    same_as_paddle(run, source, reduction, x.astype("float32"), y.astype("float32"), rtol=1e-4)


@pytest.mark.parametrize("name", ["relu", "relu6", "leaky_relu", "elu", "hardswish", "hardsigmoid"])
def test_gradients_at_corners_match_paddle(same_as_paddle, name):
    def run(paddle, name):
        x = paddle.to_tensor([-3.0, 0.0, 3.0, 6.0], stop_gradient=False)
        getattr(paddle.nn.functional, name)(x).backward()
        return x.grad

    same_as_paddle(run, name)


def test_embedding_and_one_hot_match_paddle(same_as_paddle):
    def run(paddle):
        layer = paddle.nn.Embedding(4, 2, -1, weight_attr=paddle.nn.initializer.Constant(2.0))
        ids = paddle.to_tensor([[0, 3], [1, 1]])
        rows = layer(ids)
        rows.backward()
        one_hot = paddle.nn.functional.one_hot
        return layer.weight, rows, layer.weight.grad, one_hot(ids, 5), one_hot(ids)

    same_as_paddle(run)


def test_a_given_embedding_table_loses_its_padding_row(same_as_paddle):
    same_as_paddle("lambda p: p.nn.Embedding(3, 2, 1, _weight=p.ones([3, 2])).weight")


def test_embedding_takes_a_given_weight_and_can_be_sparse():
    table = paddle.to_tensor([[1.0], [2.0]], "float64")
    frozen = nn.Embedding(2, 1, _weight=table, _freeze=True)
    assert frozen(paddle.to_tensor([1])).tolist() == [[2.0]] and not frozen.weight.trainable
    sparse = nn.Embedding(2, 1, sparse=True)
    sparse(paddle.to_tensor([1])).backward()
    assert sparse.weight.grad._data.is_sparse


@pytest.mark.parametrize(
    "function", [lambda x: F.group_norm(x, 2), lambda x: F.normalize(x, epsilon=2.0)]
)
def test_gradients_that_paddle_gets_wrong_match_finite_differences(rng, function):
    point, direction, seed = (paddle.to_tensor(each) for each in rng.normal(size=(3, 2, 4, 3)))
    change = (function(point + 1e-6 * direction) - function(point - 1e-6 * direction)) / 2e-6
    point.stop_gradient = False
    function(point).backward(seed)
    assert (point.grad * direction).sum().item() == pytest.approx((change * seed).sum().item())


def test_pooling_where_paddle_gives_nan_or_drops_the_padding():
    x = paddle.to_tensor([[[0.0, 1, 2, 3, 4]]])
    assert F.avg_pool1d(x, 2, 2, 1, ceil_mode=True).tolist() == [[[0, 1.5, 3.5, 0]]]
    assert F.max_pool1d(x, 2, 2, "SAME", return_mask=True)[1].tolist() == [[[1, 3, 4]]]
    assert F.max_pool1d(x, 2, 2, 1, True, True)[1].tolist() == [[[0, 2, 4, -1]]]


@pytest.mark.parametrize(("mode", "kept"), [("upscale_in_train", 4.0), ("downscale_in_infer", 1.0)])
def test_dropout_rate_scale_and_gradient(mode, kept):
    x = paddle.to_tensor(np.ones(20000, "float32"), stop_gradient=False)
    layer = nn.Dropout(0.75, mode=mode)
    y = layer(x)
    y.backward()
    assert set(y.tolist()) == {0.0, kept} and x.grad.tolist() == y.tolist()
    assert np.mean(y.numpy() == 0) == pytest.approx(0.75, abs=0.01)
    assert set(layer.eval()(x).tolist()) == {kept / 4}
    assert not F.dropout(x, 1.0, mode=mode).numpy().any()


@pytest.mark.parametrize(
    ("drop", "shared"),
    [
        (lambda x: F.dropout(x, axis=[1, -1]), (0, 2)),
        (lambda x: nn.Dropout2D()(x), (2, 3)),
        (lambda x: nn.Dropout2D(data_format="NHWC")(x), (1, 2)),
    ],
)
def test_dropout_varies_along_the_given_axes_only(drop, shared):
    y = drop(paddle.ones([6, 6, 6, 6])).numpy()
    assert tuple(axis for axis in range(4) if not np.ptp(y, axis).any()) == shared


def test_dropout_in_place():
    x = paddle.ones([100])
    assert F.dropout(x, inplace=True) is x and set(x.tolist()) == {0.0, 2.0}


def test_half_losses_do_not_overflow_inside():
    x = paddle.to_tensor([300.0, 0, 0, 0], "float16")
    loss = F.mse_loss(x, paddle.zeros([4], "float16"))
    assert loss.dtype == paddle.float16 and loss.item() == pytest.approx(22500, rel=1e-3)
    assert F.normalize(paddle.zeros([1, 2], "float16")).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        ("nn.Embedding(3, 2, padding_idx=3)", ValueError, "padding_idx"),
        ("nn.Conv2D(3, 4, 3, groups=2)", ValueError, "groups"),
        ("nn.Conv2D(2, 2, 3, padding_mode='wrap')", ValueError, "padding_mode"),
        ("nn.Conv2D(2, 2, 3, data_format='NCL')", ValueError, "data_format"),
        ("nn.BatchNorm2D(3)(x)", ValueError, r"shape \[2\]"),
        ("nn.BatchNorm1D(2)(x)", ValueError, "axes"),
        ("nn.BatchNorm2D(2, momentum=1.5)", ValueError, "momentum"),
        ("nn.BatchNorm(2, act='rleu')", ValueError, "rleu"),
        ("nn.LayerNorm(5)(x)", ValueError, "normalized_shape"),
        ("nn.LayerNorm(4, -1.0)", ValueError, "epsilon"),
        ("nn.GroupNorm(3, 4)(x.new_ones([1, 4, 2]))", ValueError, "equal groups"),
        ("nn.Dropout(1.5)(x)", ValueError, "at most 1"),
        ("F.dropout(x, axis=4)", ValueError, "axis"),
        ("F.dropout(x, mode='upscale')", ValueError, "mode"),
        ("F.max_pool2d(x, 5, 1)", ValueError, "does not fit"),
        ("F.max_pool2d(x, 2, 0)", ValueError, "stride"),
        ("F.max_pool1d(x, 2)", ValueError, "shape"),
        ("F.avg_pool2d(x, 2, padding='VALID', ceil_mode=True)", ValueError, "VALID"),
        ("F.adaptive_avg_pool2d(x, 0)", ValueError, "output_size"),
        ("F.pad(x, [1, 1, 1])", ValueError, "cannot pad"),
        ("F.pad(x, [1, 1], 'reflect')", ValueError, "cannot pad"),
        ("F.one_hot(T([3]), 3)", ValueError, "out of range"),
        ("F.one_hot(T([-1]), 3)", ValueError, "out of range"),
        ("F.one_hot(T([1.0]), 3)", TypeError, "integers"),
        ("F.prelu(x, T([1.0, 2.0, 3.0]))", ValueError, "per channel"),
        ("nn.MSELoss('average')", ValueError, "reduction"),
        ("F.l1_loss(x, T([1]))", TypeError, "floating"),
        ("F.binary_cross_entropy(x * 2, x)", ValueError, "between 0 and 1"),
        ("F.nll_loss(T([[0.0, 0.0]]), T([2]))", IndexError, "out of bounds"),
    ],
)
def test_bad_input(source, error, words):
    with pytest.raises(error, match=words):
        eval(source, {"nn": nn, "F": F, "T": paddle.to_tensor, "x": paddle.ones([3, 2, 4, 4])})
