"""Our own matrix product in eager mode, where it is faster than the library's.

That is for half operands on a CPU without half arithmetic, as it widens them block by block, and
for float32 on AMD's CPUs, which PyTorch's library is not tuned for.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import torch

from oarlock.core.flags import FUSION
from oarlock.kernels import host
from oarlock.kernels.widening import needs_widening

if TYPE_CHECKING:
    from oarlock.kernels.schedules.schedule import Schedule

# Below this many multiplications, a Python autograd node costs more than the kernel saves.
_FEWEST_PRODUCTS = 1 << 24


def wants_own_product(x: torch.Tensor, matrix: torch.Tensor, bias: torch.Tensor | None) -> bool:
    """Whether `own_product` takes these operands, and is the faster way."""
    if matrix.ndim != 2 or x.numel() * matrix.size(1) < _FEWEST_PRODUCTS:
        return False
    operands = [each for each in (x, matrix, bias) if each is not None]
    return (
        x.shape[-1:] == matrix.shape[:1]
        and (bias is None or bias.shape == matrix.shape[1:])
        and all(each.is_cpu and each.layout is torch.strided for each in operands)
        and (needs_widening(x) or (x.dtype is torch.float32 and host.is_amd()))
        and FUSION.value
        and host.runs_native_kernels()
    )


def own_product(x: torch.Tensor, matrix: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """`x @ matrix + bias`, accumulated in float32 and rounded once."""
    return _Product.apply(x, matrix, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, matrix: torch.Tensor, bias: torch.Tensor | None) -> Any:
        wants_x, wants_matrix, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if wants_matrix else None, matrix if wants_x else None)
        ctx.is_by_columns = matrix.stride(0) == 1
        # A gradient that comes out of complex arithmetic may be stored with the opposite sign.
        operands = [each.resolve_neg() for each in (x, matrix, bias) if each is not None]
        layouts = [(each.shape, each.stride()) for each in operands]
        results = _schedule(x.dtype, torch.get_num_threads(), *layouts)(operands)
        assert results is not None
        return results[0]

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        (seed,), (x, matrix) = seeds, ctx.saved_tensors
        rows, of_matrix = seed.reshape(-1, seed.size(-1)), None
        if x is not None:
            # In the matrix's own order, so that accumulating it is no transposition.
            inputs = x.reshape(len(rows), -1)
            left, right = (rows, inputs) if ctx.is_by_columns else (inputs, rows)
            of_matrix = own_product(left.T, right, None)
            of_matrix = of_matrix.T if ctx.is_by_columns else of_matrix
        of_x = None if matrix is None else own_product(seed, matrix.T, None)
        return of_x, of_matrix, rows.sum(0) if ctx.needs_input_grad[2] else None


@functools.lru_cache(maxsize=512)
def _schedule(dtype: torch.dtype, threads: int, *layouts: tuple[Any, Any]) -> Schedule:
    from oarlock.kernels.schedules.schedule import Schedule
    from oarlock.kernels.schedules.terms import read
    from oarlock.kernels.schedules.trace import Trace

    trace = Trace()
    x, matrix, *bias = (
        trace.input(torch.empty_strided(*each, dtype=dtype, device="meta")) for each in layouts
    )
    sums = sum(map(read, bias), read(trace.product(x, matrix)))
    return Schedule(trace, [trace.evaluate(sums, dtype)], threads)
