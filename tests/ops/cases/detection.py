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
V, RAW, OLD = "paddle.vision.ops", "paddle._C_ops", "paddle._legacy_C_ops"


def boxes(*shape):
    """Crowded ones, in whole pixels, so that some overlap by exactly a threshold."""

    def draw(rng):
        low = rng.integers(0, 6, (*shape, 2))
        return np.concatenate([low, low + rng.integers(0, 9, low.shape)], -1).astype("float32")

    return draw


def turned_boxes(rng):
    middles, sides, angles = (rng.uniform(2, 9, (3, 17, 1, n)) for n in (2, 2, 1))
    corners = (sides / 2 * [[-1, -1], [1, -1], [1, 1], [-1, 1]]).view(complex) * np.exp(1j * angles)
    return (middles + corners.view(float)).reshape(3, 17, 8).astype("float32")


def ties(*shape):
    return lambda rng: (rng.integers(0, 8, shape) / 8).astype("float32")


def distinct(*shape):
    return lambda rng: (rng.permutation(np.prod(shape)).reshape(shape) / 256).astype("float32")


def with_a_blank_image(draw):
    return lambda rng: draw(rng) * np.float32([1, 0, 1])[:, None, None]


SHARED = {"boxes": boxes(3, 17), "scores": with_a_blank_image(ties(3, 5, 17)), "grad": False}
# Paddle leaves the order of equal scores to its sort in matrix NMS, and among many proposals.
UNTIED = SHARED | {"scores": with_a_blank_image(distinct(3, 5, 17))}
OWN = {"boxes": boxes(19, 3), "scores": ties(19, 3), "counts": np.int32([12, 0, 7]), "grad": False}
PROPOSALS = {
    "scores": distinct(2, 3, 5, 6),
    "deltas": normal(2, 12, 5, 6),
    "sizes": np.float32([[12, 14], [9, 7]]),
    "anchors": boxes(5, 6, 3),
    "variances": uniform(0.1, 0.5, 5, 6, 3, 4),
    "grad": False,
}
PROPOSE = f"{V}.generate_proposals(scores, deltas, sizes, anchors, variances"
# The second image has padding, and the third nothing else. Each number is exact in half.
TRUTHS = np.float32(
    [
        [[8, 9, 6, 8], [25, 20, 14, 7], [16, 28, 30, 28]],
        [[3, 30, 5, 9], [0, 0, 0, 0], [20, 12, 12, 6]],
        np.zeros((3, 4)),
    ]
)
YOLO = {"x": normal(3, 14, 4, 4), "truths": TRUTHS / 32, "grad": ("x",)}
YOLO |= {"labels": integers(0, 2, 3, 3, dtype="int32")}
YOLO_LOSS = f"{V}.yolo_loss(x, truths, labels, [6, 8, 13, 7, 28, 28]"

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
    # The first two overlap by exactly the threshold, which float32 rounds down.
    Case(
        f"{V}.nms(boxes, 0.7, scores, kinds, [0, 1])",
        boxes=np.float32([[0, 0, 10, 1], [0, 0, 7, 1], [0, 0, 9, 1], [0, 0, 9, 1]]),
        scores=np.float32([4, 3, 2, 1]),
        kinds=[1, 1, 1, 0],
        grad=False,
    ),
    Case(f"{V}.nms(boxes, 0.4)", boxes=CORNERS[:0], grad=False),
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
    Case(
        f"paddle.utils.flatten({V}.distribute_fpn_proposals(boxes, 1, 5, 2, 4, False, counts))",
        boxes=boxes(19),
        counts=OWN["counts"],
        grad=False,
    ),
    *(
        Case(f"{RAW}.multiclass_nms3(boxes, scores, None, {rest})", **SHARED)
        for rest in (
            "0.25, -1, -1, 0.25, True, 1.0, -1",
            "0.125, 7, 9, 0.5, False, 1.0, 0",
            "0.0, 12, 30, 0.8, False, 0.8, 2",
            "2.0, 7, 9, 0.5, True, 1.0, -1",
        )
    ),
    *(
        Case(f"{RAW}.multiclass_nms3(boxes, scores, counts, {rest})", **OWN)
        for rest in ("0.125, -1, -1, 0.25, True, 1.0, 2", "0.0, 6, 5, 0.5, False, 1.0, -1")
    ),
    *(
        Case(
            f"{OLD}.multiclass_nms(boxes, scores, 'score_threshold', {threshold}, "
            "'nms_top_k', 7, 'keep_top_k', 9, 'normalized', False)",
            **SHARED,
        )
        for threshold in (0.25, 2.0)
    ),
    *(
        Case(f"{V}.matrix_nms(boxes, scores, {rest}, return_index=True)", **UNTIED)
        for rest in (
            "0.1, 0.2, -1, -1",
            "0.1, 0.0, 9, 11, True, 1.5, -1, False",
            "2.0, 0.1, 9, 11",
        )
    ),
    *(
        Case(f"{PROPOSE}, {rest}, return_rois_num=True)", **PROPOSALS)
        for rest in ("40, 9", "-1, -1, 0.7, 3.0, 0.9, True", "40, 9, 0.5, 10.0", "-1, 9, 0.0")
    ),
    Case(
        f"{PROPOSE}, return_rois_num=True)",
        **PROPOSALS
        | {
            "scores": ties(2, 3, 1, 5),
            "deltas": normal(2, 12, 1, 5),
            "anchors": boxes(1, 5, 3),
            "variances": uniform(0.1, 0.5, 1, 5, 3, 4),
        },
    ),
    Case(f"{YOLO_LOSS}, [0, 1], 2, 0.3, 8)", **YOLO),
    Case(f"{YOLO_LOSS}, [2, 1], 2, 0.2, 8, w, False, None, 1.2)", **YOLO, w=ties(3, 3)),
    Case(
        f"{RAW}.multiclass_nms3(boxes, scores, None, 0.1, -1, 40, 0.2, True, 1.0, -1)",
        **SHARED | {"boxes": turned_boxes},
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
