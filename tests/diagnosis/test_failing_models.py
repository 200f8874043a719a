import functools

import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from benchmarks import paddle_api, workloads
from support import failing_models
from support.failing_models import MODELS, trained

pytestmark = pytest.mark.usefixtures("plain_kernels")
diagnosed = functools.cache(failing_models.diagnosed)


@pytest.mark.parametrize("kind", MODELS)
def test_the_first_finding_is_the_true_line(kind):
    report = diagnosed(kind)
    (first,) = report.findings
    assert (first.kind, first.op, first.layer) == (kind.kind, kind.op, "")
    assert (first.file, first.line) == (failing_models.__file__, kind.true_line())
    assert report.verified and report.loss_scale is None
    if kind.is_local:
        assert 0.9 <= report.half_flops < 1 and len(report.plan) == 1


@pytest.mark.filterwarnings("ignore:.*steps in a row were skipped")
@pytest.mark.parametrize("kind", MODELS)
def test_training_follows_float32_only_with_the_plan(kind):
    before, expected = trained(kind, False, steps=0), trained(kind, False)
    progress = abs(expected - before)
    assert progress > 0.1
    assert abs(trained(kind, True, diagnosed(kind).plan) - expected) < 0.15 * progress
    assert not abs(trained(kind, True) - expected) < 0.8 * progress


def test_a_cause_that_o1_avoids_is_not_reported_there():
    assert not diagnosed(failing_models.LogOfProbability, level="O1").findings
    report = diagnosed(failing_models.AttentionLogits, level="O1")
    assert report.findings[0].op == "matmul" and report.verified and report.plan.level == "O1"


@pytest.mark.parametrize(
    ("dtype", "level"), [("float16", "O2"), ("bfloat16", "O2"), ("float16", "O1")]
)
@pytest.mark.parametrize("workload", ["gpt", "resnet"])
def test_a_healthy_model_has_no_finding_and_an_empty_plan(workload, dtype, level):
    """`benchmarks.diagnosis` checks the same at full size."""
    inputs, labels = (paddle.to_tensor(each[:8]) for each in workloads.batch(workload, 0))
    if workload == "gpt":
        model = paddle_api.gpt(paddle, workloads.GptSize(width=64, vocabulary=512))
        inputs, labels = inputs[:2] % 512, labels[:2] % 512
    else:
        model = paddle_api.resnet(paddle, (8, 16, 32))
    report = paddle.amp.diagnose(
        model, lambda: F.cross_entropy(model(inputs), labels), dtype, level
    )
    assert report.findings == [] and not report.plan and report.verified
    assert report.loss_scale.low <= 1024 <= report.loss_scale.high
    assert f"is sound in {dtype} at {level}" in str(report)


def iou(a, b):
    overlap = (paddle.minimum(a[2:], b[2:]) - paddle.maximum(a[:2], b[:2])).clip(min=0)
    shared = overlap[0] * overlap[1]
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    return shared / (areas[0] + areas[1] - shared)


@pytest.mark.parametrize("level", ["O1", "O2"])
@pytest.mark.parametrize("is_in_layer", [True, False])
def test_the_iou_of_two_equal_float16_boxes_of_300_pixels_is_one(is_in_layer, level):
    class Iou(paddle.nn.Layer):
        def forward(self, a, b):
            return iou(a, b)

    model, box = Iou(), paddle.to_tensor([0, 0, 300, 300], "float16")
    measure = functools.partial(model if is_in_layer else iou, box, box)
    assert measure().isnan()
    report = paddle.amp.diagnose(model, measure, level=level)
    assert {(each.kind, each.op) for each in report.findings} == {("forward_overflow", "multiply")}
    assert report.findings[0].code == "shared = overlap[0] * overlap[1]"
    with paddle.amp.auto_cast(level=level, plan=report.plan):
        assert measure().item() == 1
