import numpy as np
import pytest

import oarlock as paddle
from support.real_paddle import plain


def derivatives(paddle):
    from_list = paddle.to_tensor
    jacobian, hessian = paddle.autograd.jacobian, paddle.autograd.hessian
    x, z, rows = (
        from_list(each, stop_gradient=False)
        for each in ([1.0, 2, 3], [0.5, -1], [[1.0, 2, 3], [4, 5, 6]])
    )
    of_vector, of_batch = jacobian(x * x[0], x), jacobian(rows * rows.flip(1), rows, 0)
    blocks = hessian((x.sin().sum() + z.sum()).tanh(), (x, z))
    return [
        *(of_vector[index] for index in (slice(None), -1, (0, 1), (slice(1, 3), 0))),
        of_vector * 2,
        of_batch[:],
        of_batch[1, 2],
        from_list(of_batch.shape),
        jacobian(x.sum(), x)[:],
        jacobian((rows**2).sum(1), rows, 0)[:],
        *(each[:] for row in jacobian((x * z[0], z.exp()), (x, z)) for each in row),
        *(each[:] for row in blocks for each in row),
        hessian((rows**3).sum(1), rows, 0)[:],
    ]


def test_jacobians_and_hessians_are_paddles(real_paddle):
    for ours, theirs in zip(plain(derivatives(paddle)), real_paddle(derivatives), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-6, strict=True)


def test_only_the_rows_that_are_read_are_computed_and_only_once():
    x, passes = paddle.to_tensor([1.0, 2, 3], stop_gradient=False), []
    y = x * x
    y.register_hook(passes.append)
    matrix = paddle.autograd.jacobian(y, x)
    assert matrix[1].tolist() == [0, 4, 0] and matrix[1, 1] == 4 and len(passes) == 1


def test_a_matrix_has_no_jacobian_without_a_batch_axis():
    x = paddle.ones([2, 2], requires_grad=True)
    with pytest.raises(ValueError, match="0 or 1 axes"):
        paddle.autograd.jacobian(x * x, x)


def test_saved_tensors_go_through_the_hooks():
    x, packed = paddle.to_tensor([1.0, 2], stop_gradient=False), []

    def pack(tensor):
        packed.append(tensor.numpy())
        return packed[-1]

    with paddle.autograd.saved_tensors_hooks(pack, paddle.to_tensor):
        y = x.sin()
    (x * x).sum()
    packed[0][:] = 0
    y.backward()
    assert len(packed) == 1 and x.grad.tolist() == [1, 1]
