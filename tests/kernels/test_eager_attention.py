"""Half attention in eager mode, at sizes that reach our own kernels, against float64."""

import pytest
import torch

import oarlock as paddle
from oarlock.backends.cpu import eager_attention
from oarlock.core.access import unwrap
from oarlock.core.tensor import wrap

MASKS = {
    "none": lambda: None,
    "bool": lambda: torch.rand(4, 1, 1, 130) < 0.7,
    "additive": lambda: torch.randn(130, 130).masked_fill(torch.rand(130, 130) < 0.3, -1e9),
}


def derivatives(attend, *operands):
    operands = [each.detach().requires_grad_() for each in operands]
    result = attend(*operands)
    seed = torch.linspace(-1, 1, result.numel()).view(result.shape).bfloat16().to(result.dtype)
    first = torch.autograd.grad(result, operands, seed, retain_graph=True)
    (again,) = torch.autograd.grad(result, operands[:1], seed, create_graph=True)
    return result, *first, *torch.autograd.grad(again.float().square().sum(), operands[1:2])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mask, is_causal", [("none", True), ("bool", False), ("additive", False)])
def test_results_and_two_derivatives_are_float64s(dtype, mask, is_causal, monkeypatch):
    traced, forward = [], eager_attention._trace_forward
    monkeypatch.setattr(
        eager_attention, "_trace_forward", lambda *x: traced.append(1) or forward(*x)
    )
    mask = MASKS[mask]()
    operands = [torch.randn(4, 130, heads, 64).to(dtype) for heads in (4, 2, 2)]

    def ours(*qkv):
        given = [each if each is None else wrap(each) for each in (*qkv, mask)]
        return unwrap(paddle.ops.flash_attn(*given, is_causal, None))

    def exact(q, k, v):
        q, k, v = q.transpose(1, 2), *(x.transpose(1, 2).repeat_interleave(2, 1) for x in (k, v))
        scores, seen = q @ k.mT / 8, torch.ones(130, 130).tril() > 0 if is_causal else mask
        scores = scores.where(seen, -torch.inf) if seen.dtype is torch.bool else scores + seen
        return (scores.softmax(-1) @ v).transpose(1, 2)

    expected = derivatives(exact, *(each.double() for each in operands))
    for found, wide in zip(derivatives(ours, *operands), expected, strict=True):
        assert (found - wide).norm() < 2 * torch.finfo(dtype).eps * wide.norm()
    assert traced
