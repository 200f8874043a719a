import numpy as np
import pytest

import oarlock as paddle

SOURCES = ["ASGD(0.1, 3, ps)", "Rprop(0.1, parameters=ps)"]


def train(paddle, source, steps, saved=None):
    """The weights and the state after those steps, each of which has its own gradients."""
    values = [np.ones((2, 3), "float32"), np.ones((), "float32")] if saved is None else saved[0]
    with paddle.utils.unique_name.guard():
        ps = [paddle.create_parameter(list(each.shape), "float32") for each in values]
        for each, value in zip(ps, values, strict=True):
            each.set_value(value)
        optimizer = eval(source, {**vars(paddle.optimizer), "ps": ps})
        if saved is not None:
            optimizer.set_state_dict({k: paddle.to_tensor(v) for k, v in saved[1].items()})
        for step in steps:
            random = np.random.default_rng(step)
            for each in ps:
                grad = np.array(random.standard_normal(tuple(each.shape)), "float32")
                (each * paddle.to_tensor(grad)).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
    state = {key: each.numpy() for key, each in sorted(optimizer.state_dict().items())}
    return [each.numpy() for each in ps], state


@pytest.mark.parametrize("source", SOURCES)
def test_state_is_paddles_and_resumes_on_either_side(source, same_as_paddle, real_paddle):
    same_as_paddle(train, source, range(8))
    expected = train(paddle, source, range(8))[0]
    here = train(paddle, source, range(4, 8), real_paddle(train, source, range(4)))[0]
    there = real_paddle(train, source, range(4, 8), train(paddle, source, range(4)))[0]
    for weights in (here, there):
        np.testing.assert_allclose(weights[0], expected[0], atol=1e-6)


def test_a_history_of_another_length_is_refused():
    with pytest.raises(ValueError, match=r"y of .* shape \[3, 2, 3\].* shape \[2, 2, 3\]"):
        train(paddle, "ASGD(0.1, 2, ps)", [], train(paddle, SOURCES[0], [0]))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("how", ["scaled", "captured", "mastered"])
def test_other_ways_to_step_give_the_plain_result(source, how, rng):
    grads = rng.integers(-8, 8, (7, 4)).astype("float32")

    def run(how):
        weight = paddle.ones([4], "bfloat16" if how == "mastered" else "float32")
        weight.stop_gradient = False
        options = ", multi_precision=True)"
        optimizer = eval(source[:-1] + options, {**vars(paddle.optimizer), "ps": [weight]})
        scaler = paddle.amp.GradScaler(how in ("scaled", "captured"), 4.0)

        def step(grad):
            scaler.scale((weight.cast("float32") * grad).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()

        step = paddle.jit.to_static(step, full_graph=True) if how == "captured" else step
        overflowing = np.insert(grads, 2, np.inf, axis=0)
        for grad in overflowing if scaler.is_enable() else grads:
            step(paddle.to_tensor(grad))
        masters = optimizer.state_dict().get("master_weights", {})
        return masters.get(weight.name, weight).numpy()

    np.testing.assert_allclose(run(how), run("plain"), atol=1e-6)


@pytest.mark.parametrize("source", SOURCES)
def test_a_static_graph_gives_the_eager_result(source):
    paddle.enable_static()
    try:
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup):
            ones = paddle.nn.initializer.Constant(1.0)
            weight = paddle.create_parameter([2, 3], "float32", default_initializer=ones)
            loss = (weight * paddle.static.data("grad", [2, 3])).sum()
            eval(source, {**vars(paddle.optimizer), "ps": None}).minimize(loss)
        executor = paddle.static.Executor()
        executor.run(startup)
        for step in range(5):
            grad = np.random.default_rng(step).standard_normal((2, 3)).astype("float32")
            (result,) = executor.run(main, {"grad": grad}, [weight])
    finally:
        paddle.disable_static()
    np.testing.assert_allclose(result, train(paddle, source, range(5))[0][0], atol=1e-6)
