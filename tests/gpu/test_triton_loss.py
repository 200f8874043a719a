import math

import pytest
import torch
from torch.nn.functional import cross_entropy

from oarlock.core.errors import OarlockWarning
from oarlock.kernels import softmax_loss as module
from oarlock.kernels import triton

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

from oarlock.backends.triton import softmax_loss as on_gpu  # noqa: E402


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    monkeypatch.setattr(module, "_FEWEST_NATIVE_LOGITS", 1)


def assert_matches_float64(logits, device):
    label, seed = torch.tensor([logits.shape[1] - 1, -100, 0]), torch.randn(3)
    ours, exact = logits.to(device, copy=True).requires_grad_(), logits.double().requires_grad_()
    result = module.softmax_loss(ours, label.to(device), -100, 0.0)
    expected = cross_entropy(exact, label, reduction="none")
    result.backward(seed.to(device))
    expected.backward(seed.double())
    torch.testing.assert_close(result.cpu(), expected.float(), rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(ours.grad.cpu(), exact.grad.to(logits.dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("classes", [1, 17, 9000])
def test_loss_and_gradient_match_float64(dtype, classes, device, monkeypatch):
    monkeypatch.setattr(module, "plain_softmax_loss", None)
    logits = torch.randn(3, classes) * 4 + 100
    logits[0, : classes // 2] = -math.inf
    assert_matches_float64(logits.to(dtype), device)


def test_an_overflow_reaches_the_loss_and_the_gradient(device):
    logits = torch.tensor([[0, math.inf], [0, math.nan], [-math.inf] * 2], device=device)
    loss = module.softmax_loss(logits.requires_grad_(), logits.new_zeros(3).long(), -100, 0.0)
    loss.sum().backward()
    assert loss.isnan().all() and logits.grad.isnan().any(1).all()


def test_a_backward_kernel_that_fails_is_found_before_forward(device, monkeypatch):
    monkeypatch.setattr(on_gpu, "_gradient", None)
    monkeypatch.setattr(triton, "_verdicts", {})
    with pytest.warns(OarlockWarning, match="plain PyTorch"):
        assert_matches_float64(torch.randn(3, 5), device)
