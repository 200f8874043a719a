"""Results follow the flags that choose a GPU's kernels."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import oarlock as paddle
from support.fusing import flags

F = paddle.nn.functional
MODES = {"eager": lambda f: f, "captured": lambda f: paddle.jit.to_static(f, full_graph=True)}
# Each flag, what it governs, and the shapes of the operands.
GOVERNED = {
    "cublas_allow_tf32": (lambda x, w: F.relu(F.linear(x, w)), (256, 256), (256, 256)),
    "cudnn_allow_tf32": (lambda x, w: F.relu(F.conv2d(x, w)), (8, 64, 32, 32), (64, 64, 3, 3)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("flag", GOVERNED)
def test_float32_is_rounded_only_where_tf32_is_allowed(flag, mode, device, rng):
    function, *shapes = GOVERNED[flag]
    arrays = [rng.standard_normal(shape, "float32") for shape in shapes]
    if device.type == "cpu":  # Triton's interpreter is slow.
        arrays[0] = arrays[0][:1, ..., :8] if arrays[0].ndim == 4 else arrays[0][:8]
    exact = function(*(paddle.to_tensor(each, "float64", "cpu") for each in arrays)).numpy()
    run, operands = MODES[mode](function), list(map(paddle.to_tensor, arrays))
    has_tf32 = device.type == "cuda" and torch.cuda.is_tf32_supported()
    for is_allowed in (False, True, False):  # One recording must follow a change, in either way.
        with flags(**{flag: is_allowed}):
            found = [run(*operands) for _ in range(4 if has_tf32 else 1)][-1]
        error = np.abs(found.numpy() - exact).max() / np.abs(exact).max()
        assert (error > 2e-5) == (is_allowed and has_tf32), error


class Switches(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket is torch.ops.aten.embedding_dense_backward:
            self.seen.append(torch.are_deterministic_algorithms_enabled())
        return func(*args, **(kwargs or {}))


def table_gradient(table, ids, seed):
    (F.embedding(ids, table, padding_idx=2) * seed).sum().backward()
    gradient = table.grad.clone()
    table.clear_gradient(False)
    return gradient


@pytest.mark.parametrize("mode", MODES)
def test_a_deterministic_embedding_gives_the_same_bits_each_time(mode, device, rng):
    count = 256 if device.type == "cpu" else 1 << 16
    ids, seed = rng.integers(0, 4, count), rng.standard_normal((count, 64), "float32")
    expected = np.stack([seed[ids == row].sum(0, "float64") * (row != 2) for row in range(4)])
    operands = paddle.nn.Embedding(4, 64).weight, *map(paddle.to_tensor, (ids, seed))
    with flags(embedding_deterministic=1):
        run = MODES[mode](table_gradient)
        first, *others = (run(*operands).numpy() for _ in range(5))
    np.testing.assert_allclose(first, expected, atol=1e-2)
    assert all((each == first).all() for each in others)


def test_pytorchs_switch_is_on_for_that_kernel_alone():
    operands = paddle.nn.Embedding(4, 2).weight, paddle.to_tensor([1, 1]), paddle.ones([2, 2])
    with Switches() as switches:
        with flags(embedding_deterministic=1):
            table_gradient(*operands)
        table_gradient(*operands)
    assert switches.seen == [True, False]
