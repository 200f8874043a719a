import numpy as np
import pytest

import oarlock as paddle
from oarlock import metric


def test_metrics_match_paddle(same_as_paddle):
    def run(paddle):
        rng, T, metric = np.random.default_rng(0), paddle.to_tensor, paddle.metric
        top, results = metric.Accuracy((1, 3), "hit"), []
        binary = [metric.Precision(), metric.Recall(), metric.Auc(num_thresholds=7)]
        for count in (9, 4, 30):
            scores = T(np.float32(rng.integers(0, 4, (count, 5))))
            ids = rng.integers(0, 5, count)
            for labels in (ids, ids[:, None], np.eye(5, dtype="float32")[ids]):
                results.append(top.update(top.compute(scores, T(labels))))
            results.append(metric.accuracy(T(rng.random((count, 5))), T(ids[:, None]), k=2))
            chances, is_true = rng.integers(0, 9, count) / 8, rng.integers(0, 2, count)
            binary[0].update(chances, is_true)
            binary[1].update(T(chances), T(is_true))
            binary[2].update(np.stack([1 - chances, chances], 1), is_true[:, None])
        for each in (top, *binary):
            results += [each.name(), each.accumulate()]
            each.reset()
            results.append(each.accumulate())
        return results

    same_as_paddle(run)


def test_half_scores_are_read_as_numbers():
    recall = metric.Recall()
    recall.update(paddle.to_tensor([0.75, 0.25, 1.0], "bfloat16"), paddle.to_tensor([1, 1, 0]))
    assert recall.accumulate() == 0.5


def test_accuracy_in_a_program(graph):
    scores = graph.input([[0.0, 1], [1, 0], [1, 0], [0, 1]], shape=[None, 2])
    labels = graph.input(np.array([[1], [0], [0], [0]]), shape=[None, 1])
    correct, total = paddle.zeros([1], "int32"), paddle.zeros([], "int32")
    share = metric.accuracy(scores, labels, 1, correct, total)
    assert graph.lists(share, correct, total) == [0.75, [3], 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metric.Auc("PR"), "must be 'ROC'"),
        (lambda: metric.Auc().update([[0, 1.5]], [1]), "probabilities"),
        (lambda: metric.Precision().update([0.5, 1], [1]), "2 predictions for 1 labels"),
        (lambda: metric.accuracy(paddle.ones([3, 2]), paddle.ones([1], "int64")), "do not fit"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
