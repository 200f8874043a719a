"""`_C_ops` and `_legacy_C_ops`, against real Paddle, or autograd where Paddle needs a GPU."""

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import _C_ops, _legacy_C_ops

# An expression may end in an index, to leave out what only Paddle's backward pass reads.
POSITIONAL = """
add(x, z); divide(i, i + 1); multiply(x, x); elementwise_pow(p, v); pow(p, 1.5); assign(x)
scale(x, 2.0, 1.0, False); clip(x, -0.5, T(0.25)); cast(x, paddle.int32); where(x > 0, x, z)
gelu(x, True); leaky_relu(x, 0.1); hardswish(x); softplus(x, 2.0, 20.0); swiglu(x, None)
softmax(x, 1); log_softmax(x, -1); matmul(m, m, True, False); bmm(x[0], x[0].transpose([0, 2, 1]))
sum(x, [1, 2], None, True); sum(x, [], paddle.float64, False); mean(x, [0], False)
max(x, [], False)
prod(m, [1], False, False); logsumexp(x, [1], False, False); mean_all(x)
cumsum(x, 1, False, True, True)
argmax(x, 1, False, paddle.int64); matmul(m, m, transpose_y=True); argsort(x, 1, True, False)
topk(x, 2, -1, True, True)
p_norm(x, 2.0, 1, 1e-12, True, False); norm(x, 1, 1e-10, False)[0]; numel(x); shape(x)
reshape(x, [0, -1]); reshape(x, T([8, 30])); transpose(x, [0, 2, 3, 1]); flatten(x, 1, 2)
squeeze(m[None], [0]); unsqueeze(m, [1]); concat([x, z], 1); stack([x, z], 0); tile(m, [2, 1])
split(x, [1, -1], 1); split_with_num(x, 2, 1); unbind(m, 0); expand(v, [2, 4]); flip(x, [1])
slice(x, [1, 2], [1, 0], [2, 3], [1, 1], [1]); strided_slice(x, [3], [0], [6], [2])
roll(m, [1], [1])
gather(m, i, 1); index_select(m, i, 0); take_along_axis(m, i[None].tile([4, 1]), 1); one_hot(i, 5)
repeat_interleave(m, 2, 0, -1); pad(m, [1, 0, 0, 2], 0.5); embedding(i, m, -1, False); tril(m, 0)
unique(i % 2, True, True, True, [], paddle.int64); nonzero(m > 0); add_n([x, z]); meshgrid([v, p])
full([2, 3], 1.5, paddle.float32, cpu); full_like(x, 2, paddle.int64, cpu)
eye(2, 3, paddle.float32, cpu)
arange(T([1]), T([7]), T([2]), paddle.int64, cpu)
uniform([2, 3], paddle.float32, 1.0, 2.0, 0, cpu) >= 1
randint(3, 4, [2], paddle.int64, cpu); dropout(x, None, 0.25, True, "downgrade_in_infer", 0, False)
conv2d(x, w, [1, 2], [1, 1], "EXPLICIT", [1, 1], 2, "NCHW")
depthwise_conv2d(x, w[:, :1], [1, 1], [2, 2], "EXPLICIT", 4, [2, 1], "NCHW")
conv2d_transpose(x, w, [2, 2], [1, 1], [], [], "EXPLICIT", 1, [1, 1], "NCHW")
conv3d(x[None], w[:, :, None], [1, 1, 1], [0, 0, 0], "EXPLICIT", 1, [1, 1, 2], "NCDHW")
pool2d(x, [2, 2], [2, 2], [0, 0], False, True, "NCHW", "avg", False, False, "EXPLICIT")
bilinear_interp(x, None, None, None, "NCHW", -1, 7, 9, [], "bilinear", False, 0)
grid_sample(x, z[..., :2].tanh(), "bilinear", "zeros", True); layer_norm(x, None, None, 1e-5, 2)
batch_norm(x, v, p, p, v, True, 0.9, 1e-5, "NCHW", True, False)[0]; instance_norm(x, p, v, 1e-5)
group_norm(x, p, v, 1e-5, 2, "NCHW"); huber_loss(x, z, 1.0); squared_l2_norm(x)
clip_by_norm(x, 1.0)
cross_entropy_with_softmax(m[:3], i[:, None], False, True, True, -100, -1)
nll_loss(m[:3], i, None, -100, "mean")[0]; einsum([m, v], "ij,i->j")[0]
add_(y, z); multiply_(y, z); scale_(y, 2.0, 1.0, True); exp_(y); relu_(y); softmax_(y, -1)
reshape_(y, [8, 30]); unsqueeze_(y, [0]); cast_(y, paddle.float64); where_(z > 0, y, z)
fill_(y, 2.0).detach(); assign_out_(z.detach(), y.detach())
full_(y.detach(), y.shape, 3.0, y.dtype, cpu)
"""
GRADIENTS = """
matmul_grad(x, m.t()[:, :3].tile([2, 1])[:6], z[..., :3], False, False)
reshape_grad(m, m.flatten())
swiglu_grad(x, z, z); swiglu_grad(x, None, z[..., :3])[0]; gather_grad(m, i, m[:3], 0)
topk_grad(m, m.topk(2)[1], m[:, :2], 2, -1, True, True)
put_along_axis_grad(m, i[None], m[:1, :3], m, m * 2, 0, "add", True)
"""
LEGACY = """
elementwise_add(x, v, "axis", 1); elementwise_mul(x, z)
matmul_v2(m, m, "trans_x", True, "trans_y", False)
reduce_sum(x, "dim", [1], "keep_dim", True); mean(x); scale(x, "scale", 2.0, "bias", 1.0)
sum([x, z])
reshape2(x, None, "shape", [0, -1])[0]; transpose2(m, "axis", [1, 0])[0]
unsqueeze2(m, "axes", [1])[0]
argsort(x, "axis", 1, "descending", True); top_k_v2(x, "k", 2); arg_max(x, "axis", 1); relu(x)
softmax(x, "axis", 1, "use_cudnn", True); cast(x, "in_dtype", 5, "out_dtype", 6)
concat([x, z], z * 0, "axis", 1)
split(x, [x * 0, z * 0], "num", 2, "axis", 1); gather(m, i, None)
layer_norm(m.t(), p, v, "epsilon", 1e-5, "begin_norm_axis", 1)[0]; one_hot_v2(i, "depth", 5)
dropout(x, "dropout_prob", 0.5, "is_test", True)[0]; softmax_with_cross_entropy(m[:3], i[:, None])
conv2d(x, w, "strides", [1, 1], "paddings", [1, 1], "dilations", [1, 1], "groups", 2)
elementwise_add_(y, z); scale_(y, "scale", 2.0)
anchor_generator(x, "anchor_sizes", [32.0, 50.0], "aspect_ratios", [0.5, 1.0, 3.0], "variances", [0.1, 0.1, 0.2, 0.2], "stride", [16.0, 8.0], "offset", 0.5)
"""  # noqa: E501


def cases(module, table):
    return [(module, each.strip()) for each in table.strip().replace("\n", ";").split(";")]


def evaluate(paddle, module, source, differentiates=False):
    """The results, then `y`, which an in-place op changes, and perhaps the gradient of `x`."""
    rng = np.random.default_rng(0)
    shapes = {"x": (2, 4, 5, 6), "z": (2, 4, 5, 6), "m": (4, 5), "v": (4,), "w": (4, 2, 3, 3)}
    scope = {k: paddle.to_tensor(rng.standard_normal(n, "float32")) for k, n in shapes.items()}
    x = scope["x"]
    x.stop_gradient = not differentiates
    scope |= {"p": scope["v"].abs() + 0.5, "i": paddle.to_tensor([3, 0, 1]), "y": x * 1}
    scope |= {"paddle": paddle, "T": paddle.to_tensor, "cpu": paddle.CPUPlace()}
    result = eval(f"paddle.{module}.{source}", scope)
    first = result[0] if isinstance(result, tuple | list) else result
    if first.stop_gradient or first.dtype != paddle.float32:
        return [result, scope["y"]]
    return [result, scope["y"], paddle.grad([first], [x], [first.detach().tanh()])]


@pytest.mark.parametrize(
    ("module", "source"),
    cases("_C_ops", POSITIONAL + GRADIENTS.lstrip()) + cases("_legacy_C_ops", LEGACY),
)
def test_a_raw_op_is_paddles(same_as_paddle, module, source):
    is_forward = module == "_C_ops" and "_grad(" not in source
    same_as_paddle(
        evaluate, module, source, is_forward and not source.startswith("clip_by"), atol=1e-5
    )


def test_raw_ops_are_captured():
    def function(x):
        y = _C_ops.scale_(_C_ops.reshape(x, [-1, 2]) * 1, 2.0, 1.0, True)
        dx, dy = _C_ops.matmul_grad(y, y, _C_ops.matmul(y, y, False, True), False, True)
        return _legacy_C_ops.elementwise_add(dx, dy)

    x = paddle.randn([2, 3])
    captured = paddle.jit.to_static(function, full_graph=True)
    np.testing.assert_allclose(captured(x), function(x), rtol=1e-5)


def test_attention_and_its_gradient_over_two_blocks_of_keys():
    q, k, v = (paddle.randn([2, 6, heads, 8], "float64") for heads in (4, 2, 2))
    q.stop_gradient = k.stop_gradient = v.stop_gradient = False
    seed = paddle.randn(q.shape, "float64")
    for causal in (True, False):
        out, _, sums, offset = _C_ops.flash_attn(q, k, v, None, None, 0.0, causal, False, False, "")
        wide = (each.repeat_interleave(2, 2) for each in (k, v))
        expected = F.scaled_dot_product_attention(q, *wide, is_causal=causal)
        np.testing.assert_allclose(out.numpy(), expected.numpy(), atol=1e-12)
        wanted = paddle.grad([expected], [q, k, v], [seed])
        parts = [
            _C_ops.flash_attn_grad(
                q, k[:, at], v[:, at], out, sums, offset, None, seed, 0.0, causal
            )
            for at in ([slice(6)] if causal else [slice(2), slice(2, 6)])
        ]
        dq, dk, dv = zip(*parts, strict=True)
        for found, each in zip(
            [sum(dq), paddle.concat(dk, 1), paddle.concat(dv, 1)], wanted, strict=True
        ):
            np.testing.assert_allclose(found.numpy(), each.numpy(), atol=1e-12)


def test_causal_weights_line_the_last_query_up_with_the_last_key():
    q, k = paddle.zeros([1, 2, 1, 8]), paddle.zeros([1, 4, 1, 8])
    _, weights, sums, _ = _C_ops.flash_attn(q, k, k, None, None, 0.0, True, True)
    np.testing.assert_allclose(weights[0, 0], [[1 / 3] * 3 + [0], [1 / 4] * 4], rtol=1e-6)
    np.testing.assert_allclose(sums[0, 0], np.log([3, 4]), rtol=1e-6)


@pytest.mark.parametrize("value", [1e-5, -np.inf, 1e20, -(2**60) - 1])
def test_a_number_may_come_as_its_text(value):
    out, dtype = paddle.empty([0]), paddle.int64 if type(value) is int else paddle.float64
    _legacy_C_ops.fill_constant(out, "str_value", str(value), "dtype", dtype, "shape", [1])
    assert out.tolist() == [value]


def test_the_fused_ops_of_a_gpu():
    x, scale, seed = paddle.randn([3, 4]), paddle.randn([4]), paddle.randn([3, 4])
    x.stop_gradient = scale.stop_gradient = False
    y, factor = _C_ops.fused_rms_norm_ext(x, scale, 1e-6)
    expected = x * paddle.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * scale
    weight = paddle.ones([4, 4])
    _, bias = _C_ops.fused_linear_param_grad_add(x, seed, weight, None, True, True)
    gated = _C_ops.fused_bias_act(x, scale, None, None, None, "swiglu", "default", -1, 0, 0, 0)
    for found, wanted in [
        (y, expected),
        *zip(
            _C_ops.fused_rms_norm_ext_grad(x, scale, factor, seed, 1e-6),
            paddle.grad([expected], [x, scale], [seed]),
            strict=True,
        ),
        (weight, 1 + x.t() @ seed),
        (bias, seed.sum(0)),
        (gated, F.silu((x + scale)[:, :2]) * (x + scale)[:, 2:]),
    ]:
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-5)


def test_coalesced_tensors_share_one_buffer(same_as_paddle):
    def run(paddle):
        parts, whole = [paddle.ones([2, 2]), paddle.full([3], 2.0)], paddle.zeros([7])
        options = "copy_data", True, "use_align", False, "dtype", 5
        paddle._legacy_C_ops.coalesce_tensor(parts, parts, whole, *options)
        whole.scale_(3.0)
        return [*parts, whole]

    same_as_paddle(run)


def test_what_is_lacking_is_named():
    with pytest.raises(AttributeError, match=r"_C_ops.moe_combine_grad: call paddle.grad"):
        _ = paddle._C_ops.moe_combine_grad
    assert not hasattr(paddle._legacy_C_ops, "fused_gemm_epilogue")
    with pytest.raises(TypeError, match="softmax takes x, axis: got 3"):
        _C_ops.softmax(paddle.ones([2]), 0, 1)
    with pytest.raises(NotImplementedError, match="relu with slope=2"):
        _legacy_C_ops.relu(paddle.ones([2]), "slope", 2)


@pytest.mark.parametrize("axis", [-2, -(2**31)])
def test_a_broadcast_from_a_negative_axis_is_refused_as_in_paddle(axis):
    with pytest.raises(ValueError, match=f"must be -1 or more, got {axis}"):
        _legacy_C_ops.elementwise_add(paddle.ones([3, 3, 3]), paddle.ones([3]), "axis", axis)
