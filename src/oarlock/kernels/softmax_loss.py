"""Cross-entropy per row, computed wide, keeping nothing for backward but the logits as given."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from oarlock.core.deferred_errors import is_deferred, within
from oarlock.core.dtypes import HALF_TYPES, wide_type
from oarlock.kernels import host, triton
from oarlock.kernels.rerunning import rerun_gradients

# Below this many logits, a Python autograd node costs more than the native kernel saves.
_FEWEST_NATIVE_LOGITS = 1 << 16
# Paddle's loss for a probability of zero.
_LOSS_OF_IMPOSSIBLE = 1e20


def softmax_loss(
    logits: torch.Tensor, label: torch.Tensor, ignore_index: int, smoothing: float
) -> torch.Tensor:
    """Losses [rows] for logits [rows, classes]. A label is int64 [rows], or soft."""
    is_large = logits.numel() >= _FEWEST_NATIVE_LOGITS
    is_simple = not smoothing and not label.is_floating_point()
    if is_large and is_simple and (kernels := tuned_kernels(logits)):
        return _NativeLoss.apply(logits, label, ignore_index, kernels)
    if logits.dtype in HALF_TYPES:
        loss = functools.partial(plain_softmax_loss, ignore_index=ignore_index, smoothing=smoothing)
        return _Recomputed.apply(loss, logits, label)
    return plain_softmax_loss(logits, label, ignore_index, smoothing)


def tuned_kernels(logits: torch.Tensor) -> Any:
    """The module whose `row_statistics` and `gradient` can take these logits, if there is one."""
    if host.is_plain_buffer(logits) and host.runs_native_kernels():
        from oarlock.backends.cpu.kernels import softmax_loss as native

        return native
    if triton.serves(logits.device) and triton.is_plain_buffer(logits, logits.device):
        from oarlock.backends.triton import softmax_loss as on_gpu

        return on_gpu if on_gpu.is_sound_for(logits) else None
    return None


def mean_softmax_loss(
    logits: torch.Tensor, label: torch.Tensor, ignore_index: int, smoothing: float
) -> torch.Tensor:
    """The mean of `softmax_loss` over all rows, ignored ones too."""
    # A small model's time goes on calls, and with nothing ignored PyTorch's one call is the same.
    is_small = logits.is_cpu and logits.numel() < _FEWEST_NATIVE_LOGITS
    is_simple = logits.dtype is torch.float32 and label.dtype is torch.int64 and not smoothing
    if is_small and is_simple and ignore_index not in label.tolist():
        return torch.nn.functional.cross_entropy(logits, label, ignore_index=ignore_index)
    return softmax_loss(logits, label, ignore_index, smoothing).mean()


def plain_softmax_loss(
    logits: torch.Tensor, label: torch.Tensor, ignore_index: int, smoothing: float = 0.0
) -> torch.Tensor:
    log_probability = logits.log_softmax(-1, dtype=wide_type(logits.dtype))
    return _expected_loss(log_probability, label, ignore_index, smoothing)


def probability_loss(
    probability: torch.Tensor, label: torch.Tensor, ignore_index: int, smoothing: float
) -> torch.Tensor:
    """As `softmax_loss`, for inputs that are probabilities already."""
    probability = probability.to(wide_type(probability.dtype))
    is_zero = probability == 0
    log_probability = probability.masked_fill(is_zero, 1).log()
    log_probability = log_probability.masked_fill(is_zero, -_LOSS_OF_IMPOSSIBLE)
    return _expected_loss(log_probability, label, ignore_index, smoothing)


def _expected_loss(
    log_probability: torch.Tensor, label: torch.Tensor, ignore_index: int, smoothing: float
) -> torch.Tensor:
    if label.is_floating_point():
        label = label.to(log_probability.dtype)
        if smoothing:
            label = label * (1 - smoothing) + smoothing / label.shape[-1]
        # A class that is masked with -inf and has no weight adds nothing, rather than NaN.
        is_masked = (label == 0) & log_probability.isinf()
        return -(label * log_probability.masked_fill(is_masked, 0)).sum(-1)
    loss = torch.nn.functional.nll_loss(
        log_probability, label, ignore_index=ignore_index, reduction="none"
    )
    if smoothing:
        uniform = -log_probability.mean(-1).masked_fill(label == ignore_index, 0)
        loss = loss * (1 - smoothing) + uniform * smoothing
    return loss


class _Recomputed(torch.autograd.Function):
    """Saves a function's inputs in place of its wide intermediates."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> Any:
        ctx.function = function
        ctx.save_for_backward(*inputs)
        return function(*inputs)

    @staticmethod
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        return None, *rerun_gradients(ctx.function, ctx.saved_tensors, seed)


class _NativeLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: torch.Tensor, label: torch.Tensor, ignore_index: int, kernels: Any
    ) -> Any:
        if label.shape != logits.shape[:1]:
            raise ValueError(f"there are {len(logits)} rows of logits, and {len(label)} labels")
        is_ignored = label == ignore_index
        classes = label.masked_fill(is_ignored, 0)
        # The kernel indexes by these. On other devices the op has made them safe already.
        if not is_deferred(label.device):
            message = f"label {{}} is out of range for {logits.shape[1]} classes"
            within(classes, range(logits.shape[1]), IndexError, message)
        peak, total = kernels.row_statistics(logits)
        ctx.ignore_index, ctx.kernels = ignore_index, kernels
        ctx.save_for_backward(logits, label, classes, peak, total)
        loss = peak - logits.gather(1, classes[:, None])[:, 0] + total.log()
        return loss.masked_fill_(is_ignored, 0)

    @staticmethod
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        logits, label, classes, peak, total = ctx.saved_tensors
        if torch.is_grad_enabled():
            loss = functools.partial(plain_softmax_loss, ignore_index=ctx.ignore_index)
            return *rerun_gradients(loss, (logits, label), seed), None, None
        seed = seed.masked_fill(label == ctx.ignore_index, 0)
        return ctx.kernels.gradient(logits, classes, peak, total, seed), None, None, None
