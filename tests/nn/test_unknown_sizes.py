"""A saved model that takes images of any size, and passes those sizes on to functions."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock.nn import functional as F


def resized(x):
    return F.interpolate(F.max_pool2d(x, 2), x.shape[2:], mode="bilinear")


def resized_by_a_tensor(x):
    return F.interpolate(F.max_pool2d(x, 2), paddle.shape(x)[2:])


def unpooled(x):
    return F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2, output_size=x.shape)


def folded(x):
    return F.fold(F.unfold(x, 3, 1, 1), x.shape[2:], 3, 1, 1)


def padded_to_fours(x):
    return F.pad(x, [0, -x.shape[3] % 4, 0, -x.shape[2] % 4], mode="reflect")


def warped(x):
    return F.grid_sample(x, F.affine_grid(x[:, :2, 0, :3], x.shape))


def transposed(x):
    small, weight = F.max_pool2d(x, 3, 2, 1), paddle.ones([3, 3, 3, 3])
    return F.conv2d_transpose(small, weight, stride=2, padding=1, output_size=x.shape[2:])


def pooled(x):
    return F.adaptive_avg_pool2d(x, [x.shape[2] // 2, 1])


def masked(x):
    return x * F.sequence_mask(paddle.to_tensor([2]), x.shape[3], "float32")


def attended(x):
    keys = x[:, :, :, :4]
    return F.flash_attention.flash_attention(keys, keys[:, 1:], keys[:, 1:], causal=True)[0]


@pytest.mark.parametrize(
    "function",
    [
        *(resized, resized_by_a_tensor, unpooled, folded, padded_to_fours, warped, transposed),
        *(pooled, masked, attended),
    ],
)
def test_sizes_are_read_when_the_program_runs(function, tmp_path):
    class Model(paddle.nn.Layer):
        def forward(self, x):
            result = function(x)
            # The number of channels stays known, so it can unroll a loop.
            return paddle.stack(result.unbind(1), 1)

    paddle.jit.save(
        Model(), str(tmp_path / "model"), [paddle.static.InputSpec([None, 3, None, None])]
    )
    loaded = paddle.jit.load(str(tmp_path / "model"))
    for shape in ([2, 3, 9, 7], [1, 3, 6, 10]):
        x = paddle.randn(shape)
        np.testing.assert_allclose(loaded(x).numpy(), function(x).numpy(), 1e-5, 1e-6)
