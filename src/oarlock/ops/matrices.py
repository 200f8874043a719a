"""Factorisations and solvers, over the last two axes. Half operands are computed in float32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from oarlock.core.declare import composite, internal_op, op
from oarlock.core.op import Effect, Precision
from oarlock.core.symbols import least
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axes, DTypeLike
from oarlock.kernels.transcripts import drawn
from oarlock.ops import reductions
from oarlock.ops.arguments import reduced_axes
from oarlock.ops.promotion import computed_wide
from oarlock.ops.sizing import (
    Shape,
    Shaped,
    broadcast_of,
    like_first,
    per_row,
    reduced_shape,
)

_TRANSPOSITIONS = ("N", "T", "C")


def _matrix_op(function: bool = False, method: bool = True, **options: Any) -> Callable[..., Any]:
    declare = op(precision=Precision.FLOAT32, function=function, method=method, **options)
    return lambda kernel: declare(computed_wide(kernel))


def _of_matrices(x: Shaped, *shapes: str) -> list[Shape]:
    """Each of `shapes` spells the last axes of a result: the rows `m` of `x`, its columns `n`, and
    the lesser, `k`."""
    *batch, rows, columns = x.shape
    sizes = {"m": rows, "n": columns, "k": least(rows, columns)}
    return [(*batch, *(sizes[letter] for letter in each)) for each in shapes]


def _solved(matrix: Shaped, right: Shaped) -> Shape | None:
    if right.ndim < max(matrix.ndim, 2):  # Whether it is a batch of vectors depends on its sizes.
        return (*matrix.shape[:-1],) if right.ndim == 1 else None
    return (*broadcast_of(matrix.shape[:-2], right.shape[:-2]), *right.shape[-2:])


def _qr_sizes(x: Shaped, mode: str) -> list[Shape]:
    return _of_matrices(x, *{"r": ["kn"], "complete": ["mm", "mn"]}.get(mode, ["mk", "kn"]))


def _svd_sizes(x: Shaped, full_matrices: bool) -> list[Shape]:
    return _of_matrices(x, *(("mm", "k", "nn") if full_matrices else ("mk", "k", "kn")))


# Factorisations


@_matrix_op(function=True, sizes=like_first)
def cholesky(x: torch.Tensor, upper: bool = False) -> torch.Tensor:
    """The lower triangular `L` with `L @ L.mT == x`, or its transpose."""
    return torch.linalg.cholesky(x, upper=upper)


@_matrix_op(sizes=_qr_sizes)
def qr(x: torch.Tensor, mode: str = "reduced") -> Any:
    """An orthogonal and an upper triangular factor. `mode='r'` gives only the second."""
    q, r = torch.linalg.qr(x, "reduced" if mode == "r" else mode)
    return r if mode == "r" else (q, r)


@_matrix_op(method=False, sizes=_svd_sizes)
def svd(x: torch.Tensor, full_matrices: bool = False) -> Any:
    """`U`, `S` and `VH`, with `U @ diag(S) @ VH == x` and `S` falling."""
    return tuple(each.resolve_conj() for each in torch.linalg.svd(x, full_matrices))


@_matrix_op(method=False, sizes=lambda x: _of_matrices(x, "k"))
def svdvals(x: torch.Tensor) -> torch.Tensor:
    """The singular values, largest first."""
    return torch.linalg.svdvals(x)


@_matrix_op(sizes=lambda x: [x.shape[:-1], x.shape])
def eig(x: torch.Tensor) -> Any:
    """The eigenvalues, and the eigenvectors as columns. Both are complex."""
    return torch.linalg.eig(x)


@_matrix_op(sizes=per_row)
def eigvals(x: torch.Tensor) -> torch.Tensor:
    """The eigenvalues, which are complex."""
    return torch.linalg.eigvals(x)


@_matrix_op(method=False, sizes=lambda x: [x.shape[:-1], x.shape])
def eigh(x: torch.Tensor, UPLO: str = "L") -> Any:
    """`eig` of the Hermitian matrix whose 'L'ower or 'U'pper triangle `x` has, smallest first."""
    return torch.linalg.eigh(x, UPLO)


@_matrix_op(function=True, sizes=per_row)
def eigvalsh(x: torch.Tensor, UPLO: str = "L") -> torch.Tensor:
    """The eigenvalues that `eigh` gives."""
    return torch.linalg.eigvalsh(x, UPLO)


@_matrix_op(sizes=lambda x, get_infos: _of_matrices(x, "mn", "k", "")[: 3 if get_infos else 2])
def lu(x: torch.Tensor, pivot: bool = True, get_infos: bool = False) -> Any:
    """Both triangular factors in one matrix, the row swaps counted from 1, and LAPACK's status."""
    return torch.linalg.lu_factor_ex(x, pivot=pivot)[: 3 if get_infos else 2]


@_matrix_op(method=False, ir_name="lu_unpack", sizes=lambda x: _of_matrices(x, "mm", "mk", "kn"))
def lu_factors(x: torch.Tensor, y: torch.Tensor) -> Any:
    permutation, lower, upper = torch.lu_unpack(x, y.int())
    return permutation.detach(), lower, upper


@composite(function=False)
def lu_unpack(
    x: Tensor,
    y: Tensor,
    unpack_ludata: bool = True,
    unpack_pivots: bool = True,
    name: str | None = None,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """`P`, `L` and `U` from the results of `lu`, with None for what was not asked for."""
    permutation, *triangles = lu_factors(x, y)
    lower, upper = triangles if unpack_ludata else (None, None)
    return permutation if unpack_pivots else None, lower, upper


@_matrix_op(sizes=like_first)
def householder_product(x: torch.Tensor, tau: torch.Tensor) -> torch.Tensor:
    """The first columns of the product of the reflections that `x` and `tau` hold."""
    return torch.linalg.householder_product(x, tau)


@_matrix_op(sizes=lambda x, y: y.shape)
def ormqr(
    x: torch.Tensor, tau: torch.Tensor, y: torch.Tensor, left: bool = True, transpose: bool = False
) -> torch.Tensor:
    """`y` multiplied by the reflections that `x` and `tau` hold."""
    return torch.ormqr(x, tau, y, left, transpose)


@_matrix_op(method=False, effect=Effect.RANDOM)
def sketched_svd(x: torch.Tensor, q: int | None, niter: int) -> Any:
    most = min(x.shape[-2:])
    rank = min(6, most) if q is None else q
    if not 0 <= rank <= most or niter < 0:
        raise ValueError(f"q must be from 0 to {most} and niter 0 or more, got {q} and {niter}")
    # `torch.svd_lowrank` takes no generator, which `drawn` needs.
    is_wide = x.shape[-2] < x.shape[-1]
    tall = x.mH if is_wide else x
    basis = torch.linalg.qr(tall @ drawn(torch.randn, most, rank, dtype=x.dtype, device=x.device)).Q
    for _ in range(niter):
        basis = torch.linalg.qr(tall @ torch.linalg.qr(tall.mH @ basis).Q).Q
    within, values, right = torch.linalg.svd(basis.mH @ tall, full_matrices=False)
    left, right = basis @ within, right.mH.resolve_conj()
    return (right, values, left) if is_wide else (left, values, right)


@composite(function=False)
def svd_lowrank(
    x: Tensor,
    q: int | None = None,
    niter: int = 2,
    M: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `V` for the `q` largest singular values of `x - M`, by random projection."""
    return sketched_svd(x if M is None else x - M, q, niter)


@composite(function=False)
def pca_lowrank(
    x: Tensor, q: int | None = None, center: bool = True, niter: int = 2, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of the rows of `x` less their mean: `V` holds the principal directions."""
    return svd_lowrank(x, q, niter, x.mean(-2, keepdim=True) if center else None)


# Solvers


@_matrix_op(function=True, sizes=like_first)
def inverse(x: torch.Tensor) -> torch.Tensor:
    """The inverse of each matrix."""
    return torch.linalg.inv(x)


@composite(function=False, method=False)
def inv(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse of each matrix."""
    return inverse(x)


@_matrix_op(sizes=lambda x: (*x.shape[:-2], *x.shape[:-3:-1]))
def pinv(x: torch.Tensor, rcond: float = 1e-15, hermitian: bool = False) -> torch.Tensor:
    """The pseudo-inverse, taking singular values below `rcond` times the largest as zero."""
    return torch.linalg.pinv(x, rtol=rcond, hermitian=hermitian)


@_matrix_op(sizes=like_first)
def cholesky_inverse(x: torch.Tensor, upper: bool = False) -> torch.Tensor:
    """The inverse of the matrix whose `cholesky` is `x`."""
    return torch.cholesky_inverse(x, upper)


@_matrix_op(sizes=lambda x, y: _solved(x, y))
def solve(x: torch.Tensor, y: torch.Tensor, left: bool = True) -> torch.Tensor:
    """The `out` with `x @ out == y`, or else with `out @ x == y`."""
    return torch.linalg.solve(x, y, left=left)


@_matrix_op(sizes=lambda x, y: _solved(y, x))
def cholesky_solve(x: torch.Tensor, y: torch.Tensor, upper: bool = False) -> torch.Tensor:
    """The `out` with `A @ out == x`, where `y` is the `cholesky` of `A`."""
    return torch.cholesky_solve(x, y.triu() if upper else y.tril(), upper)


@_matrix_op(method=False, sizes=lambda x, y: _solved(x, y))
def triangular_solve(
    x: torch.Tensor,
    y: torch.Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> torch.Tensor:
    """The `out` with `x @ out == y`, reading only one triangle of `x`."""
    x, upper = (x.mT, not upper) if transpose else (x, upper)
    return torch.linalg.solve_triangular(x, y, upper=upper, unitriangular=unitriangular)


@_matrix_op(method=False, sizes=lambda b, lu: _solved(lu, b))
def lu_solve(
    b: torch.Tensor, lu: torch.Tensor, pivots: torch.Tensor, trans: str = "N"
) -> torch.Tensor:
    """The `out` with `A @ out == b` from the `lu` of `A`, which 'T' transposes and 'C' adjoins."""
    if trans not in _TRANSPOSITIONS:
        raise ValueError(f"trans must be one of {_TRANSPOSITIONS}, got {trans!r}")
    if trans == "T":
        return torch.linalg.lu_solve(lu, pivots.int(), b.conj(), adjoint=True).conj_physical()
    return torch.linalg.lu_solve(lu, pivots.int(), b, adjoint=trans == "C")


@_matrix_op()
def lstsq(
    x: torch.Tensor, y: torch.Tensor, rcond: float | None = None, driver: str | None = None
) -> Any:
    """The least-squares solution of `x @ out == y`, its residuals, the rank and singular values.

    Those that LAPACK's `driver` does not compute are empty.
    """
    if rcond is None:
        rcond = (1e-15 if x.dtype is torch.float64 else 1e-7) * max(x.shape[-2:])
    solution, residuals, rank, singular = torch.linalg.lstsq(x, y, rcond, driver=driver)
    is_ranked = rank.shape == x.shape[:-2]
    return solution, residuals.detach(), rank.int() if is_ranked else rank, singular.detach()


# Functions of a matrix


@_matrix_op(method=False, ir_name="determinant", sizes=lambda x: x.shape[:-2])
def det(x: torch.Tensor) -> torch.Tensor:
    """The determinant of each matrix."""
    return torch.linalg.det(x)


@_matrix_op(legacy="slogdeterminant", sizes=lambda x: (2, *x.shape[:-2]))
def slogdet(x: torch.Tensor) -> torch.Tensor:
    """The sign of `det` and the logarithm of its magnitude, along a new first axis."""
    return torch.stack(tuple(torch.linalg.slogdet(x)))


@_matrix_op(sizes=like_first)
def matrix_power(x: torch.Tensor, n: int) -> torch.Tensor:
    """Each matrix multiplied by itself `n` times. A negative `n` inverts it first."""
    return torch.linalg.matrix_power(x, n)


@_matrix_op(method=False, sizes=like_first)
def matrix_exp(x: torch.Tensor) -> torch.Tensor:
    """The sum of `matrix_power(x, k) / k!` over all `k`."""
    return x.exp() if x.ndim == 0 else torch.linalg.matrix_exp(x.contiguous())


@_matrix_op(method=False)
def matrix_rank(
    x: torch.Tensor,
    tol: float | torch.Tensor | None = None,
    hermitian: bool = False,
    atol: float | torch.Tensor | None = None,
    rtol: float | torch.Tensor | None = None,
) -> torch.Tensor:
    """How many singular values exceed `tol`, or both `atol` and `rtol` times the largest."""
    if tol is not None and (atol is not None or rtol is not None):
        raise ValueError("give tol, or atol and rtol, not both")
    bounds = {"atol": atol if tol is None else tol, "rtol": rtol}
    given = {k: torch.as_tensor(v, device=x.device) for k, v in bounds.items() if v is not None}
    return torch.linalg.matrix_rank(x.detach(), hermitian=hermitian, **given)


@_matrix_op(sizes=lambda x: x.shape[:-2])
def cond(x: torch.Tensor, p: float | str | None = None) -> torch.Tensor:
    """The condition number in the matrix norm `p`, by default the spectral one."""
    if p in (None, 2, -2) or x.numel() == 0:
        return torch.linalg.cond(x, p)
    # PyTorch's own writes to a result that its backward needs.
    inverse, is_singular = torch.linalg.inv_ex(x)
    number = torch.linalg.matrix_norm(x, p) * torch.linalg.matrix_norm(inverse.nan_to_num(), p)
    return number.masked_fill(is_singular > 0, torch.inf)


@composite(function=False, method=False)
def matrix_norm(
    x: Tensor,
    p: float | str = "fro",
    axis: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The norm of each matrix over `axis`: 'fro', 'nuc', or 1, 2 or infinity of either sign."""
    if len(axis) != 2:
        raise ValueError(f"a matrix norm is over two axes, got {list(axis)}")
    return reductions.norm(x, p, list(axis), keepdim)


@internal_op(listed_with="p_norm", precision=Precision.TOTAL, sizes=reduced_shape)
@computed_wide
def flat_norm(x: torch.Tensor, p: float, axis: Axes, keepdim: bool) -> torch.Tensor:
    return torch.linalg.vector_norm(x, p, reduced_axes(axis, x.ndim), keepdim)


@composite(function=False, method=False)
def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Axes = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The `p`-norm of the elements over `axis`, however many axes that is."""
    return flat_norm(x if dtype is None else x.astype(dtype), p, axis, keepdim)
