"""A tensor's gradient state: stopping, accumulating, clearing and hooking it."""

import pytest
import torch

import oarlock as paddle
from oarlock.core.errors import OarlockWarning


def leaf(values=(1.0, 2.0), dtype=None):
    return paddle.to_tensor(values, dtype, stop_gradient=False)


def test_stop_gradient_matches_paddle(same_as_paddle):
    def run(paddle):
        x, w = paddle.to_tensor([1.0, 2.0]), paddle.to_tensor([3.0, 4.0])
        seen = [(x * w).stop_gradient]
        x.stop_gradient = False
        cut, restarted = x * w, (x * 3).detach()
        cut.stop_gradient, restarted.stop_gradient = True, False
        (cut * x * restarted).backward()
        return seen, x.grad, w.grad, restarted.grad, (x * w).is_leaf

    same_as_paddle(run)


def test_a_leaf_stopped_after_its_use_gets_no_gradient():
    x, w = leaf(), leaf()
    y = x * w
    w.stop_gradient = True
    y.backward()
    assert (x.grad.tolist(), w.grad) == ([1, 2], None)


def test_lifting_a_stop_restores_the_history(same_as_paddle):
    def run(paddle):
        x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        hidden = x * 3
        hidden.stop_gradient = True
        constant = hidden * 1
        hidden.stop_gradient = False
        (hidden * constant).backward()
        return x.grad

    same_as_paddle(run)


def test_accumulating_and_clearing_match_paddle(same_as_paddle):
    def run(paddle):
        x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        x.clear_gradient()
        seen = [x.grad]
        for clear in (None, None, True, True, False):
            (x * x).backward(paddle.to_tensor([1.0, -3.0]))
            seen.append(x.grad.numpy())
            if clear is not None:
                x.clear_gradient(clear)
                seen.append(x.gradient())
        return seen

    same_as_paddle(run)


def test_a_held_gradient_follows_as_under_paddle(same_as_paddle):
    def run(paddle):
        x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        (x * 2).sum().backward()
        held, seen = x.grad, []
        for action in (lambda: (x * 3).sum().backward(), x.clear_grad) * 2:
            action()
            seen.append(held.numpy())
        return seen

    same_as_paddle(run)


def test_a_gradient_can_be_edited_or_assigned():
    x = leaf()
    x.sum().backward()
    x.grad[0] = 5
    assert x.grad.tolist() == [5, 1]
    x.grad = paddle.to_tensor([7.0, 8.0])
    x.sum().backward()
    assert x.grad.tolist() == [8, 9]
    for bad in (paddle.to_tensor([1.0]), paddle.to_tensor([1, 2]), [1.0, 2.0]):
        with pytest.raises((TypeError, ValueError), match="gradient"):
            x.grad = bad
    x.grad = None
    assert x.grad is None


def test_one_tensor_assigned_as_two_gradients_accumulates_apart():
    x, w, zeros = leaf(), leaf(), paddle.to_tensor([0.0, 0.0])
    x.grad = w.grad = zeros
    (x * 2 + w * 3).backward()
    assert (x.grad.tolist(), w.grad.tolist()) == ([2, 2], [3, 3])


def test_setting_a_gradients_data_changes_the_gradient():
    x = leaf()
    x.sum().backward()
    x.grad.data = x.grad * 3
    assert x.grad.tolist() == [3, 3]


def test_a_half_leaf_keeps_a_float32_gradient_until_it_is_cleared():
    x = leaf(dtype="float16")
    x.grad = paddle.to_tensor([1e-9, 0.0])
    assert x.grad.dtype is paddle.float32
    x.clear_grad()
    x.sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (paddle.float16, [1, 1])


@pytest.mark.parametrize("hold", [False, True])
def test_a_sparse_gradient_is_dropped_and_stays_sparse(hold):
    table = leaf([[1.0], [2.0], [3.0]])
    for _ in range(2):
        torch.nn.functional.embedding(
            torch.tensor([1, 1]), table._data, sparse=True
        ).sum().backward()
        held = table.grad if hold else None
        assert table._gradient().is_sparse
        assert table.grad.numpy().tolist() == table.grad.tolist() == [[0], [2], [0]]
        table.clear_gradient()
        assert table.grad is None
        del held


def test_retained_gradients_match_paddle(same_as_paddle):
    def run(paddle):
        x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        kept, passing = x * 2, x * 3
        kept.retain_grads()
        (kept * passing).sum().backward()
        return kept.grad, passing.grad, x.grad

    same_as_paddle(run)


def test_hooks_match_paddle(same_as_paddle):
    def run(paddle):
        x, seen = paddle.to_tensor([1.0, 2.0], stop_gradient=False), []
        doubling = x.register_hook(lambda grad: grad * 2)
        x.register_hook(lambda grad: seen.append(grad.numpy()))
        for _ in range(2):
            hidden = x * x
            hidden.register_hook(lambda grad: grad + 1)
            (hidden + x).sum().backward()
            seen += [x.grad.numpy(), doubling.remove()]
        return seen

    same_as_paddle(run)


def test_hooks_are_checked():
    with pytest.raises(RuntimeError, match="stop_gradient"):
        paddle.to_tensor([1.0]).register_hook(print)
    x = leaf()
    x.register_hook(lambda grad: grad.numpy())
    with pytest.raises(TypeError, match="hook must return"):
        x.sum().backward()


def test_a_hook_may_return_another_floating_type():
    x = leaf(dtype="bfloat16")
    x.register_hook(lambda grad: grad.astype("float32") * 2)
    x.sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (paddle.bfloat16, [2, 2])


def test_a_hook_that_edits_its_gradient_touches_no_other():
    x, w = leaf(), leaf()
    x.register_hook(lambda grad: grad.scale_(3.0))
    w.register_hook(lambda grad: grad.scale_(5.0))
    (x + w).backward()
    assert (x.grad.tolist(), w.grad.tolist()) == ([3, 3], [5, 5])


def test_a_second_backward_needs_the_graph_retained():
    x = leaf()
    y = (x * x).sum()
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        y.backward()
    assert x.grad.tolist() == [4, 8]


def test_a_leaf_that_needs_a_gradient_is_not_edited_in_place():
    x = leaf()
    for edit in (lambda: x.add_(x), lambda: x.__setitem__(0, 5.0), lambda: x.reshape_([2, 1])):
        with pytest.raises(ValueError, match="leaf"):
            edit()
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize(
    "edit", [lambda x: x.add_(x), lambda x: x.set_value([0.0, 0.0]), lambda x: x.data.scale_(2.0)]
)
def test_editing_what_backward_needs_is_an_error(edit):
    hidden = leaf() * 2
    y = hidden * hidden
    edit(hidden)
    with pytest.raises(RuntimeError, match="changed after the forward pass"):
        y.backward()


def test_backward_on_a_stopped_tensor_warns_at_the_users_line():
    with pytest.warns(OarlockWarning, match="stop_gradient=True") as caught:
        paddle.to_tensor(1.0).backward()
    assert caught[0].filename == __file__
