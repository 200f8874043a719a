import numpy as np

from ops.harness import Case, integers, normal, uniform

# Boxes that lie inside, cross an edge, and cover less than a pixel. Each number is exact in half.
REGIONS = {
    "x": normal(2, 12, 7, 9),
    "boxes": np.float32([[1, 2, 13, 11], [-5, 3.5, 8, 21], [4, 4, 4.5, 4.25]]),
    "counts": np.int32([2, 1]),
    "grad": ("x",),
}
CORNERS = np.float32([[0, 0, 4, 4], [1, 0, 5, 4], [3, 3, 8, 9], [0, 1, 4, 4], [9, 9, 60, 50]])
V = "paddle.vision.ops"

CASES = [
    Case(f"{V}.roi_align(x, boxes, counts, (2, 3), 4.0)", **REGIONS),
    # Paddle's gradient takes a box under a pixel to be a whole one, though its result does not.
    Case(f"{V}.roi_align(x, boxes, counts, (2, 3), 0.5)", **REGIONS | {"grad": False}),
    Case(f"{V}.roi_align(x, boxes, counts, 2, 0.5, 3, False)", **REGIONS),
    Case(f"{V}.RoIAlign(2)(x, boxes, counts, False)", **REGIONS),
    Case(f"{V}.RoIPool((2, 4), 0.5)(x, boxes, counts)", **REGIONS),
    Case(f"{V}.PSRoIPool((2, 3), 0.5)(x, boxes, counts)", **REGIONS),
    Case(
        f"{V}.deform_conv2d(x, offset, w, b, (2, 1), 1, (1, 2), 2, 2, mask)",
        x=normal(2, 4, 5, 6),
        offset=normal(2, 24, 3, 6),
        w=normal(6, 2, 3, 2),
        b=normal(6),
        mask=uniform(0, 1, 2, 12, 3, 6),
    ),
    # Offsets start at zero, where the gradient depends on which side is taken.
    Case(
        f"{V}.deform_conv2d(x, offset, w, padding=1)",
        x=normal(1, 2, 3, 3),
        offset=np.zeros((1, 18, 3, 3), "float32"),
        w=normal(1, 2, 3, 3),
    ),
    Case(f"{V}.nms(boxes, 0.5)", boxes=CORNERS, grad=False),
    Case(
        f"{V}.nms(boxes, 0.5, scores, kinds, [0, 1], 3)",
        boxes=CORNERS,
        scores=np.float32([3, 5, 1, 4, 2]),
        kinds=[0, 0, 1, 1, 2],
        grad=False,
    ),
    *(
        Case(call, x=normal(2, channels, 3, 3), sizes=np.int32([[40, 64], [32, 24]]), grad=False)
        for channels, call in {
            14: f"{V}.yolo_box(x, sizes, [4, 6, 9, 5], 2, 0.4, 8)",
            16: f"{V}.yolo_box(x, sizes, [4, 6, 9, 5], 2, 0.4, 8, False, None, 1.1, True, 0.3)",
        }.items()
    ),
    *(
        Case(
            f"{V}.prior_box(x, image, {rest})",
            x=normal(1, 1, 2, 3),
            image=normal(1, 1, 8, 9),
            grad=False,
        )
        for rest in (
            "[2.0, 3.0], [4.0, 5.0], [2.0, 1.0], flip=True, clip=True",
            "[2.0], [4.0], [3.0], steps=[2.0, 3.0], offset=0.25, min_max_aspect_ratios_order=True",
        )
    ),
    Case(
        f"{V}.box_coder(a, [0.1, 0.1, 0.2, 0.2], a[:2], box_normalized=False)",
        a=CORNERS,
        grad=False,
    ),
    Case(
        f"{V}.box_coder(priors, variance, codes, 'decode_center_size', False, 1)",
        priors=CORNERS,
        variance=uniform(0.1, 0.3, 5, 4),
        codes=normal(5, 2, 4),
        grad=False,
    ),
    Case(
        f"paddle.utils.flatten({V}.distribute_fpn_proposals(boxes, 2, 4, 3, 5, True, counts))",
        boxes=CORNERS,
        counts=np.int32([2, 3]),
        grad=False,
    ),
    *(
        Case(
            f"paddle.text.viterbi_decode(x, moves, lengths, {has_ends})",
            x=integers(-40, 40, 3, 5, 4, dtype="float32"),
            moves=integers(-40, 40, 4, 4, dtype="float32"),
            lengths=[4, 1, 3],
            grad=False,
        )
        for has_ends in (True, False)
    ),
]
