"""The fused layers' formulas in plain PyTorch. `drop` is called on each tensor that is dropped."""

import math

import torch
import torch.nn.functional as F


def residual_block(x, branch, scale, shift, before, epsilon, add_residual, drop):
    def norm(rows):
        variance, mean = torch.var_mean(rows, -1, correction=0, keepdim=True)
        rows = (rows - mean) / (variance + epsilon).sqrt()
        return rows * (1 if scale is None else scale) + (0 if shift is None else shift)

    total = drop(branch(norm(x) if before else x)) + (x if add_residual else 0)
    return total if before else norm(total)


def affine(x, weight, bias):
    return x @ weight if bias is None else x @ weight + bias


def attention(
    x, qkv_weight, qkv_bias, weight, bias, scale=None, shift=None, *, mask=None, cache=None,
    before=False, epsilon=1e-5, add_residual=True, drop=lambda x: x,
):  # fmt: skip
    longer = []

    def branch(x):
        qkv = torch.einsum("bse,phde->pbhsd", x, qkv_weight)
        q, k, v = qkv if qkv_bias is None else qkv + qkv_bias[:, None, :, None]
        if cache is not None:
            k, v = torch.cat((cache[0], k), 2), torch.cat((cache[1], v), 2)
            longer.append(torch.stack((k, v)))
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        if mask is not None:
            scores = (
                scores + mask if mask.is_floating_point() else scores.where(mask != 0, -math.inf)
            )
        sees_a_key = scores.isfinite().any(-1, keepdim=True)
        weights = drop(scores.where(sees_a_key, 0).softmax(-1) * sees_a_key)
        return affine((weights @ v).transpose(1, 2).flatten(2), weight, bias)

    result = residual_block(x, branch, scale, shift, before, epsilon, add_residual, drop)
    return (result, *longer) if longer else result


def feed_forward(
    x, weight1, bias1, weight2, bias2, scale=None, shift=None, *, activation="relu", before=False,
    epsilon=1e-5, add_residual=True, drop=lambda x: x,
):  # fmt: skip
    def branch(x):
        return affine(drop(getattr(F, activation)(affine(x, weight1, bias1))), weight2, bias2)

    return residual_block(x, branch, scale, shift, before, epsilon, add_residual, drop)


def rotated(x, angles, pairs_are_adjacent):
    """Each pair of features, as a complex number, turned by `angles`."""
    a, b = (x[..., ::2], x[..., 1::2]) if pairs_are_adjacent else x.chunk(2, -1)
    turned = torch.complex(a, b) * torch.polar(torch.ones_like(angles), angles)
    parts = (turned.real, turned.imag)
    return torch.stack(parts, -1).flatten(-2) if pairs_are_adjacent else torch.cat(parts, -1)
