"""Normalisation. Statistics, weights and sums are float32 or wider; results have `x`'s dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core.declare import internal_op
from oarlock.core.deferred_errors import unless_failed
from oarlock.core.dtypes import HALF_TYPES, dtype_label, wide_type
from oarlock.core.op import Casts, Precision, Trait
from oarlock.kernels.host import is_plain_buffer
from oarlock.kernels.products import can_run_tuned
from oarlock.ops.layouts import is_channels_last
from oarlock.ops.sizing import like_first
from oarlock.ops.ties import clamped

# Below these, a Python autograd node costs more than our batch norm saves.
_FEWEST_TUNED, _SMALLEST_TUNED_PLANE = 1 << 17, 32
_MOST_ADDED_NARROWLY = 512


@internal_op(
    ir_name="batch_norm_",
    legacy="batch_norm",
    casts=Casts.FIRST,
    writes=("running_mean", "running_var"),
    traits=Trait.SAVES_NO_RESULT | Trait.ONLY_WRITES,
    sizes=like_first,
    backward=True,
)
def batch_norm(
    x: torch.Tensor,
    running_mean: torch.Tensor,
    running_var: torch.Tensor,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
) -> torch.Tensor:
    """Normalises each channel by the batch's statistics in training, else by the running ones.

    `use_global_stats`, unless None, makes that choice instead. Using the batch's also updates
    `running = momentum * running + (1 - momentum) * batch`, with the biased variance, unless a
    result would not be finite. A batch with one value per channel is returned unchanged.
    """
    x, restore = channels_first(x, data_format)
    channels = x.shape[1]
    weight, bias = checked_affine(x, channels, weight, bias, epsilon)
    running = checked_running(x, running_mean, running_var, momentum)
    if not training if use_global_stats is None else use_global_stats:
        mean, variance = running.unbind()
        return restore(_batch_norm(x, weight, bias, mean, variance, False, 0.0, epsilon))

    count = x.numel() // channels
    if count <= 1:
        return restore(x.clone())
    if _wants_own_kernel(x, running_mean, running_var):
        from oarlock.backends.cpu.eager_batch_norm import own_batch_norm  # It imports LLVM.

        statistics = running_mean, running_var
        return restore(own_batch_norm(x, weight, bias, statistics, momentum, epsilon))
    # With a momentum of one, the kernel leaves the batch's mean and unbiased variance in these.
    mean, variance = torch.zeros_like(running).unbind()
    result = _batch_norm(x, weight, bias, mean, variance, True, 1.0, epsilon)
    batch = torch.stack((mean, variance * ((count - 1) / count)))
    updated = batch.lerp_(running, momentum).to(running_var.dtype)
    new_mean, new_var = torch.where(unless_failed(updated.isfinite().all()), updated, running)
    running_mean.detach().copy_(new_mean)
    running_var.detach().copy_(new_var)
    return restore(result)


def _wants_own_kernel(x: torch.Tensor, *running: torch.Tensor) -> bool:
    """With the channels last, PyTorch's also loses digits: it adds up in float32."""
    is_large = x.numel() >= _FEWEST_TUNED
    if is_plain_buffer(x.movedim(1, -1)):
        is_better = is_large or x.numel() >= _MOST_ADDED_NARROWLY * x.size(1)
    else:
        is_better = is_large and is_plain_buffer(x) and x.shape[2:].numel() >= _SMALLEST_TUNED_PLANE
    return is_better and all(map(is_plain_buffer, running)) and can_run_tuned(x, *running)


def _batch_norm(x: torch.Tensor, *arguments: Any) -> torch.Tensor:
    """PyTorch's CPU backward guesses each layout from every stride, even that of an axis of size 1.
    It can then take a channels-last `x` or seed for a contiguous one, and give a wrong gradient."""
    may_misread = x.is_cpu and x.ndim > 3 and 1 in x.shape
    arguments += (torch.backends.cudnn.enabled,)
    result = torch.batch_norm(_with_usual_strides(x) if may_misread else x, *arguments)
    if may_misread and result.grad_fn is not None:
        result.grad_fn.register_prehook(lambda seeds: tuple(map(_with_usual_strides, seeds)))
    return result


def _with_usual_strides(x: Any) -> Any:
    if x is None or x.is_contiguous() or not (cells := x.movedim(1, -1)).is_contiguous():
        return x
    return cells.view(-1).view(cells.shape).movedim(-1, 1)


def affine(x: Any, weight: Any, bias: Any) -> Any:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


def _standardised(x: Any, shape: Any, weight: Any, bias: Any, epsilon: Any) -> Any:
    """Each row less its mean and over its deviation, and the reciprocal of that."""
    given = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    shapes = [given, *(each.shape for each in (weight, bias) if each is not None)]
    if any(each != x.shape[-1:] for each in shapes):
        return None
    centred = x - x.row_mean()
    factor = 1 / ((centred * centred).row_mean() + epsilon).sqrt()
    return centred * factor, factor


def _layer_norm_formula(x: Any, shape: Any, weight: Any, bias: Any, epsilon: Any) -> Any:
    found = _standardised(x, shape, weight, bias, epsilon)
    return found and affine(found[0], weight, bias)


def _layer_norm_gradients(seed: Any, x: Any, shape: Any, weight: Any, *rest: Any) -> Any:
    if (found := _standardised(x, shape, weight, *rest)) is None:
        return None
    (unit, factor), grad = found, affine(seed, weight, None)
    free = grad - grad.row_mean() - unit * (grad * unit).row_mean()
    return {"x": free * factor, "weight": (seed * unit).column_sums(), "bias": seed.column_sums()}


@internal_op(
    precision=Precision.FLOAT32_AT_O1,
    casts=Casts.FIRST,
    traits=Trait.SAVES_NO_RESULT,
    sizes=like_first,
    formula=_layer_norm_formula,
    backward=_layer_norm_gradients,
)
def layer_norm(
    x: torch.Tensor,
    normalized_shape: int | Sequence[int],
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    epsilon: float = 1e-5,
) -> torch.Tensor:
    """Normalises over the last axes, which have `normalized_shape`. Weight and bias may be flat."""
    shape = (
        tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
    )
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"shape {list(x.shape)} does not end in normalized_shape {list(shape)}")
    if len(shape) > 1:
        weight, bias = (None if each is None else each.flatten() for each in (weight, bias))
        flat = _layer_norm_of_rows(x.flatten(-len(shape)), weight, bias, epsilon)
        return flat.unflatten(-1, shape)
    return _layer_norm_of_rows(x, weight, bias, epsilon)


def _layer_norm_of_rows(
    x: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None, epsilon: float
) -> torch.Tensor:
    # A GPU's kernel accumulates in float32, but wants one dtype throughout.
    uniform = x.is_cuda and all(each is None or each.dtype is x.dtype for each in (weight, bias))
    weight, bias = checked_affine(
        x, x.shape[-1], weight, bias, epsilon, x.dtype if uniform else None
    )
    if x.dtype in HALF_TYPES and not uniform:
        return _HalfLayerNorm.apply(x, weight, bias, epsilon)
    return torch.layer_norm(x, x.shape[-1:], weight, bias, epsilon)


class _HalfLayerNorm(torch.autograd.Function):
    """Layer norm of half `x` with float32 weights, saving only the half `x`.

    PyTorch's CPU kernel sums the weights' gradients in half, and its GPU kernel refuses the mix.
    """

    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, epsilon: float
    ) -> torch.Tensor:
        source = x if x.is_cpu else x.float()
        result, mean, rstd = torch.native_layer_norm(source, weight.shape, weight, bias, epsilon)
        ctx.save_for_backward(x, mean, rstd, weight, bias)
        return result.to(x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, mean, rstd, weight, bias = ctx.saved_tensors
        grads = torch.ops.aten.native_layer_norm_backward(
            grad.float(),
            x.float(),
            weight.shape,
            mean,
            rstd,
            weight,
            bias,
            ctx.needs_input_grad[:3],
        )
        return (*grads, None)


@internal_op(precision=Precision.FLOAT32_AT_O1, casts=Casts.FIRST, sizes=like_first, backward=True)
def group_norm(
    x: torch.Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    data_format: str = "NCHW",
) -> torch.Tensor:
    """Normalises each sample over each of `num_groups` groups of channels."""
    x, restore = channels_first(x, data_format)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"cannot split {x.shape[1]} channels into {num_groups} equal groups")
    # Only the CPU's kernel takes float32 weights with half `x`.
    weight, bias = checked_affine(
        x, x.shape[1], weight, bias, epsilon, None if x.is_cpu else x.dtype
    )
    if x.is_cpu and x.ndim > 3 and not x.is_contiguous():
        # With the channels last, the CPU's kernel takes the variance from plain sums of squares,
        # which lose its digits beside a large mean.
        result = torch.group_norm(x.contiguous(), num_groups, weight, bias, epsilon)
        is_last = x.movedim(1, -1).is_contiguous()
        return restore(result.movedim(1, -1).contiguous().movedim(-1, 1) if is_last else result)
    return restore(torch.group_norm(x, num_groups, weight, bias, epsilon))


@internal_op(casts=Casts.FIRST, sizes=like_first, backward=True)
def instance_norm(
    x: torch.Tensor,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> torch.Tensor:
    """Normalises each channel of each sample."""
    x, restore = channels_first(x, data_format)
    weight, bias = checked_affine(x, x.shape[1], weight, bias, epsilon)
    if not x.numel():
        return restore(x + (weight + bias)[:0].sum().to(x.dtype))
    cudnn = torch.backends.cudnn.enabled
    # With one axis of cells, the kernel cannot misread a seed's layout as in `_batch_norm`.
    cells = x.flatten(2) if x.ndim > 3 else x
    result = torch.instance_norm(cells, weight, bias, None, None, True, 0.0, epsilon, cudnn)
    return restore(result.view(x.shape))


@internal_op(legacy=("p_norm", "pnorm"), precision=Precision.FLOAT32_AT_O1, sizes=like_first)
def normalize(x: torch.Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12) -> torch.Tensor:
    """`x` divided by its `p`-norm along `axis`, or by `epsilon` if that is larger."""
    norm = torch.linalg.vector_norm(x, p, axis, keepdim=True, dtype=wide_type(x.dtype))
    return (x / clamped(norm, epsilon)).to(x.dtype)


def channels_first(x: torch.Tensor, data_format: str) -> tuple[torch.Tensor, Any]:
    """`x` with its channels on axis 1, and the function that puts a result's back."""
    if x.ndim < 2:
        raise ValueError(f"expected a batch axis and a channel axis, got shape {list(x.shape)}")
    if is_channels_last(data_format):
        return x.movedim(-1, 1), lambda result: result.movedim(1, -1)
    return x, lambda result: result


def checked_affine(
    x: torch.Tensor,
    size: int,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    epsilon: float,
    dtype: torch.dtype | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Weight and bias in `dtype`, by default the one that `x` accumulates in.

    Absent ones are filled in: the kernels choose the precision of their statistics by the weight.
    """
    if not x.is_floating_point():
        raise TypeError(f"only floating tensors can be normalised, got {dtype_label(x.dtype)}")
    if not 0 <= epsilon < math.inf:
        raise ValueError(f"epsilon must be finite and at least 0, got {epsilon}")
    _check_size(size, weight=weight, bias=bias)
    dtype = dtype or wide_type(x.dtype)
    return (
        x.new_ones(size, dtype=dtype) if weight is None else weight.to(dtype),
        x.new_zeros(size, dtype=dtype) if bias is None else bias.to(dtype),
    )


def checked_running(
    x: torch.Tensor, running_mean: torch.Tensor, running_var: torch.Tensor, momentum: float
) -> torch.Tensor:
    """The running statistics as two rows, in the dtype that `x` accumulates in."""
    if not 0 <= momentum <= 1:
        raise ValueError(f"momentum must be within [0, 1], got {momentum}")
    _check_size(x.shape[1], running_mean=running_mean, running_var=running_var)
    # PyTorch saves the statistics for backward, so it gets copies that no later call writes to.
    return torch.stack((running_mean.detach(), running_var.detach())).to(wide_type(x.dtype))


def _check_size(size: int, **tensors: torch.Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.shape != (size,):
            raise ValueError(
                f"the input needs a {name} of shape [{size}], got {list(tensor.shape)}"
            )
