"""The normalisations that are more than a call of one op."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock import ops
from oarlock.core.dispatch import casting
from oarlock.core.errors import checked_integer, warn
from oarlock.core.keywords import with_other_spellings
from oarlock.core.sizes import could_match
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.common import widened
from oarlock.ops.layouts import is_channels_last


@with_other_spellings
def normalize(
    x: Tensor,
    p: float = 2,
    axis: int = 1,
    epsilon: float = 1e-12,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`x` divided by its `p`-norm along `axis`, or by `epsilon` if that is larger."""
    result = ops.normalize(x, p, axis, epsilon)
    return result if out is None else ops.assign(result, out)


def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Normalises each channel of each sample by its own statistics. Running ones stay unused."""
    if not use_input_stats:
        warn("instance_norm always uses its input's statistics, as in Paddle")
    return ops.instance_norm(x, weight, bias, eps, data_format)


def local_response_norm(
    x: Tensor,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`x / (k + alpha * m) ** beta`, where `m` is the mean square over `size` nearby channels."""
    size = checked_integer("size", size, at_least=1)
    if x.ndim < 3:
        raise ValueError(f"local_response_norm needs 3 axes or more, got shape {list(x.shape)}")
    axis = -1 if is_channels_last(data_format) else 1
    with casting(None):
        wide = widened(x)
        squares = ops.pad(wide.square().moveaxis(axis, -1), [size // 2, (size - 1) // 2])
        shifted = [squares[..., start : start + 1 - size or None] for start in range(size)]
        divisors = (ops.add_n(shifted) * (alpha / size) + k) ** beta
        return (wide / divisors.moveaxis(-1, axis)).astype(x.dtype)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float = 1e-5,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`weight * input / r`, and `1 / r`, where `r` is the root mean square over the last axes."""
    shape = [normalized_shape] if isinstance(normalized_shape, int) else list(normalized_shape)
    if not could_match(input.shape[-len(shape) :], shape):
        raise ValueError(f"shape {list(input.shape)} does not end in normalized_shape {shape}")
    weight = ops.ones(shape, input.dtype).to(input.place) if weight is None else weight
    (result,) = ops.fused_rms_norm(input, weight.flatten(), None, None, None, eps, -len(shape))
    with casting(None):
        squares = widened(input.detach()).flatten(-len(shape)).square()
        return result, (squares.mean(-1) + eps).rsqrt()
