"""Making complex tensors, and taking them apart."""

from __future__ import annotations

import functools

import torch

from oarlock.core.declare import op
from oarlock.core.op import Effect, Precision, Trait
from oarlock.ops.promotion import promoted, widened
from oarlock.ops.sizing import per_row

_view = functools.partial(op, precision=Precision.EXEMPT, effect=Effect.VIEW)


@op(precision=Precision.FLOAT32, method=False, traits=Trait.POINTWISE)
def complex(real: torch.Tensor, imag: torch.Tensor) -> torch.Tensor:
    """`real + imag * 1j`, with broadcasting."""
    return torch.complex(*map(widened, promoted(real, imag)))


@op(precision=Precision.FLOAT32, traits=Trait.POINTWISE)
def polar(abs: torch.Tensor, angle: torch.Tensor) -> torch.Tensor:
    """`abs * exp(angle * 1j)`, with broadcasting."""
    length, turn = map(widened, promoted(abs, angle))
    return torch.complex(length * turn.cos(), length * turn.sin())


@op(traits=Trait.POINTWISE)
def real(x: torch.Tensor) -> torch.Tensor:
    """A copy of the real parts."""
    return x.real.clone()


@op(traits=Trait.POINTWISE)
def imag(x: torch.Tensor) -> torch.Tensor:
    """A copy of the imaginary parts."""
    return x.imag.clone() if x.is_complex() else torch.zeros_like(x)


@op(traits=Trait.POINTWISE)
def conj(x: torch.Tensor) -> torch.Tensor:
    """The complex conjugate of each element."""
    return x.conj_physical() if x.is_complex() else x.clone()


@op(traits=Trait.POINTWISE)
def angle(x: torch.Tensor) -> torch.Tensor:
    """The angle of each element in radians. That of a negative real number is pi."""
    return x.angle()


@_view(aliases=("view_as_real",), sizes=lambda x: (*x.shape, 2))
def as_real(x: torch.Tensor) -> torch.Tensor:
    """The real and the imaginary parts, along a new last axis."""
    return torch.view_as_real(x)


@_view(aliases=("view_as_complex",), sizes=per_row)
def as_complex(x: torch.Tensor) -> torch.Tensor:
    """The pairs along the last axis as complex numbers: a view, if their layout allows one."""
    pairs = widened(x)
    if pairs.stride()[-1:] != (1,) or any(n % 2 for n in (x.storage_offset(), *x.stride()[:-1])):
        pairs = pairs.clone(memory_format=torch.contiguous_format)
    return torch.view_as_complex(pairs)
