import numpy as np
import pytest
from PIL import Image

import oarlock as paddle
from oarlock.vision import ops


def test_layers_have_paddles_state(same_as_paddle):
    def run(paddle):
        ops = paddle.vision.ops
        layers = [
            ops.ConvNormActivation(4, 6, 5, groups=2, dilation=2),
            ops.ConvNormActivation(4, 6, stride=2, norm_layer=None, activation_layer=None),
        ]
        shapes = [list(each(paddle.ones([1, 4, 9, 9])).shape) for each in layers]
        layers.append(ops.DeformConv2D(4, 6, (3, 2), groups=2))
        states = [layer.state_dict().items() for layer in layers]
        return shapes, [{key: (x.name, list(x.shape)) for key, x in each} for each in states]

    same_as_paddle(run)


def test_deformable_convolution_without_offsets_is_convolution():
    layer, x = ops.DeformConv2D(4, 6, 3, 2, 1, groups=2), paddle.randn([2, 4, 5, 5])
    plain = paddle.nn.functional.conv2d(x, layer.weight, layer.bias, 2, 1, groups=2)
    np.testing.assert_allclose(layer(x, paddle.zeros([2, 18, 3, 3])), plain, atol=1e-5)


@pytest.mark.parametrize("pool", [ops.roi_align, ops.roi_pool, ops.psroi_pool])
def test_boxes_must_be_counted_but_may_be_none(pool):
    x, counts = paddle.ones([2, 4, 3, 3]), paddle.to_tensor([0, 0])
    assert pool(x, paddle.ones([0, 4]), counts, 1).shape == [0, 4, 1, 1]
    with pytest.raises(ValueError, match="there are 1 boxes"):
        pool(x, paddle.ones([1, 4]), counts, 1)


def test_autocast_leaves_the_coordinates_wide():
    x = (paddle.arange(400) == 301).astype("bfloat16").reshape([1, 1, 1, 400])
    with paddle.amp.auto_cast(level="O2", dtype="bfloat16"):
        pooled = ops.roi_align(x, paddle.to_tensor([[301.0, 0, 302, 1]]), paddle.to_tensor([1]), 1)
    assert (pooled.dtype, pooled.item()) == (paddle.bfloat16, 1)


def test_a_jpeg_file_is_decoded(tmp_path):
    Image.new("RGB", (5, 3), (200, 100, 0)).save(tmp_path / "orange.jpg", quality=100)
    contents = ops.read_file(tmp_path / "orange.jpg")
    np.testing.assert_allclose(ops.decode_jpeg(contents)[:, 2, 4], [200, 100, 0], atol=2)
    assert ops.decode_jpeg(contents, "gray").shape == [1, 3, 5]


def test_a_program_does_not_know_how_many_boxes_are_kept(graph):
    kept = ops.nms(graph.input([[0.0, 0, 9, 9], [0, 0, 9, 8]]), 0.8)
    assert kept.shape == [-1] and graph.lists(kept) == [[0]]


@pytest.mark.parametrize("code_type", ["encode_center_size", "decode_center_size"])
def test_coded_boxes_pass_no_gradient(code_type):
    boxes = paddle.to_tensor([[0.0, 0.0, 2.0, 3.0]], stop_gradient=False)
    assert paddle.vision.ops.box_coder(boxes, [1.0] * 4, boxes * 2, code_type).stop_gradient
