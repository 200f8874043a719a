import pytest
import torch

import oarlock as paddle
from oarlock.kernels import host, panels
from support.memory import largest_allocation_in


@pytest.fixture(autouse=True)
def small_panels(monkeypatch):
    monkeypatch.setattr(panels, "_PANEL_ELEMENTS", 512)
    monkeypatch.setattr(panels, "_FEWEST_COLUMNS", 4)
    monkeypatch.setattr(host, "has_half_arithmetic", lambda half: False)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("is_differentiable", [False, True])
def test_the_product_and_its_gradients_are_rounded_once(half, is_transposed, is_differentiable):
    matrix = torch.randn(101, 32).T if is_transposed else torch.randn(32, 101)
    ours = [x.to(half).requires_grad_() for x in (torch.randn(2, 3, 32), matrix, torch.randn(101))]
    exact = [each.detach().double().requires_grad_() for each in ours]
    seed = torch.randn(2, 3, 101).to(half)
    found = []
    for result, inputs in (
        (panels.panel_product(*ours), ours),
        (exact[0] @ exact[1] + exact[2], exact),
    ):
        grads = torch.autograd.grad(result, inputs, seed.to(result), create_graph=is_differentiable)
        second = torch.autograd.grad(grads[0].sum(), inputs[1]) if is_differentiable else ()
        found.append([each.double() for each in (result, *grads, *second)])
    torch.testing.assert_close(*found, rtol=torch.finfo(half).eps / 2, atol=1e-5)


def test_a_large_half_matrix_is_never_widened_whole():
    layer = paddle.nn.Linear(32, 1024).astype("bfloat16")
    x = paddle.ones([1, 32], "bfloat16")
    for product in (layer, lambda x: x @ layer.weight):
        assert largest_allocation_in(lambda f=product: f(x).sum().backward()) == 2 * 32 * 1024
