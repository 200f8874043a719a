import math

import pytest
import torch
from torch.nn.functional import cross_entropy

from oarlock.backends.cpu.kernels import softmax_loss as native
from oarlock.kernels import softmax_loss as module


@pytest.fixture(params=["native", "plain"])
def loss(request, monkeypatch):
    monkeypatch.setattr(
        module, "_FEWEST_NATIVE_LOGITS", 1 if request.param == "native" else math.inf
    )
    return lambda logits, label: module.softmax_loss(logits, label, -100, 0.0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("classes", [1, 15, 16, 17, 1003, 40000])
def test_loss_and_gradient_match_float64(loss, dtype, classes, two_threads):
    logits = (torch.randn(70, classes) * 4).to(dtype).requires_grad_()
    label, seed = torch.randint(classes, [70]), torch.randn(70)
    label[5] = -100
    exact_logits = logits.detach().double().requires_grad_()
    exact = cross_entropy(exact_logits, label, reduction="none")
    result = loss(logits, label)
    result.backward(seed)
    exact.backward(seed.double())
    torch.testing.assert_close(result, exact.float(), rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(logits.grad, exact_logits.grad.to(dtype))


def test_exp_is_within_two_units_in_the_last_place():
    x = torch.cat([-torch.linspace(0, 87, 200_001), -torch.logspace(-10, 0, 1001)])[:, None]
    # With a peak of 0, a total of 1 and a seed of 1, the unlabelled gradient is exp itself.
    logits, ones = torch.cat([x, x], 1), torch.ones(len(x))
    ours = native.gradient(logits, ones.long(), ones * 0, ones, ones)[:, :1]
    assert ((ours.double() / x.double().exp()) - 1).abs().max() < 2 * 2**-23


def test_extreme_logits(loss):
    inf, nan = math.inf, math.nan
    logits = torch.tensor(
        [[0, 200], [1e30, 1e30], [-inf, 0], [0, -inf], [inf, 0], [0, nan], [nan, 0]]
    )
    expected = torch.tensor([200, math.log(2), inf, 0, nan, nan, nan])
    result = loss(logits, torch.zeros(7, dtype=torch.int64))
    torch.testing.assert_close(result, expected, equal_nan=True)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_an_index_error(loss, label):
    with pytest.raises(IndexError, match=str(label)):
        loss(torch.zeros(2, 3), torch.tensor([0, label]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_second_derivative(loss, dtype):
    def curvature(function, logits):
        logits = logits.clone().requires_grad_()
        (grad,) = torch.autograd.grad(function(logits, label).sum(), logits, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), logits)[0]

    logits, label = torch.randn(4, 5).to(dtype), torch.randint(5, [4])
    exact = curvature(lambda *args: cross_entropy(*args, reduction="none"), logits.double())
    torch.testing.assert_close(curvature(loss, logits).double(), exact, rtol=0, atol=2e-3)


def test_a_hook_on_half_logits_fires_once(loss):
    logits, calls = torch.randn(3, 4).half().requires_grad_(), []
    logits.register_hook(calls.append)
    loss(logits, torch.tensor([0, 1, 2])).sum().backward()
    assert len(calls) == 1
