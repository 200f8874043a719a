"""The product of two scaled float8 matrices: by a GPU's instructions, or else in a wider type."""

from __future__ import annotations

import functools

import torch
import torch.nn.functional as F

from oarlock.kernels.float8 import BLOCK, Scaled, Scaling, dequantized

_ALIGNMENT = 16
# cuBLAS reads a weight's block scales four at a time.
_SCALES_TOGETHER = 4


def multiply(
    left: Scaled, right: Scaled, bias: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    """`left @ right + bias`, summed in float32 and rounded once."""
    device, is_empty = left.codes.device, not (left.codes.numel() and right.codes.numel())
    if not is_empty and has_instructions(device, left.scaling.tile is not None):
        return by_instructions(left, right, bias, dtype)
    wide = torch.bfloat16 if device.type == "cuda" and dtype is torch.bfloat16 else torch.float32
    x, y = dequantized(left).to(wide), dequantized(right).to(wide)
    return (x @ y if bias is None else torch.addmm(bias.to(wide), x, y)).to(dtype)


@functools.cache
def has_instructions(device: torch.device, is_blocked: bool) -> bool:
    """That depends on the GPU, on cuBLAS and on PyTorch, so a small product is tried."""
    if device.type != "cuda":
        return False
    codes = torch.ones([BLOCK, BLOCK], device=device).to(torch.float8_e4m3fn)
    scales, kinds = [torch.ones([1, 1], device=device)] * 2, [F.ScalingType.TensorWise] * 2
    if is_blocked:
        scales, kinds = [codes[:, :1].float()] * 2, [F.ScalingType.BlockWise1x128] * 2
    try:
        F.scaled_mm(codes, codes.mT, scales[0], kinds[0], scales[1], kinds[1])
    except (RuntimeError, ValueError):
        return False
    return True


def by_instructions(
    left: Scaled, right: Scaled, bias: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    """PyTorch's scaled product. Operands whose sizes and layouts suit it are not copied."""
    (rows, depth), columns = left.codes.shape, right.codes.size(1)
    is_blocked = left.scaling.tile is not None
    unit = BLOCK if is_blocked else _ALIGNMENT
    height = _rounded_up(rows, _SCALES_TOGETHER if is_blocked else 1)
    depth, width = _rounded_up(depth, unit), _rounded_up(columns, unit)
    x, x_scales, x_kind = _operand(left, height, depth)
    y, y_scales, y_kind = _operand(right.transposed, width, depth)
    is_direct = bias is None or adds_bias(left.scaling, bias, dtype)
    result = F.scaled_mm(
        *(x, y.mT, x_scales, x_kind, y_scales, y_kind),
        bias=_padded(bias[None], 1, width)[0] if bias is not None and is_direct else None,
        output_dtype=dtype if is_direct else torch.float32,
    )[:rows, :columns]
    return (result if bias is None or is_direct else result + bias).to(dtype).contiguous()


def adds_bias(scaling: Scaling, bias: torch.Tensor, dtype: torch.dtype) -> bool:
    """Whether PyTorch's scaled product does that itself."""
    return scaling.tile is None and bias.dtype is dtype is not torch.float32


def _operand(x: Scaled, lines: int, depth: int) -> tuple[torch.Tensor, torch.Tensor, F.ScalingType]:
    """Codes of [lines, depth] that lie along the depth, their scales, and the kind of those."""
    codes = _padded(x.codes.view(torch.uint8), lines, depth).view(x.codes.dtype)
    if x.scaling.tile is None:
        return codes, x.scales, F.ScalingType.TensorWise
    down, across = x.scaling.scales_shape(lines, depth)
    if x.scaling.tile[0] == 1:
        return codes, _padded(x.scales.mT, across, down).mT, F.ScalingType.BlockWise1x128
    scales = _padded(x.scales, down, _rounded_up(across, _SCALES_TOGETHER))
    return codes, scales.mT, F.ScalingType.BlockWise128x128


def _padded(x: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """With zeros, and in rows. The strides of axes of size 1 count too."""
    if x.shape != (rows, columns):
        x = F.pad(x, (0, columns - x.size(1), 0, rows - x.size(0)))
    return x.contiguous().view(-1).view(rows, columns)


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
