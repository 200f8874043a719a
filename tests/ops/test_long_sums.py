"""Every op that adds up, forward or backward, with thousands of terms to a sum.

The terms are all positive, so a sum that is kept in half stalls: at 256 in bfloat16, and at 2,048
in float16. The reference is the same call in float64.
"""

import contextlib

import numpy as np
import pytest
import torch

import oarlock as paddle
from ops.harness import all_cases
from support.half_kernels import HalfKernels

N = 6144
IMAGES, VOLUMES = [2, 2, 64, 96], [1, 2, 16, 16, 24]

# A call, and the shapes of its operands x, y and z. `zeros` makes indices that all collide.
SUMS = [
    # Reductions
    *((f"x.{name}(0)", [N, 3]) for name in ("sum", "mean", "nansum", "nanmean", "logsumexp")),
    *((f"x.{name}(1)", [3, N]) for name in ("sum", "var", "std", "cumsum", "logcumsumexp")),
    ("x.sum([0, 2])", [96, 3, 64]),
    ("[x.norm(), x.norm(1, 0), paddle.linalg.vector_norm(x, 3), paddle.linalg.norm(x)]", [N, 2]),
    ("[paddle.dot(x, y), paddle.vecdot(x, y), x.dist(-y, 1), paddle.trapezoid(x)]", [N], [N]),
    ("[paddle.cumulative_trapezoid(x), paddle.add_n([x[:2]] * 1024)]", [N]),
    ("x.as_strided([N, N], [0, 0]).trace()", [1]),
    ("[paddle.cdist(x, -y), paddle.pdist(x), paddle.renorm(x, 1, 0, 1.0)]", [3, N], [2, N]),
    (
        "[paddle.linalg.cov(x), F.cosine_similarity(x, y), F.pairwise_distance(x, -y)]",
        [2, N],
        [2, N],
    ),
    ("[(x * 0).max() + x[0], (x * 0).amin(0) + x[0]]", [N]),
    ("[F.softmax(x, 0), F.normalize(x, 1, 0)]", [N, 3]),
    ("[F.softmax(x), F.normalize(x, 2, 1)]", [3, N]),
    ("[F.log_softmax(x), F.log_softmax(x.T.contiguous(), 0)]", [3, N]),
    ("paddle.bincount(zeros(N), x)", [N]),
    # Broadcasting
    *((f"x {sign} y", [96, 3, 64], [3, 1]) for sign in "+-*/"),
    ("[x + y, x * y, x**y, x % (y / 4), paddle.atan2(x, y), paddle.hypot(x, y)]", [N, 3], [3]),
    ("[x.maximum(y + 1), x.fmin(y - 1), paddle.where(x > 0, y, x), x.logaddexp(y)]", [N], []),
    ("[paddle.lerp(x, 3 * x, y), x.scale(y), x.masked_fill(x > 0, y)]", [N], []),
    ("[x.expand([N, 3]), x.tile([N]), x.tile([96, 64, 1]), x.repeat_interleave(N)]", [3]),
    ("[*paddle.broadcast_tensors([x[:, None], y]), *paddle.meshgrid(x, y)]", [2], [N]),
    ("[paddle.outer(x, y), paddle.kron(x, y), paddle.cartesian_prod([x, y])]", [2], [N]),
    ("x.masked_select(paddle.ones([N, 2], 'bool'))", [2]),
    ("F.prelu(-x, y)", IMAGES, [2]),
    ("F.prelu(-x, y)", IMAGES, [1]),
    # Reading one element many times
    ("[x[zeros(N)], x.gather(zeros(N)), x.gather_nd(zeros(N, 1)), x.take(zeros(N))]", [2, 3]),
    ("[x.take_along_axis(zeros(N, 3), 0), x.index_sample(zeros(2, N))]", [2, 3]),
    ("[F.embedding(zeros(N), x), F.embedding(zeros(N), x, scale_grad_by_freq=True)]", [2, 3]),
    ("x.unfold(0, 4096, 1)", [4400]),
    ("x.unfold(0, 1024, 1)", [2048]),
    ("x.as_strided([N, 2], [0, 1])", [2]),
    ("x.as_strided([1024, 1024], [1, 1])", [2048]),
    ("F.unfold(x, 47, paddings=23)", [1, 1, 48, 48]),
    ("F.pad(x, [80] * 4, 'replicate')", [1, 1, 2, 2]),
    ("F.pad(x, [80] * 4, 'circular')", [1, 1, 2, 2]),
    ("F.pad(x, [1] * 4, 'reflect')", [1, 1, 3, 3]),
    *(
        (f"F.interpolate(x, [160, 160], mode={mode!r})", [1, 1, 2, 2])
        for mode in ("nearest", "bilinear", "bicubic", "area")
    ),
    ("F.grid_sample(x, paddle.zeros([1, 64, 96, 2], x.dtype))", [1, 1, 3, 3]),
    ("F.affine_grid(x, [1, 1, 64, 96]) * paddle.linspace(0, 1, 96)[:, None]", [1, 2, 3]),
    ("[(-x).sort(stable=True)[:1].tile([2]), paddle.cummax(x * 0 + 1)[0] + x[0]]", [N]),
    ("paddle.cummax(x + (paddle.arange(N) == 0).astype(x.dtype) * 4)[0]", [N]),
    ("paddle.cummin(x - (paddle.arange(N) == 0).astype(x.dtype) * 4)[0]", [N]),
    ("ops.roi_align(x, boxes(512), paddle.to_tensor([512], 'int32'), 4)", [1, 1, 4, 4]),
    ("ops.roi_pool(x, boxes(512), paddle.to_tensor([512], 'int32'), 4)", [1, 1, 4, 4]),
    ("ops.psroi_pool(x, boxes(1024), paddle.to_tensor([1024], 'int32'), 1)", [1, 1, 4, 4]),
    # Writing one element many times
    ("[x.scatter(zeros(N), y, False), x.index_add(zeros(N), 0, y)]", [2, 3], [N, 3]),
    ("[x.scatter_nd_add(zeros(N, 1), y), x.index_put((zeros(N),), y, True)]", [2, 3], [N, 3]),
    ("[x.put_along_axis(zeros(N, 3), y, 0, how) for how in ('add', 'mean')]", [2, 3], [N, 3]),
    ("[x.index_fill(paddle.arange(N), 0, y), x.put_along_axis(paddle.arange(N), y, 0)]", [N], []),
    ("(w := x * 1, w.__setitem__(np.s_[:], y))[0]", [N, 3], [3]),
    ("(w := x * 1, w.__setitem__(paddle.arange(N), y))[0]", [N, 3], [3]),
    ("F.fold(x, [48, 48], 47, paddings=23)", [1, 47 * 47, 48 * 48]),
    ("paddle.signal.overlap_add(x, 1)", [1024, 1024]),
    ("paddle.signal.frame(x, 1024, 1)", [2048]),
    # Pools
    *((f"F.adaptive_avg_pool2d(x, {size})", IMAGES) for size in (1, [1, 2])),
    *((f"F.adaptive_avg_pool3d(x, {size})", VOLUMES) for size in (1, [None, 1, 1], [1, 1, 2])),
    ("F.adaptive_avg_pool2d(x, [1, 2], 'NHWC')", [2, 64, 96, 2]),
    ("[F.adaptive_avg_pool1d(x, 2), F.avg_pool1d(x, N)]", [1, 2, N]),
    ("[F.avg_pool2d(x, [64, 96]), F.avg_pool2d(x, 64, 64, 40), F.lp_pool2d(x, 2, 64)]", IMAGES),
    ("F.avg_pool2d(x, [64, 96], data_format='NHWC')", [2, 64, 96, 2]),
    ("F.avg_pool3d(x, [16, 16, 24])", VOLUMES),
    ("[F.avg_pool2d(x, 49, 1, 24), F.max_pool2d(x, 49, 1, 24)]", [1, 1, 48, 48]),
    ("F.max_pool2d(x, 49, 1, 24, return_mask=True)[0]", [1, 1, 48, 48]),
    ("F.max_pool3d(x, 11, 1, 5, return_mask=True)[0]", [1, 1, 10, 10, 10]),
    ("[F.adaptive_avg_pool2d(x, 160), F.adaptive_max_pool2d(x, 160)]", [1, 1, 2, 2]),
    ("F.adaptive_max_pool2d(x, 160, return_mask=True)[0]", [1, 1, 2, 2]),
    ("[F.adaptive_avg_pool3d(x, 32), F.adaptive_max_pool3d(x, 32)]", [1, 1, 2, 2, 2]),
    ("F.fractional_max_pool2d(x, 48, 49, random_u=0.3)", [1, 1, 96, 96]),
    # Products
    ("F.linear(x, y, z)", [N, 3], [3, 2], [2]),
    ("F.linear(x, y, z)", [N, 64], [64, 64], [64]),
    ("[x @ y, paddle.addmm(z, x, y), paddle.einsum('ij,jk', x, y)]", [2, N], [N, 2], [2]),
    (
        "[x @ y[None], paddle.einsum('bij,jk->bk', x, y), paddle.einsum('bij->j', x)]",
        [N, 2, 2],
        [2, 2],
    ),
    ("F.bilinear(x, y, z)", [N, 2], [N, 2], [2, 2, 2]),
    ("[F.conv2d(x, y, z), F.conv2d_transpose(x, y, z)]", IMAGES, [2, 2, 3, 3], [2]),
    ("F.conv2d(x, y, groups=2)", IMAGES, [2, 1, 3, 3]),
    ("F.conv3d(x, y, z)", VOLUMES, [2, 2, 1, 1, 1], [2]),
    ("attention(x, y - 1, z - 1)", [1, N, 1, 4], [1, 8, 1, 4], [1, 8, 1, 4]),
    ("attention(x, y - 1, y - 1, z)", [1, N, 1, 4], [1, 8, 1, 4], [1, 8]),
    # Norms
    *(
        (call, shape, [2], [2])
        for layout, shape in (("NCHW", IMAGES), ("NHWC", [2, 64, 96, 2]))
        for call in (
            f"F.batch_norm(x, y.detach() * 0, y.detach() * 1, y, z, True, data_format={layout!r})",
            f"F.batch_norm(x, y.detach() * 0, z.detach(), y, z, data_format={layout!r})",
            f"F.group_norm(x, 1, 1e-5, y, z, {layout!r})",
            f"F.instance_norm(x, weight=y, bias=z, data_format={layout!r})",
        )
    ),
    ("F.batch_norm(x, y.detach() * 0, y.detach() * 1, y, z, True)", [N, 2], [2], [2]),
    ("F.group_norm(x, 1, 1e-5, y, z)", [N, 8, 1, 2], [8], [8]),
    ("F.instance_norm(x, weight=y, bias=z)", [N, 2, 8], [2], [2]),
    ("F.layer_norm(x, 8, y, z)", [N, 8], [8], [8]),
    ("F.layer_norm(x, N, y, z)", [2, N], [N], [N]),
    ("fused.fused_rms_norm(x, y, z, 1e-5, 1)[0]", [N, 8], [8], [8]),
    ("fused.fused_layer_norm(x, y, z, 1e-5, begin_norm_axis=1)[0]", [N, 8], [8], [8]),
    ("F.local_response_norm(x, 1025, 1e-3)", [1, 1024, 1, 1]),
    # Losses
    *(
        (f"[F.{name}(x / 2, y / 2, reduction=how) for how in ('mean', 'sum')]", [N, 1], [N, 1])
        for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "kl_div", "binary_cross_entropy")
    ),
    ("[F.cross_entropy(x, zeros(N)), F.cross_entropy(x, zeros(N), y.detach())]", [N, 3], [3]),
    ("[F.cross_entropy(x, zeros(2), label_smoothing=0.5), F.nll_loss(x.T, zeros(N))]", [2, N]),
    ("F.dice_loss(x, zeros(1, N, 1))", [1, N, 2]),
]

# Kernels that put each element in one place, or that pick some, in both directions.
MOVES = """
    _local_scalar_dense _sparse_coo_tensor_with_dims_and_tensors _to_copy _unsafe_view amax amin
    aminmax argmax argmin bernoulli block_diag cat channel_shuffle constant_pad_nd copy_ diag_embed
    diagonal_backward diagonal_copy diagonal_scatter elu_backward embedding embedding_renorm_
    empty_like fill_ flip gather gelu_backward glu glu_backward hardswish hardswish_backward
    hardtanh_backward im2col index index_fill index_fill_ index_put index_put_ index_select
    is_set_to log_sigmoid_backward log_sigmoid_forward masked_fill_ masked_scatter
    masked_scatter_backward masked_select max max_unpool2d median mish_backward new_empty
    new_empty_strided new_full new_ones new_zeros normal_ ones_like pixel_shuffle pixel_unshuffle
    put put_ roll rot90 scatter scatter_ scatter_add searchsorted select_backward slice_backward
    softplus_backward softshrink_backward sort stack take threshold_backward topk tril triu uniform_
    zero_ zeros_like
"""
SCOPE = {
    "paddle": paddle,
    "np": np,
    "F": paddle.nn.functional,
    "fused": paddle.incubate.nn.functional,
    "ops": paddle.vision.ops,
    "attention": paddle.nn.functional.scaled_dot_product_attention,
    "N": N,
    "zeros": lambda *shape: paddle.zeros(shape, "int64"),
    "boxes": lambda count: paddle.to_tensor([[0.0, 0, 3, 3]] * count),
}


def run(case, half, dtype, wrap=lambda function: function):
    """Each result, and the gradients of each result alone, from values that `half` holds."""
    call, *shapes = case
    generator, found = torch.Generator().manual_seed(0), []

    def positive(shape):
        values = torch.rand(shape, generator=generator) + 0.5
        return paddle.to_tensor(values.to(getattr(torch, half)), dtype)

    def function(*operands):
        result = eval(call, SCOPE | dict(zip("xyz", operands, strict=False)))
        return result if isinstance(result, list) else [result]

    operands = [positive(shape) for shape in shapes]
    for each in operands:
        each.stop_gradient = False
    for result in wrap(function)(*operands):
        found.append(result)
        if not result.stop_gradient:
            seed = positive(result.shape).astype(result.dtype)
            found += paddle.grad(result, operands, seed, retain_graph=True, allow_unused=True)
    return [each.astype("float64").numpy() for each in found if each is not None]


@pytest.mark.parametrize("mode", ["eager", "captured"])
@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("case", SUMS, ids=lambda case: " ".join(map(str, case)))
def test_a_long_sum_is_rounded_once(case, half, mode):
    wrap = [lambda f: paddle.jit.to_static(f, full_graph=True)] if mode == "captured" else []
    limits = torch.finfo(getattr(torch, half))
    pairs = zip(run(case, half, half, *wrap), run(case, half, "float64"), strict=True)
    # These gradients are differences of sums, from a rounded result or a float32 mean.
    slack = 16 if any(each in case[0] for each in ("log_softmax", "attention", "batch_norm")) else 3
    for at, (ours, exact) in enumerate(pairs):
        floor = limits.smallest_normal * limits.eps
        tolerance = slack * limits.eps * np.abs(exact).max() + floor
        assert np.abs(ours - exact).max() <= tolerance, f"array {at}"


def test_each_half_kernel_that_adds_is_given_a_long_sum():
    with HalfKernels() as anywhere:
        for _, case in all_cases():
            with contextlib.suppress(*([] if case.half else [Exception])):
                case.run("bfloat16")
    with HalfKernels() as here:
        for case in SUMS:
            run(case, "bfloat16", "bfloat16")
    assert sorted(anywhere.names - here.names - set(MOVES.split())) == []


def test_group_norm_keeps_a_variance_beside_a_large_mean_with_its_channels_last():
    x = np.random.default_rng(0).standard_normal((1, 128, 128, 16), "float32") + 100
    groups = x.astype("float64").reshape(-1, 4, 4)
    mean, variance = groups.mean((0, 2), keepdims=True), groups.var((0, 2), keepdims=True)
    found = paddle.nn.functional.group_norm(paddle.to_tensor(x), 4, data_format="NHWC")
    expected = (groups - mean) / np.sqrt(variance + 1e-5)
    np.testing.assert_allclose(found.numpy(), expected.reshape(x.shape), atol=1e-4)
    assert found.is_contiguous()
