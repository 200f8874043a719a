"""The initialisers as functions that overwrite a tensor, under PyTorch's names.

Fans are still Paddle's: a matrix is [in, out].
"""

from __future__ import annotations

from oarlock import ops
from oarlock.core.dispatch import active_mode
from oarlock.core.tensor import Tensor
from oarlock.nn import initializer
from oarlock.nn.initializer import calculate_gain

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]


def constant_(tensor: Tensor, val: float) -> None:
    """Sets every element to `val`."""
    initializer.Constant(val)(tensor)


def zeros_(tensor: Tensor) -> None:
    """Sets every element to 0."""
    constant_(tensor, 0.0)


def ones_(tensor: Tensor) -> None:
    """Sets every element to 1."""
    constant_(tensor, 1.0)


def eye_(tensor: Tensor) -> None:
    """Gives a matrix, square or not, ones on its diagonal and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_ needs a matrix, got shape {list(tensor.shape)}")
    with active_mode().setup(tensor):
        tensor.set_value(ops.eye(tensor.shape[0], tensor.shape[1], tensor.dtype))


def dirac_(tensor: Tensor, groups: int = 1) -> None:
    """Makes a convolution's weight copy its input, in each of `groups` groups of outputs."""
    initializer.Dirac(groups)(tensor)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> None:
    """Draws uniformly from [a, b)."""
    initializer.Uniform(a, b)(tensor)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> None:
    """Draws from the normal distribution of `mean` and `std`."""
    initializer.Normal(mean, std)(tensor)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> None:
    """Draws normal values within [a, b]. The bounds are values, not multiples of `std`."""
    initializer.TruncatedNormal(mean, std, a, b)(tensor)


def orthogonal_(tensor: Tensor, gain: float = 1) -> None:
    """Draws `gain` times a matrix with orthonormal rows or columns. Later axes are flattened."""
    initializer.Orthogonal(gain)(tensor)


def xavier_normal_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> None:
    """Draws normal values with standard deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    initializer.XavierNormal(fan_in, fan_out, gain)(tensor)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> None:
    """Draws uniform values within `gain * sqrt(6 / (fan_in + fan_out))` of zero."""
    initializer.XavierUniform(fan_in, fan_out, gain)(tensor)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Draws normal values with standard deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    initializer.KaimingNormal(None, a, nonlinearity, mode)(tensor)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Draws uniform values within `calculate_gain(nonlinearity, a) * sqrt(3 / fan)` of zero."""
    initializer.KaimingUniform(None, a, nonlinearity, mode)(tensor)
