# Written by tools/write_stubs.py from the op declarations. Run `make stubs`.

from collections.abc import Sequence
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axes, DTypeLike

__all__ = [
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "cond",
    "corrcoef",
    "cov",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "lstsq",
    "lu",
    "lu_solve",
    "lu_unpack",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "ormqr",
    "pca_lowrank",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svd_lowrank",
    "svdvals",
    "triangular_solve",
    "vecdot",
    "vector_norm",
]

def cholesky(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor: ...
def cholesky_inverse(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor: ...
def cholesky_solve(
    x: Tensor, y: Tensor, upper: bool = False, name: str | None = None
) -> Tensor: ...
def cond(x: Tensor, p: float | str | None = None, name: str | None = None) -> Tensor: ...
def corrcoef(x: Tensor, rowvar: bool = True, name: str | None = None) -> Tensor: ...
def cov(
    x: Tensor,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
    name: str | None = None,
) -> Tensor: ...
def cross(x: Tensor, y: Tensor, axis: int | None = 9, name: str | None = None) -> Tensor: ...
def det(x: Tensor, name: str | None = None) -> Tensor: ...
def diagonal(
    x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor: ...
def eig(x: Tensor, name: str | None = None) -> Any: ...
def eigh(x: Tensor, UPLO: str = "L", name: str | None = None) -> Any: ...
def eigvals(x: Tensor, name: str | None = None) -> Tensor: ...
def eigvalsh(x: Tensor, UPLO: str = "L", name: str | None = None) -> Tensor: ...
def householder_product(x: Tensor, tau: Tensor, name: str | None = None) -> Tensor: ...
def inv(x: Tensor, name: str | None = None) -> Tensor: ...
def lstsq(
    x: Tensor,
    y: Tensor,
    rcond: float | None = None,
    driver: str | None = None,
    name: str | None = None,
) -> Any: ...
def lu(x: Tensor, pivot: bool = True, get_infos: bool = False, name: str | None = None) -> Any: ...
def lu_solve(
    b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N", name: str | None = None
) -> Tensor: ...
def lu_unpack(
    x: Tensor,
    y: Tensor,
    unpack_ludata: bool = True,
    unpack_pivots: bool = True,
    name: str | None = None,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]: ...
def matmul(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Tensor: ...
def matrix_exp(x: Tensor, name: str | None = None) -> Tensor: ...
def matrix_norm(
    x: Tensor,
    p: float | str = "fro",
    axis: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor: ...
def matrix_power(x: Tensor, n: int, name: str | None = None) -> Tensor: ...
def matrix_rank(
    x: Tensor,
    tol: float | Tensor | None = None,
    hermitian: bool = False,
    atol: float | Tensor | None = None,
    rtol: float | Tensor | None = None,
    name: str | None = None,
) -> Tensor: ...
def matrix_transpose(x: Tensor, name: str | None = None) -> Tensor: ...
def multi_dot(x: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Axes = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def ormqr(
    x: Tensor,
    tau: Tensor,
    y: Tensor,
    left: bool = True,
    transpose: bool = False,
    name: str | None = None,
) -> Tensor: ...
def pca_lowrank(
    x: Tensor, q: int | None = None, center: bool = True, niter: int = 2, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]: ...
def pinv(
    x: Tensor, rcond: float = 1e-15, hermitian: bool = False, name: str | None = None
) -> Tensor: ...
def qr(x: Tensor, mode: str = "reduced", name: str | None = None) -> Any: ...
def slogdet(x: Tensor, name: str | None = None) -> Tensor: ...
def solve(x: Tensor, y: Tensor, left: bool = True, name: str | None = None) -> Tensor: ...
def svd(x: Tensor, full_matrices: bool = False, name: str | None = None) -> Any: ...
def svd_lowrank(
    x: Tensor,
    q: int | None = None,
    niter: int = 2,
    M: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]: ...
def svdvals(x: Tensor, name: str | None = None) -> Tensor: ...
def triangular_solve(
    x: Tensor,
    y: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: str | None = None,
) -> Tensor: ...
def vecdot(x: Tensor, y: Tensor, axis: int = -1, name: str | None = None) -> Tensor: ...
def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Axes = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor: ...
