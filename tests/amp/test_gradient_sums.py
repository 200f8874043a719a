"""A half tensor's gradient that has many terms, within a backward pass or over several."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn

TERMS = 300  # A bfloat16 sum of ones stops at 256.
MODES = {"eager": lambda f: f, "captured": lambda f: paddle.jit.to_static(f, full_graph=True)}
each_mode = pytest.mark.parametrize("mode", MODES)


def leaf(*shape):
    return paddle.to_tensor(np.ones(shape), "bfloat16", stop_gradient=False)


def used_often(x):
    return sum((x * 1).astype("float32").sum() for _ in range(TERMS))


@each_mode
@pytest.mark.parametrize("source", ["x", "x.T", "x * 1", "x.split(2)[1]", "x.astype('float16')"])
def test_within_one_pass_the_sum_is_wide_and_rounded_once(source, mode):
    x = leaf(2, 2)
    MODES[mode](lambda x: used_often(eval(source, {"x": x})))(x).backward()
    assert (x.grad.dtype, x.grad[1].tolist()) == (paddle.bfloat16, [TERMS, TERMS])


def test_in_a_static_graph(graph):
    x = paddle.static.data("x", [2], "float32")
    x.stop_gradient = False
    (grad,) = paddle.static.gradients(used_often(x.astype("bfloat16")), x)
    feed = {"x": np.ones(2, "float32")}
    assert paddle.static.Executor().run(feed=feed, fetch_list=[grad])[0].tolist() == [TERMS] * 2


def test_in_a_loop_over_a_tensor():
    @paddle.jit.to_static(full_graph=True)
    def looped(x, rounds):
        total, done = paddle.zeros([]), paddle.zeros([], "int64")
        while done < rounds:
            total, done = total + (x * 1).astype("float32").sum(), done + 1
        return total

    x = leaf(1)
    assert paddle.grad(looped(x, paddle.to_tensor(TERMS)), x)[0].item() == TERMS


def test_with_a_root_among_the_terms_a_hook_and_a_second_pass():
    x, seen = leaf(1), []
    hidden = x * 1
    hidden.register_hook(lambda grad: seen.append(grad.item()))
    roots, seeds = [used_often(hidden), hidden], [None, paddle.full([1], 4.0)]
    for _ in range(2):
        paddle.autograd.backward(roots, seeds, retain_graph=True)
    assert (seen, x.grad.item()) == ([TERMS + 4] * 2, 2 * (TERMS + 4))


@pytest.mark.parametrize("silent_at", [0, TERMS])
def test_with_a_use_that_gives_no_gradient(silent_at):
    class Silent(paddle.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, grad: None)

    x = leaf(1)
    uses = [Silent.apply(x) if at == silent_at else x * 1 for at in range(TERMS + 1)]
    paddle.concat(uses).sum().backward()
    assert x.grad.item() == TERMS


def test_the_sum_has_a_derivative_of_its_own():
    x = leaf(1)
    (slope,) = paddle.grad(paddle.concat([x * x for _ in range(TERMS)]).sum(), x, create_graph=True)
    assert (slope.item(), paddle.grad(slope, x)[0].item()) == (2 * TERMS, 2 * TERMS)


def test_a_cell_over_a_long_sequence():
    rnn, x = nn.RNN(nn.GRUCell(8, 8)), paddle.rand([2, 600, 8])
    (exact,) = paddle.grad(rnn(x)[0].mean(), rnn.cell.weight_ih)
    paddle.amp.decorate(rnn, level="O2", dtype="bfloat16")
    with paddle.amp.auto_cast(level="O2", dtype="bfloat16"):
        rnn(x)[0].astype("float32").mean().backward()
    assert float((rnn.cell.weight_ih.grad - exact).norm() / exact.norm()) < 0.02


def decorated(dtype="bfloat16"):
    layer = nn.Linear(1, 1, nn.initializer.Constant(0), bias_attr=False)
    optimizer = paddle.optimizer.SGD(1.0, parameters=layer.parameters())
    return paddle.amp.decorate(layer, optimizer, "O2", dtype)


@each_mode
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_every_micro_batch_counts_in_every_step(dtype, mode):
    (layer, optimizer), scaler = decorated(dtype), paddle.amp.GradScaler(init_loss_scaling=1024)

    @MODES[mode]
    def micro_batch(x):
        with paddle.amp.auto_cast(level="O2", dtype=dtype):
            scaler.scale(layer(x).mean()).backward()

    for step in (1, 2):
        for _ in range(TERMS):
            micro_batch(paddle.ones([1, 1]))
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        assert layer.weight.item() == -TERMS * step


@each_mode
def test_a_gradient_is_half_until_it_has_a_second_term(mode):
    layer, optimizer = decorated()
    add_one = MODES[mode](lambda x: layer(x).sum().backward())
    x = paddle.ones([1, 1], "bfloat16")
    for reads_zeros in (False, True, False):
        assert not reads_zeros or layer.weight.grad.item() == 0
        add_one(x)
        assert layer.weight.grad.dtype is paddle.bfloat16
        add_one(x)
        assert (layer.weight.grad.dtype, layer.weight.grad.item()) == (paddle.float32, 2)
        optimizer.clear_grad()


@each_mode
def test_a_gradient_that_the_user_holds_goes_on_growing(mode):
    x = leaf(1)
    add_one = MODES[mode](lambda: (x * 1).backward())
    add_one()
    held = x.grad
    add_one()
    add_one()
    assert held.item() == x.grad.item() == 3
