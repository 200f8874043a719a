"""Softmax cross-entropy in Triton: one read of the logits forward, and one read and write back.

No float32 copy of the logits is made, which for a language model would be its largest tensor.
"""

# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl

from oarlock.kernels.triton import compare, count_apart, is_sound

_LOWEST = tl.constexpr(torch.finfo(torch.float32).min)
_WIDEST_TILE = 4096


@triton.jit
def _statistics(logits, peaks, totals, classes: tl.constexpr, tile: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    # Finite, so that a tile of masked classes adds zeros and not NaN.
    peak = tl.full((), _LOWEST, tl.float32)
    total = tl.zeros((tile,), tl.float32)
    for start in range(0, classes, tile):
        columns = start + tl.arange(0, tile)
        x = tl.load(logits + row * classes + columns, columns < classes).to(tl.float32)
        x = tl.where(columns < classes, x, -float("inf"))
        higher = tl.maximum(peak, tl.max(x))
        total = total * tl.exp(peak - higher) + tl.exp(x - higher)
        peak = higher
    tl.store(peaks + row, peak)
    tl.store(totals + row, tl.sum(total))


@triton.jit
def _gradient(
    logits, labels, peaks, totals, seeds, grad, classes: tl.constexpr, tile: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    label, peak, seed = tl.load(labels + row), tl.load(peaks + row), tl.load(seeds + row)
    share = 1 / tl.load(totals + row)
    for start in range(0, classes, tile):
        columns = start + tl.arange(0, tile)
        x = tl.load(logits + row * classes + columns, columns < classes).to(tl.float32)
        error = tl.exp(x - peak) * share - tl.where(columns == label, 1.0, 0.0)
        tl.store(grad + row * classes + columns, error * seed, columns < classes)


def row_statistics(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's maximum, and its sum of exp(logit - maximum)."""
    peak, total = (logits.new_empty(len(logits), dtype=torch.float32) for _ in range(2))
    _run(_statistics, logits, peak, total)
    return peak, total


def gradient(
    logits: torch.Tensor,
    label: torch.Tensor,
    peak: torch.Tensor,
    total: torch.Tensor,
    seed: torch.Tensor,
) -> torch.Tensor:
    """(softmax - one-hot label) x the row's seed."""
    logits = logits.contiguous()
    grad = torch.empty_like(logits)
    _run(_gradient, logits, label.contiguous(), peak, total, seed.float().contiguous(), grad)
    return grad


def is_sound_for(logits: torch.Tensor) -> bool:
    """Tries both kernels on a few rows, since backward is too late to choose others."""

    def trial() -> None:
        rows = torch.arange(logits[:4].numel(), device=logits.device).view(-1, logits.shape[1])
        rows = rows.float().sin().to(logits.dtype)
        peak, total = row_statistics(rows)
        found = gradient(rows, rows.new_zeros(len(rows), dtype=torch.int64), peak, total, total)
        weights = (rows.float() - rows.amax(1, keepdim=True)).exp()
        weights[:, 0] -= weights.sum(1)
        expected = weights.to(rows.dtype)
        compare(lambda: count_apart(found, expected, (weights.abs() + 1) / 64))

    key = __name__, logits.dtype, logits.shape[1]
    return is_sound(key, "softmax_loss", logits.device, trial)


def _run(kernel, logits: torch.Tensor, *others: torch.Tensor) -> None:
    rows, classes = logits.shape
    tile = min(triton.next_power_of_2(classes), _WIDEST_TILE)
    with torch.accelerator.device_index(logits.device.index):
        kernel[(rows,)](logits, *others, classes, tile, num_warps=max(tile // 512, 1))
