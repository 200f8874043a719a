import threading

import numpy as np
import pytest

import oarlock as paddle
from oarlock.core.errors import OarlockWarning


def leaf(values=(1.0, 2.0)):
    return paddle.to_tensor(values, stop_gradient=False)


def test_every_form_of_the_mode_matches_paddle(same_as_paddle):
    def run(paddle):
        x = paddle.to_tensor([1.0], stop_gradient=False)

        def probe():
            return paddle.is_grad_enabled(), (x * 2).stop_gradient

        seen = [paddle.no_grad()(probe)(), paddle.set_grad_enabled(False)(probe)(), probe()]
        with paddle.no_grad():
            seen += [probe(), paddle.enable_grad()(probe)()]
            with paddle.enable_grad():
                seen.append(probe())
            with paddle.set_grad_enabled(True):
                seen.append(probe())
            seen.append(probe())
        paddle.set_grad_enabled(False)
        seen.append(probe())
        paddle.set_grad_enabled(True)
        return [*seen, probe()]

    same_as_paddle(run)


def test_a_generator_keeps_its_mode_to_itself():
    @paddle.no_grad
    def modes():
        yield paddle.is_grad_enabled()
        yield paddle.is_grad_enabled()

    assert [(inside, paddle.is_grad_enabled()) for inside in modes()] == [(False, True)] * 2


def test_the_mode_is_per_thread_and_survives_errors():
    seen = []
    with pytest.raises(KeyError), paddle.no_grad():
        thread = threading.Thread(target=lambda: seen.append(paddle.is_grad_enabled()))
        thread.start()
        thread.join()
        raise KeyError
    assert seen == [True]
    assert paddle.is_grad_enabled()


def test_grad_matches_paddle(same_as_paddle, rng):
    def run(paddle, values):
        x, w, unused = (paddle.to_tensor(each, stop_gradient=False) for each in values[:3])
        seed, constant = paddle.to_tensor(values[3]), paddle.to_tensor(values[4])
        hidden = x * w
        y, z = hidden * x * constant, (w * w).sum()
        keep = {"retain_graph": True, "allow_unused": True}
        return (
            paddle.grad(y, x, **keep),
            paddle.grad([y, z], [w, hidden, unused, constant], [seed, None], **keep),
            paddle.grad(y, x, seed, no_grad_vars=hidden, **keep),
            paddle.grad(y, [x, w], no_grad_vars=[w], **keep),
            paddle.grad(y, x)[0].stop_gradient,
            x.grad,
        )

    same_as_paddle(run, rng.normal(size=(5, 3)).astype("float32"))


def test_higher_orders_follow_the_calculus():
    x = leaf([2.0, -3.0])
    derivative = x * x * x * x
    for expected in ([32, -108], [48, 108], [48, -72]):
        (derivative,) = paddle.grad(derivative, x, create_graph=True)
        assert derivative.tolist() == expected
    derivative.backward()
    assert x.grad.tolist() == [24, 24]


def test_a_blocked_branch_gives_no_nan_and_is_open_again_afterwards():
    x = leaf([0.0, 4.0])
    root = x.sqrt()
    y = root + x
    assert paddle.grad(y, x, retain_graph=True, no_grad_vars={root})[0].tolist() == [1, 1]
    assert paddle.grad(y, x)[0].tolist() == [np.inf, 1.25]


def test_blocking_one_output_of_an_op_leaves_the_others():
    x = leaf()
    first, second = paddle.split(x, 2)
    assert paddle.grad(first * second, x, no_grad_vars=second)[0].tolist() == [2, 0]


def test_results_share_no_memory():
    x, w, seed = leaf(), leaf(), paddle.to_tensor([3.0, 4.0])
    dx, dw = paddle.grad(x + w, [x, w], seed)
    dx[0] = 0
    assert dw.tolist() == seed.tolist() == [3, 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: paddle.grad(x * 2, [x, leaf()]), "input 1 does not reach"),
        (lambda x: paddle.grad(x * 2, x.detach()), "input 0 has stop_gradient"),
        (lambda x: paddle.grad(x.detach(), x), "input 0 does not reach"),
        (lambda x: paddle.grad(x * 2, [x, x]), "twice"),
        (lambda x: paddle.grad(x * 2, []), "empty"),
        (lambda x: paddle.grad(x * 2, x.numpy()), "inputs must be a Tensor"),
        (lambda x: paddle.grad(x * 2, x, [x, x]), "1 entries"),
        (lambda x: paddle.grad(x * 2, x, paddle.to_tensor([1.0])), r"shape \[1\]"),
        (lambda x: paddle.grad(x * 2, x, only_inputs=False), "only_inputs"),
        (lambda x: paddle.autograd.backward([x * 2, x * 3], [x, 1.0]), "must be a Tensor"),
    ],
)
def test_bad_calls_are_explained(call, message):
    x = leaf()
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
        call(x)
    assert x.grad is None


def test_backward_from_several_tensors_matches_paddle(same_as_paddle):
    def run(paddle):
        x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        shared = x * x
        roots = [shared * 2, shared * x]
        paddle.autograd.backward(roots, [paddle.to_tensor([0.5, -1.0]), None], retain_graph=True)
        first = x.grad.numpy()
        paddle.autograd.backward(roots[1])
        return first, x.grad

    same_as_paddle(run)


def test_backward_warns_of_a_stopped_tensor_and_runs_the_rest():
    x = leaf()
    with pytest.warns(OarlockWarning, match="stop_gradient"):
        paddle.autograd.backward([x.detach(), x * 3])
    assert x.grad.tolist() == [3, 3]
