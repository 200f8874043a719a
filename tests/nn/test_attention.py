import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.nn.functional as F


@pytest.mark.parametrize(
    ("dtype", "fill", "tolerance"),
    [("float32", -1e9, 1e-5), ("float16", -65504.0, 2e-2), ("bfloat16", -1e9, 5e-2)],
)
def test_a_wholly_masked_row_has_the_gradient_of_the_formula(dtype, fill, tolerance, rng):
    operands = [
        paddle.to_tensor(each, dtype, stop_gradient=False) for each in rng.random((3, 5, 2, 4))
    ]
    mask = np.triu(np.full((5, 5), fill, "float32"))
    F.scaled_dot_product_attention(*operands, paddle.to_tensor(mask, dtype)).sum().backward()

    leaves = [torch.tensor(each.tolist(), requires_grad=True) for each in operands]
    q, k, v = (each.transpose(0, 1) for each in leaves)
    ((q @ k.mT / 2 + torch.tensor(mask)).softmax(-1) @ v).sum().backward()
    for ours, theirs in zip(operands, leaves, strict=True):
        np.testing.assert_allclose(ours.grad.tolist(), theirs.grad, atol=tolerance)


def test_swiglu_is_paddles(same_as_paddle):
    def run(paddle):
        x = paddle.linspace(-2, 2, 12).reshape([3, 4])
        return [paddle.nn.functional.swiglu(x).numpy(), paddle.nn.functional.swiglu(x, x).numpy()]

    same_as_paddle(run)
