import pytest
import torch

import oarlock as paddle
from oarlock.backends.cpu.eager_product import own_product
from oarlock.kernels.products import wants_own_product
from support.memory import largest_allocation_in


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("is_by_columns", [False, True])
def test_two_orders_of_gradient_match_float64(dtype, is_by_columns, two_threads):
    def derivatives(product, x, matrix, bias):
        leaves = [each.detach().requires_grad_() for each in (x, matrix, bias)]
        result = product(*leaves)
        first = torch.autograd.grad((result * result).sum() / 64, leaves, create_graph=True)
        return result, *first, *torch.autograd.grad(first[0].sum(), leaves[:2])

    matrix = torch.randn(70, 90).to(dtype) / 8
    matrix = matrix.T.contiguous().T if is_by_columns else matrix
    operands = torch.randn(3, 50, 70).to(dtype), matrix, torch.randn(90).to(dtype)
    exact = derivatives(lambda x, w, b: x @ w + b, *(each.double() for each in operands))
    for ours, wide in zip(derivatives(own_product, *operands), exact, strict=True):
        tolerance = max(4 * torch.finfo(dtype).eps, 1e-5) * float(wide.detach().abs().max())
        assert ours.dtype is dtype
        torch.testing.assert_close(ours.double(), wide, rtol=0, atol=tolerance)


def test_a_large_half_matrix_is_never_widened_whole():
    layer = paddle.nn.Linear(256, 4096).astype("bfloat16")
    x = paddle.ones([16, 256], "bfloat16")
    for product in (layer, lambda x: x @ layer.weight):
        layer.clear_gradients()
        assert largest_allocation_in(lambda f=product: f(x).sum().backward()) == 2 * 256 * 4096


def test_a_write_before_backward_is_noticed():
    x, matrix = torch.ones(4, 4, requires_grad=True), torch.ones(4, 4)
    result = own_product(x, matrix, None)
    matrix.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        result.sum().backward()


def test_it_takes_only_large_products_that_fit():
    x, matrix = torch.empty(256, 256).half(), torch.empty(256, 256).half()
    assert wants_own_product(x, matrix, matrix[0])
    assert not wants_own_product(x[:8], matrix, None)
    assert not wants_own_product(x, matrix[1:], None)
    assert not wants_own_product(x, matrix, matrix)
    assert not wants_own_product(x.double(), matrix.double(), None)


def test_a_seed_that_is_stored_negated_keeps_its_sign():
    x, seed = torch.ones(4, 4, requires_grad=True), torch.full((4, 4), 1j).conj().imag
    assert seed.is_neg()
    assert torch.autograd.grad(own_product(x, torch.ones(4, 4), None), x, seed)[0].eq(-4).all()
