"""`_param_groups`, which toolkits read and write."""

import copy
import warnings

import pytest

import oarlock as paddle


def weight():
    return paddle.create_parameter(
        [1], "float32", None, None, False, paddle.nn.initializer.Constant(1)
    )


def test_reads_and_writes_act_as_paddles(same_as_paddle):
    def run(paddle):
        ones = paddle.nn.initializer.Constant(1)
        a, b, c = (paddle.create_parameter([1], "float32", default_initializer=ones) for _ in "abc")
        given = [{"params": [a], "learning_rate": 0.5, "name": "first"}]
        optimizer = paddle.optimizer.AdamW(0.1, parameters=given)
        first = optimizer._param_groups[0]
        seen = [first[key] for key in ("name", "learning_rate", "weight_decay", "beta1")]
        first.update(weight_decay=0.5, learning_rate=0.001)
        first.setdefault("initial_lr", 3.0)
        first["params"].append(b)
        optimizer._add_param_group({"params": [c], "learning_rate": 2.0})
        (a + b + c).sum().backward()
        optimizer.step()
        groups, plain = optimizer._param_groups, paddle.optimizer.SGD(0.1, [a, b])._param_groups
        seen += [groups[0][key] for key in ("learning_rate", "weight_decay", "initial_lr")]
        seen += [isinstance(groups, list), isinstance(groups[1], dict), plain[1] is b]
        return [*seen, a.item(), b.item(), c.item()]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        same_as_paddle(run)


def test_a_write_that_would_be_lost_is_not_silent():
    optimizer = paddle.optimizer.AdamW(0.1, parameters=[{"params": [weight()]}])
    (group,) = groups = optimizer._param_groups
    with pytest.warns(UserWarning, match="set_lr"):
        group["learning_rate"] = 0.5
    with pytest.raises(ValueError, match="beta1"):
        group["beta1"] = 2
    with pytest.raises(ValueError, match="more than one group"):
        groups.append({"params": group["params"]})
    with pytest.raises(TypeError, match="append"):
        groups.pop()
    assert [each["beta1"] for each in copy.deepcopy(optimizer._param_groups)] == [0.9]


def test_a_captured_step_follows_the_groups():
    a, b = weight(), weight()
    optimizer = paddle.optimizer.SGD(1.0, [{"params": [a]}])

    @paddle.jit.to_static(full_graph=True)
    def step(x):
        ((a + b) * x).sum().backward()
        optimizer.step()
        a.clear_gradient(), b.clear_gradient()

    for _ in range(2):
        step(paddle.zeros([1]))
    optimizer._param_groups[0]["weight_decay"] = 0.5
    step(paddle.zeros([1]))
    optimizer._param_groups.append({"params": [b], "learning_rate": 0.25})
    step(paddle.ones([1]))
    assert (a.item(), b.item()) == (-0.75, 0.75)


def test_a_parameter_moves_between_groups_and_is_never_updated_twice():
    a, b = weight(), weight()
    optimizer = paddle.optimizer.SGD(0.25, [{"params": [a]}, {"params": [b], "learning_rate": 2}])
    first, second = optimizer._param_groups
    second["params"].append(a)
    (a + b).sum().backward()
    with pytest.raises(ValueError, match=f"{a.name} is in more than one group"):
        optimizer.step()
    first["params"] = []
    optimizer.step()
    assert (a.item(), b.item()) == (0.75, 0.5)  # As in Paddle, it keeps its own rate.
