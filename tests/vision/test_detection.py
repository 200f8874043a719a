"""Detection ops at the sizes of real models, under `to_static`, and on bad input."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock.kernels.overlaps import polygon_overlaps
from oarlock.vision import ops
from ops.harness import evaluate
from ops.test_cases import assert_close

NMS = "paddle._C_ops.multiclass_nms3(boxes, scores, None, {})"


def crowd(rng, *shape):
    middles, sides = rng.uniform(100, 500, (*shape, 2)), rng.uniform(30, 200, (*shape, 2))
    return np.concatenate([middles - sides / 2, middles + sides / 2], -1).astype("float32")


def untied(rng, *shape):
    return np.float32(rng.permutation(np.prod(shape)).reshape(shape) / np.prod(shape))


def assert_as_in_paddle(real_paddle, call, differentiated=(), **inputs):
    ours, gradients = evaluate(paddle, call, inputs, differentiated)
    theirs, expected = real_paddle(evaluate, call, inputs, differentiated)
    assert theirs[0][1].size > 1
    for (_, mine), (_, other) in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, other, 1e-4, 1e-4, strict=True)
    for mine, other in zip(gradients, expected, strict=True):
        assert_close(mine, other, 1e-5, "gradient")


@pytest.mark.parametrize(
    "call",
    [
        NMS.format("0.01, 1000, 300, 0.7, True, 1.0, -1"),
        NMS.format("0.01, 400, -1, 0.9, False, 0.99, 3"),
        "paddle.vision.ops.matrix_nms(boxes, scores, 0.01, 0.01, 400, 100, return_index=True)",
    ],
)
def test_8400_boxes_of_80_classes(call, real_paddle):
    rng = np.random.default_rng(0)
    assert_as_in_paddle(
        real_paddle, call, boxes=crowd(rng, 1, 8400), scores=untied(rng, 1, 80, 8400)
    )


@pytest.mark.parametrize(
    "call",
    [
        NMS.format("0.1, -1, 200, 0.3, False, 1.0, -1"),
        "paddle.vision.ops.matrix_nms(boxes, scores, 0.1, 0.05, -1, -1, True, return_index=True)",
        "paddle.vision.ops.nms(boxes[0], 0.3, scores[0, 0])",
    ],
)
def test_a_class_with_many_blocks_of_boxes(call, real_paddle):
    rng = np.random.default_rng(1)
    assert_as_in_paddle(real_paddle, call, boxes=crowd(rng, 2, 700), scores=untied(rng, 2, 2, 700))


def test_proposals_from_a_large_map(real_paddle):
    rng = np.random.default_rng(2)
    assert_as_in_paddle(
        real_paddle,
        "paddle.vision.ops.generate_proposals(s, d, sizes, a, a * 0 + 1, return_rois_num=True)",
        s=untied(rng, 2, 3, 50, 76),
        d=rng.normal(0, 0.3, (2, 12, 50, 76)).astype("float32"),
        sizes=np.float32([[600, 600], [400, 500]]),
        a=crowd(rng, 50, 76, 3),
    )


def test_yolo_loss_of_80_classes(real_paddle):
    rng = np.random.default_rng(3)
    middles = (np.stack([np.arange(19), rng.permutation(19)], -1) + rng.random((2, 19, 2))) / 19
    assert_as_in_paddle(
        real_paddle,
        "paddle.vision.ops.yolo_loss("
        "x, truths, labels, [30, 61, 116, 90, 156, 198, 373, 326], [1, 2, 3], 80, 0.5, 32)",
        ["x"],
        x=rng.standard_normal((2, 255, 19, 19), "float32"),
        truths=np.concatenate([middles, rng.uniform(0.02, 0.6, (2, 19, 2))], -1).astype("float32"),
        labels=rng.integers(0, 80, (2, 19), "int32"),
    )


def yolo_loss(x, truths):
    labels = paddle.zeros([1, len(truths)], "int32")
    return ops.yolo_loss(x, paddle.to_tensor([truths]), labels, [8, 8], [0], 1, 0.5, 8)


def test_boxes_in_one_cell_all_add_to_the_gradient():
    x = paddle.to_tensor(np.random.default_rng(4).normal(size=(1, 6, 2, 2)), stop_gradient=False)
    truths, step = [[0.2, 0.3, 0.4, 0.5], [0.3, 0.1, 0.6, 0.2]], paddle.randn(x.shape, "float64")
    yolo_loss(x, truths).backward()
    change = yolo_loss(x + 1e-6 * step, truths) - yolo_loss(x - 1e-6 * step, truths)
    assert (x.grad * step).sum().item() == pytest.approx(change.item() / 2e-6, 1e-5)


def test_a_wider_grid_only_adds_background():
    x = paddle.randn([1, 6, 2, 2], "float64")
    wider = paddle.concat([x, paddle.full_like(x, -50)], 3)
    # The loss weights a box by its share of the image, so this one is tiny.
    square, wide = [0.75, 0.25, 2e-4, 2e-4], [0.375, 0.25, 1e-4, 2e-4]
    assert yolo_loss(wider, [wide]).item() == pytest.approx(yolo_loss(x, [square]).item())


def test_polygons_may_be_concave_and_run_either_way():
    dart, square = [0, 0, 2, 1, 4, 0, 2, 4], [0, 0, 0, 4, 4, 4, 4, 0]
    diamond, line = [2, 0, 4, 2, 2, 4, 0, 2], [0, 0, 1, 1, 2, 2, 3, 3]
    found = polygon_overlaps(np.float32([dart, diamond, line, square]), np.float32([square]))
    np.testing.assert_allclose(found.ravel(), [6 / 16, 8 / 16, 0, 1], atol=1e-7)


def test_one_capture_finds_any_number_of_boxes():
    def detect(boxes, scores):
        rows, _, counts = paddle._C_ops.multiclass_nms3(boxes * 2, scores, None, 0.5, -1, -1)
        return rows[:, 2:] / 2, counts

    specs = [paddle.static.InputSpec([None, None, 4]), paddle.static.InputSpec([None, 3, None])]
    captured, rng = paddle.jit.to_static(detect, specs, full_graph=True), np.random.default_rng(5)
    for images, count, top in ((1, 9, 1), (2, 5000, 0.51), (2, 9, 0.1), (1, 0, 1)):
        arrays = crowd(rng, images, count), np.float32(rng.random((images, 3, count)) * top)
        inputs = [*map(paddle.to_tensor, arrays)]
        for ours, eager in zip(captured(*inputs), detect(*inputs), strict=True):
            np.testing.assert_array_equal(ours.numpy(), eager.numpy(), strict=True)


def test_autocast_keeps_classes_and_corners_exact():
    boxes, scores = paddle.to_tensor([[[0.0, 0, 601, 333]]]), paddle.zeros([1, 400, 1], "bfloat16")
    scores[0, 301] = 0.5
    with paddle.amp.auto_cast(level="O2", dtype="bfloat16"):
        rows, _, _ = ops.matrix_nms(boxes, scores, 0.1, 0.1, -1, -1)
    assert rows.tolist() == [[301, 0.5, 0, 0, 601, 333]]


def test_the_legacy_calls_of_paddle_detection(same_as_paddle):
    def run(paddle):
        old, x = paddle._legacy_C_ops, paddle.arange(16.0).reshape([1, 4, 2, 2]) / 16
        boxes = paddle.to_tensor([[0.0, 0, 4, 4], [1, 1, 30, 30], [2, 0, 9, 7], [0, 0, 5, 4]])
        levels = "min_level", 2, "max_level", 3, "refer_level", 3, "refer_scale", 16
        limits = "pre_nms_topN", 4, "post_nms_topN", 3, "nms_thresh", 0.5, "min_size", 1.0
        top = "score_threshold", 0.1, "nms_top_k", 3, "keep_top_k", 5
        proposing = x[:, :1], x, paddle.full([1, 2], 32.0), boxes, paddle.ones_like(boxes)
        return [
            old.distribute_fpn_proposals(boxes, paddle.to_tensor([4], "int32"), 2, 2, *levels),
            old.generate_proposals_v2(*proposing, *limits, "eta", 1.0),
            old.matrix_nms(boxes[None], x.flatten(2), *top),
            old.multiclass_nms3(boxes[None], x.flatten(2), None, *top),
            old.prior_box(x, x, "min_sizes", [1.0], "aspect_ratios", [2.0], "variances", [0.5] * 4),
            old.box_coder(boxes, None, boxes, "variance", [0.5] * 4),
        ]

    same_as_paddle(run)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: ops.matrix_nms(t(1, 3, 4), t(1, 3, 2), 0, 0, 1, 1), "images, classes, boxes"),
        (lambda t: ops.generate_proposals(*[t(1, 4, 1, 1)] * 5), "N, 4A, H, W"),
        (lambda t: ops.distribute_fpn_proposals(t(3, 4), 1, 2, 1, 8, False, t(1)), "are 3 boxes"),
        (lambda t: yolo_loss(t(1, 6, 2, 2), [[9.0, 9, 4, 4]]), "fractions of the image"),
        (lambda t: yolo_loss(t(1, 7, 2, 2), [[0.5] * 4]), "must have 6 channels"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(lambda *shape: paddle.ones(shape))
