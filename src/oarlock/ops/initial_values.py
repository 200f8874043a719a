"""Turning plain random draws into the distributions that initialisers need."""

from __future__ import annotations

import math

import torch

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import wide_type
from oarlock.core.op import Precision
from oarlock.ops.sizing import like_first


@internal_op(precision=Precision.EXEMPT, sizes=like_first)
def truncated_normal_quantile(
    x: torch.Tensor, mean: float, std: float, a: float, b: float
) -> torch.Tensor:
    """Maps uniform values in [0, 1] to a normal distribution that is cut to [a, b]."""
    limits = torch.finfo(wide_type(x.dtype))
    # Probabilities near 0 are finer than those near 1, so an upper tail is taken as a lower one.
    spread = -std if a > mean else std
    start, stop = (math.erfc((mean - bound) / spread / math.sqrt(2)) / 2 for bound in (a, b))
    # A draw of exactly 0 would land on a bound, however far out in the tail that is.
    share = x.to(wide_type(x.dtype)).clamp(limits.eps / 2, 1 - limits.eps)
    if max(start, stop) < limits.tiny / limits.eps:
        # So far out, the density falls off exponentially from the nearer bound.
        near = a if a > mean else b
        length = std * std / (near - mean)
        beyond = (share * math.expm1((a - b) / abs(length))).log1p()
        return (near - length * beyond).clamp(a, b).to(x.dtype)
    normal = torch.special.ndtri(share * (stop - start) + start)
    return (normal * spread + mean).clamp(a, b).to(x.dtype)


@internal_op(precision=Precision.EXEMPT, sizes=like_first)
def orthonormalize(x: torch.Tensor) -> torch.Tensor:
    """Gram-Schmidt on a matrix's columns, or on its rows if it has fewer of those."""
    is_wide = x.shape[0] < x.shape[1]
    q, r = torch.linalg.qr((x.T if is_wide else x).to(wide_type(x.dtype)))
    # QR leaves each column's sign open, and LAPACK's choice would bias a random matrix.
    q = torch.where(r.diagonal() < 0, -q, q).to(x.dtype)
    return q.T if is_wide else q
