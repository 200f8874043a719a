"""Linear algebra and Fourier transforms."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.exchange.operands import numbers_of
from oarlock.exchange.signatures import (
    F32,
    I32,
    I64,
    Bool,
    I64s,
    Str,
    Tensors,
    Unused,
    Unwritable,
    both_ways,
    paddle_op,
    writes,
)

both_ways("inverse", "inverse x=Input")
both_ways("det", "determinant x=Input", ours="determinant")
both_ways("slogdet", "slogdeterminant x=Input")
both_ways("matrix_power", n=I32)
both_ways("cholesky", upper=Bool)
both_ways("svd", "svd -> U S VH", full_matrices=Bool)
both_ways("svdvals", "svdvals -> s")
both_ways("eigh", "eigh -> Eigenvalues Eigenvectors", UPLO=Str)
_solve = both_ways("solve", x=Tensor, y=Tensor)
both_ways("cholesky_solve", x=Tensor, y=Tensor, upper=Bool)
both_ways("triangular_solve", x=Tensor, y=Tensor, upper=Bool, transpose=Bool, unitriangular=Bool)
both_ways("multi_dot", x=Tensors)
_renorm = both_ways("renorm", p=F32, axis=I32, max_norm=F32)
writes("renorm")(lambda x, p, axis, max_norm: _renorm(x, p, axis % x.ndim, max_norm))
writes("solve")(lambda x, y, left: _solve(x, y) if left else _solve(x.mT, y.mT).mT)
writes("multi_dot")(lambda x: functools.reduce(ops.matmul, x))
writes("eigvalsh")(lambda x, uplo: ops.eigh(x, uplo)[0])


@paddle_op("eigvalsh", "eigvalsh uplo=UPLO -> Eigenvalues")
def _eigvalsh(x: Tensor, *, uplo: Str = "L") -> Tensor:
    return ops.eigvalsh(x, uplo)


@paddle_op("qr", "qr -> Q R")
def _qr(x: Tensor, *, mode: Str = "reduced") -> Any:
    return (Unused(x.dtype), ops.qr(x, mode)) if mode == "r" else tuple(ops.qr(x, mode))


writes("qr")(lambda x, mode: _qr(x, mode)[mode == "r" :])


# Fourier transforms


@paddle_op()
def _fft_c2c(x: Tensor, *, axes: I64s, normalization: Str, forward: Bool) -> Tensor:
    return ops.fourier_transform(x, "fft" if forward else "ifft", None, list(axes), normalization)


@paddle_op()
def _fft_r2c(x: Tensor, *, axes: I64s, normalization: Str, forward: Bool, onesided: Bool) -> Tensor:
    kind = ("rfft" if forward else "ihfft") if onesided else "fft" if forward else "ifft"
    return ops.fourier_transform(x, kind, None, list(axes), normalization)


@paddle_op()
def _fft_c2r(
    x: Tensor, *, axes: I64s, normalization: Str, forward: Bool, last_dim_size: I64 = 0
) -> Any:
    sizes = (
        [ops.sizes_of(x)[axis] for axis in axes[:-1]] + [last_dim_size] if last_dim_size else None
    )
    return ops.fourier_transform(
        x, "hfft" if forward else "irfft", sizes, list(axes), normalization
    )


@writes("fourier_transform")
def _write_transform(
    x: Tensor, kind: str, sizes: Any, axes: Sequence[int] | None, norm: str
) -> Any:
    sizes = None if sizes is None else numbers_of(sizes)
    axes = [n % x.ndim for n in (range(-len(sizes or x.shape), 0) if axes is None else axes)]
    is_to_real, forward = kind in ("irfft", "hfft"), not kind.startswith("i")
    for axis, size in zip(axes, sizes or (), strict=False):
        size = size // 2 + 1 if is_to_real and axis == axes[-1] else size
        amounts = [0] * 2 * (x.ndim - 1 - axis) + [0, size - ops.sizes_of(x)[axis]]
        if x.is_complex():
            x = ops.complex(ops.pad(x.real(), amounts), ops.pad(x.imag(), amounts))
        else:
            x = ops.pad(x, amounts)
    if is_to_real:
        x = x if x.is_complex() else ops.complex(x, ops.zeros_like(x))
        return _fft_c2r(x, axes, norm, forward, sizes[-1] if sizes else 0)
    if x.is_complex():
        return _fft_c2c(x, axes, norm, forward)
    return _fft_r2c(x, axes, norm, forward, kind in ("rfft", "ihfft"))


def _shifted(x: Tensor, axes: Any, sign: int) -> Tensor:
    axes = list(range(x.ndim)) if axes is None else numbers_of(axes)
    return x.roll([ops.sizes_of(x)[axis] // 2 * sign for axis in axes], axes)


writes("fftshift")(lambda x, axes: _shifted(x, axes, 1))
writes("ifftshift")(lambda x, axes: _shifted(x, axes, -1))
writes("polar")(lambda size, angle: ops.complex(size * angle.cos(), size * angle.sin()))
both_ways("frame", frame_length=I32, hop_length=I32, axis=(I32, -1))
both_ways("overlap_add", hop_length=I32, axis=(I32, -1))


@writes("stft")
def _write_stft(x: Tensor, size: int, hop: Any, length: Any, window: Any, *options: Any) -> Tensor:
    center, pad_mode, normalized, onesided = options
    if x.is_complex() or (window is not None and window.is_complex()):
        raise Unwritable("of complex numbers")
    window = ops.ones([length or size], x.dtype) if window is None else window
    margin = size - window.shape[0]
    window = ops.pad(window, [margin // 2, margin - margin // 2])
    x = ops.pad(x.unsqueeze(-2), [size // 2] * 2, pad_mode).squeeze(-2) if center else x
    frames = ops.frame(x, size, hop or size // 4) * window.unsqueeze(1)
    return _fft_r2c(
        frames, [x.ndim - 1], "ortho" if normalized else "backward", True, onesided is not False
    )
