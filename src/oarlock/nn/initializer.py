"""Initialisers. Give one to a `ParamAttr`, or call it on a parameter to overwrite its values.

Most arguments are checked at first use, since models build initialisers that they never apply.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.dispatch import active_mode, casting
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.tensor import Tensor
from oarlock.ops.conversion import host_tensor

__all__ = [
    "Assign",
    "Bilinear",
    "Constant",
    "ConstantInitializer",
    "Dirac",
    "KaimingNormal",
    "KaimingUniform",
    "MSRAInitializer",
    "Normal",
    "NormalInitializer",
    "NumpyArrayInitializer",
    "Orthogonal",
    "TruncatedNormal",
    "TruncatedNormalInitializer",
    "Uniform",
    "UniformInitializer",
    "XavierInitializer",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
    "set_global_initializer",
]

_CONVOLUTIONS = [f"conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")]
_GAINS = dict.fromkeys(["linear", "sigmoid", *_CONVOLUTIONS], 1.0) | {
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


class Initializer:
    """The base class. Values for a half parameter are made in float32, and then rounded."""

    def __call__(self, param: Tensor, block: object = None) -> None:
        if not isinstance(param, Tensor):
            raise TypeError(f"an initializer needs a Tensor, got {type(param).__name__}")
        with active_mode().setup(param), casting(None):
            self.forward(param, block)

    def forward(self, var: Tensor, block: object = None) -> None:
        is_half = var.dtype in (dtypes.float16, dtypes.bfloat16)
        var.set_value(self._values(list(var.shape), dtypes.float32 if is_half else var.dtype))

    def _values(self, shape: list[int], dtype: dtypes.dtype) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")


class Constant(Initializer):
    """Every element is `value`."""

    def __init__(self, value: float = 0.0) -> None:
        if value is None:
            raise TypeError("value must be a number, got None")
        self._value = value

    def _values(self, shape: list[int], dtype: dtypes.dtype) -> Tensor:
        return ops.full(shape, self._value, dtype)


class Assign(Initializer):
    """A copy of an array, a list or a tensor, whose shape a new parameter takes, as in Paddle."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        # Python floats would otherwise be rounded to the default dtype on the way.
        self._value = list(value) if isinstance(value, list | tuple) else host_tensor(value)

    @property
    def _shape(self) -> list[int]:
        return list(np.shape(self._value) if isinstance(self._value, list) else self._value.shape)

    def forward(self, var: Tensor, block: object = None) -> None:
        """A parameter that exists keeps its shape if the values are that, flat or with more 1s."""
        given, own = ([size for size in each if size != 1] for each in (self._shape, var.shape))
        if given == own or self._shape == [math.prod(own)]:
            super().forward(var, block)
        else:
            active_mode().convert(var, ops.to_tensor(self._value, var.dtype, var.place))

    def _values(self, shape: list[int], dtype: dtypes.dtype) -> Tensor:
        values = ops.to_tensor(self._value, dtype)
        return values if values.shape == shape else values.reshape(shape)


class Dirac(Initializer):
    """The weight of a convolution that copies its input, in each of `groups` groups of outputs."""

    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        self._groups = checked_integer("groups", groups, at_least=1)

    def _values(self, shape: list[int], dtype: dtypes.dtype) -> Tensor:
        if len(shape) not in (3, 4, 5) or shape[0] % self._groups:
            raise ValueError(f"{shape} is not the weight of a convolution of {self._groups} groups")
        channels = np.tile(np.eye(shape[0] // self._groups, shape[1]), (self._groups, 1))
        window = np.zeros(shape[2:])
        window[tuple(size // 2 for size in shape[2:])] = 1
        return ops.to_tensor(np.multiply.outer(channels, window), dtype)


class Bilinear(Initializer):
    """Paddle's tent-shaped weight for a transposed convolution that upsamples."""

    def _values(self, shape: list[int], dtype: dtypes.dtype) -> Tensor:
        if len(shape) != 4 or shape[2] != shape[3]:
            raise ValueError(f"Bilinear needs a 4-D weight with square windows, got shape {shape}")
        size, factor = shape[3], math.ceil(shape[3] / 2)
        centre = (2 * factor - 1 - factor % 2) / (2 * factor)
        cells = np.arange(size * size)
        # Paddle does not round the row down, which skews the tent.
        across, down = (1 - abs(each / factor - centre) for each in (cells % size, cells / size))
        return ops.to_tensor(np.resize(across * down, shape), dtype)


class _Random(Initializer):
    # Unless it is 0, every use gives the same values, and leaves the device's generator alone.
    _seed = 0

    def forward(self, var: Tensor, block: object = None) -> None:
        if not var.dtype.is_floating_point:
            raise TypeError(f"{type(self).__name__} needs a floating parameter, got {var.dtype}")
        if var.size:
            super().forward(var, block)


class Normal(_Random):
    """Normally distributed values."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self._mean, self._std = mean, std

    def _values(self, shape: list[int], dtype: dtypes.dtype) -> Tensor:
        mean, std = checked_number("mean", self._mean), checked_number("std", self._std)
        return ops.gaussian(shape, seed=self._seed, dtype=dtype) * std + mean


class TruncatedNormal(_Random):
    """Normally distributed values within [a, b]. The bounds are values, not multiples of `std`."""

    def __init__(
        self,
        mean: float = 0.0,
        std: float = 1.0,
        a: float = -2.0,
        b: float = 2.0,
        name: str | None = None,
    ) -> None:
        self._mean, self._std, self._a, self._b = mean, std, a, b

    def _values(self, shape: list[int], dtype: dtypes.dtype) -> Tensor:
        mean, std = checked_number("mean", self._mean), abs(checked_number("std", self._std))
        a = checked_number("a", self._a, infinite=True)
        b = checked_number("b", self._b, at_least=a, infinite=True)
        if std == 0 or a == b:
            return ops.full(shape, min(max(mean, a), b), dtype)
        uniform = ops.uniform(shape, dtype, seed=self._seed)
        return ops.truncated_normal_quantile(uniform, mean, std, a, b)


class Uniform(_Random):
    """Uniformly distributed values in [low, high)."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        self._low = checked_number("low", low)
        self._high = checked_number("high", high, at_least=self._low)

    def _values(self, shape: list[int], dtype: dtypes.dtype) -> Tensor:
        return ops.uniform(shape, dtype, self._low, self._high, self._seed)


class Orthogonal(_Random):
    """`gain` times a random matrix with orthonormal rows or columns. Later axes are flattened."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def _values(self, shape: list[int], dtype: dtypes.dtype) -> Tensor:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal needs at least two axes, got shape {shape}")
        matrix = ops.randn([shape[0], math.prod(shape[1:])], dtype)
        return (ops.orthonormalize(matrix) * checked_number("gain", self._gain)).reshape(shape)


class _ScaledByFans(_Random):
    """Values of mean zero, whose spread depends on the parameter's fan-in and fan-out."""

    _is_uniform = False

    def _std(self, fan_in: float, fan_out: float) -> float:
        raise NotImplementedError

    def _values(self, shape: list[int], dtype: dtypes.dtype) -> Tensor:
        if len(shape) <= 1:
            std = self._std(math.prod(shape), math.prod(shape))
        elif len(shape) == 2:  # A linear weight is [in, out].
            std = self._std(shape[0], shape[1])
        else:  # A convolution's is [out, in, *window].
            std = self._std(shape[1] * math.prod(shape[2:]), shape[0] * math.prod(shape[2:]))
        if self._is_uniform:
            return ops.uniform(shape, dtype, -math.sqrt(3) * std, math.sqrt(3) * std, self._seed)
        return ops.gaussian(shape, seed=self._seed, dtype=dtype) * std


class _Xavier(_ScaledByFans):
    def __init__(
        self,
        fan_in: float | None = None,
        fan_out: float | None = None,
        gain: float = 1.0,
        name: str | None = None,
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _std(self, fan_in: float, fan_out: float) -> float:
        fans = _fan("fan_in", self._fan_in, fan_in) + _fan("fan_out", self._fan_out, fan_out)
        variance = 2 / checked_number("fan_in + fan_out", fans, above=0)
        return abs(checked_number("gain", self._gain)) * math.sqrt(variance)


class XavierNormal(_Xavier):
    """Normal values with standard deviation `gain * sqrt(2 / (fan_in + fan_out))`."""


class XavierUniform(_Xavier):
    """Uniform values within `gain * sqrt(6 / (fan_in + fan_out))` of zero."""

    _is_uniform = True


class _Kaiming(_ScaledByFans):
    def __init__(
        self,
        fan_in: float | None = None,
        negative_slope: float = 0.0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        if mode not in ("fan_in", "fan_out"):
            raise ValueError(f"mode must be 'fan_in' or 'fan_out', got {mode!r}")
        if mode == "fan_out" and fan_in is not None:
            raise ValueError("fan_in cannot be given when mode is 'fan_out'")
        self._fan_in, self._mode = fan_in, mode
        self._negative_slope, self._nonlinearity = negative_slope, nonlinearity

    def _std(self, fan_in: float, fan_out: float) -> float:
        fan = fan_out if self._mode == "fan_out" else _fan("fan_in", self._fan_in, fan_in)
        gain = calculate_gain(self._nonlinearity, self._negative_slope)
        return gain / math.sqrt(checked_number(self._mode, fan, above=0))


class KaimingNormal(_Kaiming):
    """Normal values with standard deviation `gain / sqrt(fan)`; see `calculate_gain`."""


class KaimingUniform(_Kaiming):
    """Uniform values within `gain * sqrt(3 / fan)` of zero; see `calculate_gain`."""

    _is_uniform = True


class ConstantInitializer(Constant):
    """The older spelling of `Constant`."""

    def __init__(self, value: float = 0.0, force_cpu: bool = False) -> None:
        super().__init__(value)


class NumpyArrayInitializer(Assign):
    """The older spelling of `Assign`."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)


class NormalInitializer(Normal):
    """The older spelling of `Normal`."""

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        self._seed = int(seed)
        super().__init__(loc, scale)


class TruncatedNormalInitializer(TruncatedNormal):
    """The older spelling of `TruncatedNormal`."""

    def __init__(
        self, loc: float = 0.0, scale: float = 1.0, seed: int = 0, a: float = -2.0, b: float = 2.0
    ) -> None:
        self._seed = int(seed)
        super().__init__(loc, scale, a, b)


class UniformInitializer(Uniform):
    """The older spelling of `Uniform`."""

    def __init__(
        self,
        low: float = -1.0,
        high: float = 1.0,
        seed: int = 0,
        diag_num: int = 0,
        diag_step: int = 0,
        diag_val: float = 1.0,
    ) -> None:
        if diag_num:
            raise NotImplementedError(f"a diagonal is not supported, got diag_num={diag_num!r}")
        self._seed = int(seed)
        super().__init__(low, high)


class XavierInitializer(_Xavier):
    """The older spelling of `XavierUniform` and `XavierNormal`."""

    def __init__(
        self,
        uniform: bool = True,
        fan_in: float | None = None,
        fan_out: float | None = None,
        seed: int = 0,
        gain: float = 1.0,
    ) -> None:
        self._seed = int(seed)
        super().__init__(fan_in, fan_out, gain)
        self._is_uniform = uniform


class MSRAInitializer(_Kaiming):
    """The older spelling of `KaimingUniform` and `KaimingNormal`."""

    def __init__(
        self,
        uniform: bool = True,
        fan_in: float | None = None,
        seed: int = 0,
        negative_slope: float = 0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        self._seed = int(seed)
        super().__init__(fan_in, negative_slope, nonlinearity, mode)
        self._is_uniform = uniform


def _fan(name: str, given: float | None, of_shape: float) -> float:
    return of_shape if given is None else checked_number(name, given, at_least=0)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The usual scale for weights before an activation. `param` is `leaky_relu`'s slope."""
    slope = 0.01 if param is None else checked_number("param", param)
    gains = _GAINS | {"leaky_relu": math.sqrt(2 / (1 + slope**2))}
    if nonlinearity not in gains:
        raise ValueError(f"unknown nonlinearity {nonlinearity!r}; use one of {', '.join(gains)}")
    return gains[nonlinearity]


_for_weights: Initializer | None = None
_for_biases: Initializer | None = None


def set_global_initializer(
    weight_init: Initializer | None, bias_init: Initializer | None = None
) -> None:
    """Replaces the layers' default initialisers, until None is given. A `ParamAttr` still wins."""
    global _for_weights, _for_biases
    for initializer in (weight_init, bias_init):
        if not isinstance(initializer, Initializer | None):
            raise TypeError(f"expected an initializer or None, got {initializer!r}")
    _for_weights, _for_biases = weight_init, bias_init


def global_initializer(is_bias: bool) -> Initializer | None:
    """What `set_global_initializer` chose for a bias or for a weight, if anything."""
    return _for_biases if is_bias else _for_weights
