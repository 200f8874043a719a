import pytest
import torch

import oarlock as paddle


@pytest.mark.parametrize("differentiate", [lambda y, x: y.backward(), paddle.grad])
def test_a_hook_runs_under_the_callers_auto_cast(differentiate):
    x, seen = paddle.ones([2, 2]), []
    x.stop_gradient = False
    hidden = x * 2
    # Only a real GPU has a thread to move to, so the CPU checks that moving is turned off.
    hidden.register_hook(
        lambda grad: seen.append(((grad @ grad).dtype, torch.autograd.is_multithreading_enabled()))
    )
    loss = hidden.sum()
    with paddle.amp.auto_cast(dtype="bfloat16"):
        differentiate(loss, x)
    assert seen == [(paddle.bfloat16, False)]
    assert torch.autograd.is_multithreading_enabled()
