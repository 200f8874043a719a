"""Every recipe, forward and backward, against PyTorch's kernels and float64."""

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from support.fusing import as_array, assert_fuses, flags, fused_outcome, outcome

DTYPES = ["float32", "bfloat16", "float16"]
in_each_dtype = pytest.mark.parametrize("dtype", DTYPES)


def normal(*shapes):
    return [np.random.default_rng(at).standard_normal(each) for at, each in enumerate(shapes)]


UNARY = {
    "neg": lambda x: -x,
    "sqrt": lambda x: x.sqrt(),
    "exp": lambda x: x.exp(),
    "log": lambda x: x.log(),
    "tanh": lambda x: x.tanh(),
    "erf": lambda x: x.erf(),
    "sigmoid": F.sigmoid,
    "square": lambda x: x.square(),
    "reciprocal": lambda x: x.reciprocal(),
    "rsqrt": lambda x: x.rsqrt(),
    "pow": lambda x: x**2 + x**3 + x**0.5,
    "scale": lambda x: x.scale(3.0, 0.5),
    "relu": F.relu,
    "relu6": F.relu6,
    "hardswish": F.hardswish,
    "silu": F.silu,
    **{
        name: getattr(F, name)
        for name in [
            "leaky_relu",
            "elu",
            "selu",
            "hardtanh",
            "softsign",
            "log_sigmoid",
            "mish",
            "hardsigmoid",
            "softshrink",
            "tanhshrink",
        ]
    },
    "abs": paddle.abs,
    "clip": lambda x: x.clip(-1, 3) + x.clip(min=0.1) + x.clip(max=1e9),
    "maximum": lambda x: x.maximum(0.1) + x.minimum(x * x),
    "celu": lambda x: F.celu(x, 0.7),
    "softplus": lambda x: F.softplus(x, 2, 9),
    "thresholded_relu": lambda x: F.thresholded_relu(x, 1, 0.3),
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate=True),
}
SPECIAL = [0, -0.0, 1, -1, 3, -3, 6, 1e-40, 6e-8, 1e-5, 30, -30, 300, 6e4, -6e4, np.inf, np.nan]


@pytest.mark.parametrize("name", UNARY)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_pointwise_op_overflows_where_its_twin_does(name, dtype):
    arrays = [np.array([*SPECIAL, *np.linspace(-8, 8, 150)])]
    found, eager = fused_outcome(UNARY[name], arrays, dtype), outcome(UNARY[name], arrays, dtype)
    tolerance = {"rtol": 1e-5, "atol": 2e-6} if dtype == "float32" else {"rtol": 4e-3, "atol": 1e-3}
    for ours, twin in zip(map(as_array, found), map(as_array, eager), strict=True):
        np.testing.assert_array_equal(np.isfinite(ours)[:15], np.isfinite(twin)[:15])
        is_finite = np.isfinite(twin) & np.isfinite(arrays[0])
        np.testing.assert_allclose(ours[is_finite], twin[is_finite], **tolerance)
    assert np.isnan(as_array(found[0])[len(SPECIAL) - 1])


@in_each_dtype
def test_a_comparison_rounds_its_number_as_the_kernel_does(dtype):
    def function(x):
        masks = x == 0.1, x != 0.1, x < 0.1, x <= 0.1, x > 0.1, x >= 0.1, x < 1e9, x == x
        return sum(x.masked_fill(each, 2.0**at) for at, each in enumerate(masks))

    arrays = [np.array([0.1, *SPECIAL])]
    found, eager = fused_outcome(function, arrays, dtype), outcome(function, arrays, dtype)
    for ours, twin in zip(found, eager, strict=True):
        np.testing.assert_array_equal(as_array(ours), as_array(twin))


@in_each_dtype
@pytest.mark.parametrize(("slopes", "data_format"), [(1, "NCHW"), (24, "NCHW"), (17, "NHWC")])
def test_prelu(slopes, data_format, dtype):
    arrays = normal([4, 24, 30, 17], [slopes])
    assert_fuses(lambda x, weight: F.prelu(x, weight, data_format), arrays, dtype)


@pytest.mark.parametrize("width", [1, 15, 16, 17, 33, 20_000])
def test_broadcasting_and_strides(width):
    def function(x, row, column):
        return (x.transpose([2, 1, 0]) * row - column) / (2 + row * row)

    assert_fuses(function, normal([width, 3, 2], [width], [3, 1]), "float32")


@in_each_dtype
def test_a_chain_rounds_after_every_op(dtype):
    def function(x):
        return (x * 300 * 300) / 1000 + (x + 1000 - 1000)

    ours, twin = (each(function, normal([70]), dtype)[0] for each in (fused_outcome, outcome))
    np.testing.assert_allclose(as_array(ours), as_array(twin), rtol=1e-6)
    assert np.isinf(as_array(ours)).any() == (dtype == "float16")


MOVES = {
    "concat": lambda x: paddle.concat([-x[..., 3:], x[..., :3]], -1),
    "stack": lambda x: paddle.stack(x.unbind(1)[::-1], 2),
    "split": lambda x: x.split([2, -1], 1)[1] * 2,
    "where": lambda x: paddle.where(paddle.to_tensor([True, False] * 10), x, 0.5),
    "copy": lambda x: x.transpose([2, 0, 1]).flatten(1).unsqueeze(0) * 2,
    "row sum": lambda x: x.sum([1, 2]),
    "column mean": lambda x: x.mean([0, 1], keepdim=True),
    "middle sum": lambda x: x.sum(1),
    "outer sums": lambda x: x.sum([0, 2]),
    "whole mean": lambda x: x.mean(),
    "softmax": F.softmax,
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_moves_and_reductions(name, dtype):
    assert_fuses(MOVES[name], normal([3, 5, 20]), dtype)


def test_long_sums_lose_nothing():
    x = [np.full([300_000, 2], 0.1)]
    for function in (lambda x: x.sum(), lambda x: x.sum(0)):
        assert_fuses(function, x, "float32", roundings=8)


@in_each_dtype
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 1, 1),
        (7, 3, 15),
        (5, 17, 16),
        (9, 33, 17),
        (49, 65, 48),
        (301, 700, 270),
        (20, 1100, 64),
    ],
)
def test_linear(rows, depth, columns, dtype):
    assert_fuses(F.linear, normal([rows, depth], [depth, columns], [columns]), dtype)


@in_each_dtype
@pytest.mark.parametrize("flips", [(False, False), (False, True), (True, False), (True, True)])
def test_batched_matmul(flips, dtype):
    shapes = (
        [2, 3, *[19, 35][:: -1 if flips[0] else 1]],
        [2, 3, *[35, 21][:: -1 if flips[1] else 1]],
    )
    assert_fuses(lambda x, y: paddle.matmul(x, y, *flips), normal(*shapes), dtype)


@in_each_dtype
def test_products_of_strided_operands(dtype):
    def function(x, y):
        return paddle.matmul(x[:, ::2, ::3], y[::2, ::3], transpose_y=True)

    assert_fuses(function, normal([2, 20, 30], [14, 30]), dtype)


@in_each_dtype
def test_a_product_passes_on_infinities_and_nothing_else(dtype):
    x, weight = normal([9, 7], [7, 19])
    x[2, 6], weight[6, 18], weight[0, 0] = np.inf, np.nan, 1e-40
    ours, twin = (each(paddle.matmul, [x, weight], dtype) for each in (fused_outcome, outcome))
    for a, b in zip(ours, twin, strict=True):
        np.testing.assert_array_equal(np.isfinite(as_array(a)), np.isfinite(as_array(b)))


@in_each_dtype
@pytest.mark.parametrize("shape", [[2, 3, 17], [70, 320]])
def test_layer_norm(shape, dtype):
    x, weight, bias = normal(shape, shape[-1:], shape[-1:])
    assert_fuses(lambda x, w, b: F.layer_norm(x, shape[-1:], w, b), [x + 3, weight, bias], dtype)


@in_each_dtype
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ([4, 17, 5, 3], {}),
        ([3, 17, 9, 5], {}),
        ([4, 5, 3, 17], {"data_format": "NHWC"}),
        ([4, 17, 5, 3], {"use_global_stats": True}),
    ],
)
def test_batch_norm(shape, options, dtype):
    def function(x, weight, bias):
        wide = "float64" if x.dtype == paddle.float64 else "float32"
        mean, variance = paddle.full([17], 0.5, wide), paddle.full([17], 2.0, wide)
        result = F.batch_norm(x, mean, variance, weight, bias, training=True, **options)
        return result + (mean * variance).sum().astype(x.dtype) / 17

    assert_fuses(function, normal(shape, [17], [17]), dtype)


@in_each_dtype
@pytest.mark.parametrize(
    ("image", "kernel", "options"),
    [
        ([2, 3, 9, 8], [5, 3, 3, 3], {"padding": 1}),
        ([4, 18, 9, 8], [20, 18, 3, 3], {"padding": 1, "stride": 2}),
        ([4, 66, 5, 4], [7, 66, 3, 2], {"padding": 1}),
        ([3, 32, 9, 8], [48, 32, 3, 3], {"padding": 1}),
        ([3, 4, 7, 7], [6, 4, 1, 1], {"stride": 2}),
        ([2, 4, 11, 12], [6, 4, 5, 2], {"stride": [3, 2], "padding": [0, 2, 3, 1]}),
        ([2, 4, 11, 9], [6, 4, 3, 2], {"dilation": 2, "padding": 5}),
        ([2, 8, 7, 4], [6, 4, 3, 3], {"padding": "SAME", "stride": 2, "data_format": "NHWC"}),
    ],
)
def test_convolution(image, kernel, options, dtype):
    assert_fuses(lambda x, w: F.conv2d(x, w, **options), normal(image, kernel), dtype)


@pytest.mark.parametrize("shape", [[8, 20, 30, 30], [300, 20, 5, 5]])
def test_batch_norm_of_numbers_far_from_zero(shape):
    def function(x):
        statistics = (paddle.ones([20], x.dtype) for _ in range(2))
        return F.batch_norm(x, *statistics, training=True)

    x = (normal(shape)[0] + 1e4).astype("float32")
    ours, exact = fused_outcome(function, [x], "float32"), outcome(function, [x], "float64")
    # The mean itself has only float32's digits.
    np.testing.assert_allclose(as_array(ours[0]), as_array(exact[0]), atol=2e-3)
    np.testing.assert_allclose(as_array(ours[0]).std((0, 2, 3)), 1, atol=2e-4)


@pytest.mark.parametrize(
    ("shape", "dtype"), [([3, 12, 9, 5], "float32"), ([2, 12, 700], "bfloat16")]
)
def test_group_and_instance_norm(shape, dtype):
    def function(x, weight, bias):
        return F.instance_norm(F.group_norm(x, 3, 1e-3, weight, bias) * x, weight=weight, bias=bias)

    x, weight, bias = normal(shape, [12], [12])
    assert_fuses(function, [x + 2, weight, bias], dtype, roundings=8)


def test_global_average():
    assert_fuses(lambda x: F.adaptive_avg_pool2d(x, 1), normal([2, 5, 3, 7]), "float32")


SEEN = np.random.default_rng(0).random([2, 1, 9, 21]) < np.linspace(0, 1, 9)[:, None]


@in_each_dtype
@pytest.mark.parametrize(
    ("queries", "keys", "key_heads", "mask", "is_causal"),
    [
        (9, 21, 4, None, False),
        (9, 21, 4, None, True),
        (300, 300, 2, None, True),
        (9, 21, 1, SEEN, False),
        (9, 21, 4, np.where(SEEN, 0, -np.inf).astype("float32"), False),
    ],
)
def test_attention(queries, keys, key_heads, mask, is_causal, dtype):
    def function(q, k, v):
        bias = None if mask is None else paddle.to_tensor(mask)
        return F.scaled_dot_product_attention(q, k, v, bias, is_causal=is_causal)

    shapes = [2, queries, 4, 10], [2, keys, key_heads, 10], [2, keys, key_heads, 10]
    assert_fuses(function, normal(*shapes), dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_dropout_draws_what_eager_mode_draws(dtype):
    def function(q, k):
        mixed = F.scaled_dot_product_attention(F.dropout(q, 0.25), k, k, None, 0.5, is_causal=True)
        return F.dropout(mixed, 0.5, axis=[0, 2], mode="downscale_in_infer")

    assert_fuses(function, normal([2, 140, 4, 16], [2, 140, 2, 16]), dtype)


@in_each_dtype
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("classes", [1, 37])
def test_cross_entropy(classes, reduction, dtype):
    labels = np.arange(12).reshape(3, 4) * 5 % classes
    labels[1, 1] = -100

    def function(logits, labels):
        return F.cross_entropy(logits, labels, reduction=reduction)

    assert_fuses(function, [*normal([3, 4, classes]), labels], dtype)


@in_each_dtype
@pytest.mark.parametrize("padding", [None, 3])
def test_embedding(padding, dtype):
    ids = np.arange(60).reshape(6, 10)[:, ::2] % 7
    assert_fuses(lambda w, ids: F.embedding(ids, w, padding), [*normal([9, 17]), ids], dtype)


@pytest.mark.parametrize("bad", [-1, 9, 2**32 + 1])
def test_an_index_out_of_range_is_eagers_error(bad):
    table, ids = paddle.ones([9, 9]), paddle.to_tensor([0] * 8 + [bad])
    for function, error in (
        (F.embedding, ValueError),
        (lambda i, x: F.cross_entropy(x, i), IndexError),
    ):
        static = paddle.jit.to_static(lambda ids, x, f=function: f(ids, x * 2), full_graph=True)
        with flags(fusion_min_elements=0), pytest.raises(error, match=str(bad)):
            static(ids, table)


def test_empty_tensors_are_left_to_the_twins():
    static = paddle.jit.to_static(lambda x, w: F.gelu(x @ w).sum(0), full_graph=True)
    with flags(fusion_min_elements=0):
        assert static(paddle.ones([0, 3]), paddle.ones([3, 2])).tolist() == [0, 0]


SPOILED = {
    "sums": lambda x: x.sum(-1, keepdim=True) + x.mean([0, 1, 2]),
    "softmax": F.softmax,
    "layer norm": lambda x: F.layer_norm(x, [17]),
    "batch norm": lambda x: F.batch_norm(x, paddle.zeros([3]), paddle.ones([3]), training=True),
    "convolution": lambda x: F.conv2d(x, x[:, :, :2, :2]),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x),
    "cross-entropy": lambda x: F.cross_entropy(x, paddle.zeros([2, 3, 4], "int64")),
}


@pytest.mark.parametrize("name", SPOILED)
def test_a_composite_hides_nothing_that_is_not_finite(name):
    static = paddle.jit.to_static(SPOILED[name], full_graph=True)
    for bad in (np.inf, -np.inf, np.nan):
        (x,) = normal([2, 3, 4, 17])
        x[1, 2, 3, 16] = bad
        with flags(fusion_min_elements=0):
            found = outcome(static, [x], "float32")
        for ours, twin in zip(found, outcome(SPOILED[name], [x], "float32"), strict=True):
            assert not np.isfinite(as_array(ours)[~np.isfinite(as_array(twin))]).any()
    assert "kernels" in str(static.concrete_program)


def test_rare_arguments_mean_what_they_do_in_eager_mode():
    def run(function):
        with flags(fusion_min_elements=0):
            return paddle.jit.to_static(function, full_graph=True)(paddle.to_tensor([1.0, -1.0]))

    assert run(lambda x: x.sum(dtype="bool")).item() is True
    assert run(lambda x: x.split(np.int64(2))[1] * 2).tolist() == [-2]


def test_a_mask_that_eager_mode_refuses_is_refused():
    query, mask = paddle.ones([1, 2, 1, 3]), paddle.zeros([2])
    static = paddle.jit.to_static(F.scaled_dot_product_attention, full_graph=True)
    for function in (F.scaled_dot_product_attention, static):
        with flags(fusion_min_elements=0), pytest.raises(IndexError):
            function(query, query, query, mask)


def test_two_batch_norms_of_one_tensor_along_different_axes_have_their_own_moments():
    def normalised(x, data_format):
        running = (x[0, 0].detach().abs() for _ in range(2))
        return F.batch_norm(x, *running, training=True, data_format=data_format)

    arrays = normal([2, 32, 32])
    assert_fuses(lambda x: normalised(x, "NCL") + normalised(x, "NLC"), arrays, "float32")
