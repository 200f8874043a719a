import numpy as np
import pytest

import oarlock as paddle


def descend(paddle, options, steps=3, dtype="float64", resume=None):
    """Rosenbrock's valley. Gives every loss that was asked for, the end point and the state."""
    start = np.array([-1.2, 1.0, 0.5], dtype) if resume is None else resume[1]
    x, unused = paddle.create_parameter([3], dtype), paddle.create_parameter([2], dtype)
    x.set_value(start)
    optimizer, losses = paddle.optimizer.LBFGS(parameters=[x, unused], **options), []
    if resume is not None:
        optimizer.set_state_dict({"state": resume[2]})

    def closure():
        optimizer.clear_grad()
        loss = (10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        loss.backward()
        losses.append(float(loss))
        return loss

    for _ in range(steps):
        losses.append(float(optimizer.step(closure)))
    state = dict(sorted(optimizer.state_dict()["state"].items()))
    return losses, x.numpy(), state | {key: float(state[key]) for key in ("alpha", "H_diag")}


WOLFE = {"line_search_fn": "strong_wolfe", "max_iter": 4}


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 0.3, "max_iter": 5},
        {"learning_rate": 0.3, "max_iter": 1},
        {"learning_rate": 0.5, "max_iter": 9, "max_eval": 3, "history_size": 2},
        WOLFE,
        WOLFE | {"learning_rate": 30.0, "max_eval": 40},
        WOLFE | {"learning_rate": 0.001, "max_eval": 40, "history_size": 3},
        WOLFE | {"max_iter": 30, "tolerance_grad": 0.01},
        WOLFE | {"max_iter": 30, "tolerance_change": 0.001},
    ],
    ids=str,
)
def test_every_evaluation_and_the_state_are_paddles(options, same_as_paddle):
    same_as_paddle(descend, options, rtol=1e-4, atol=1e-6)


def test_float32_is_paddles(same_as_paddle):
    same_as_paddle(descend, WOLFE, 2, "float32", rtol=2e-3, atol=1e-4)


def test_resuming_from_a_file_or_from_paddle_equals_never_stopping(real_paddle, tmp_path):
    paddle.save(descend(paddle, WOLFE, 1)[2], tmp_path / "state")
    _, point, theirs = real_paddle(descend, WOLFE, 1)
    for state in (theirs, paddle.load(tmp_path / "state")):
        resumed = descend(paddle, WOLFE, 2, resume=(None, point, state))
        np.testing.assert_allclose(resumed[1], descend(paddle, WOLFE)[1], rtol=1e-4)


def test_state_of_another_size_changes_nothing():
    optimizer = paddle.optimizer.LBFGS(parameters=paddle.nn.Linear(3, 1).parameters())
    with pytest.raises(ValueError, match="has 5 elements, but 4"):
        optimizer.set_state_dict({"state": descend(paddle, WOLFE, 1)[2]})
    assert optimizer.state_dict() == {"state": {}}


def test_the_search_backs_away_from_where_the_loss_is_nan():
    x = paddle.to_tensor([3.0], stop_gradient=False)
    optimizer = paddle.optimizer.LBFGS(20.0, line_search_fn="strong_wolfe", parameters=[x])

    def closure():
        optimizer.clear_grad()
        loss = (x - x.log()).sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=0.01)


def test_steps_too_small_for_a_half_weight_add_up_in_its_master():
    layer = paddle.nn.Linear(1, 1, paddle.nn.initializer.Constant(1.0), False)
    optimizer = paddle.optimizer.LBFGS(2**-10, 1, parameters=layer.parameters())
    paddle.amp.decorate(layer, level="O2", dtype="bfloat16")

    def closure():
        optimizer.clear_grad()
        (loss := layer.weight.sum()).backward()
        return loss

    for _ in range(8):
        optimizer.step(closure)
    assert layer.weight.item() == 1 - 2**-7
