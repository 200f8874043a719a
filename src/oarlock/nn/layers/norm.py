"""Normalisation layers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.dtypes import DTypeLike, get_default_dtype
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.keywords import with_other_spellings
from oarlock.core.parameter import Parameter
from oarlock.core.places import PlaceLike
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.initializer import Constant
from oarlock.nn.layer import Layer
from oarlock.nn.layers.settings import ConfiguredOnInput
from oarlock.nn.parameters import AttrLike, ParamAttr
from oarlock.ops.layouts import CHANNELS_FIRST, is_channels_last


class _Norm(Layer):
    # The numbers of axes that the input may have, the usual one last. Empty allows any.
    _input_ranks: ClassVar[tuple[int, ...]] = ()
    # Subclasses in model libraries read these.
    _name, _in_place, _fuse_with_relu = None, False, False

    def __init__(self, epsilon: float, dtype: DTypeLike | None = None) -> None:
        super().__init__(dtype=dtype or get_default_dtype())
        self._epsilon = checked_number("epsilon", epsilon, at_least=0)

    def _scale_and_shift(
        self, size: int, scale_attr: AttrLike, shift_attr: AttrLike, device: PlaceLike | None = None
    ) -> tuple[Parameter | None, Parameter | None]:
        self._weight_attr, self._bias_attr = scale_attr, shift_attr
        return (
            self.create_parameter([size], scale_attr, self._dtype, False, Constant(1.0), device),
            self.create_parameter([size], shift_attr, self._dtype, True, Constant(0.0), device),
        )

    def _checked_format(self, data_format: str | None) -> str:
        data_format = data_format or CHANNELS_FIRST[max(self._input_ranks, default=4) - 2]
        is_channels_last(data_format)
        return data_format

    def _check_rank(self, x: Tensor) -> None:
        if self._input_ranks and isinstance(x, Tensor) and x.ndim not in self._input_ranks:
            ranks = " or ".join(map(str, self._input_ranks))
            raise ValueError(f"{type(self).__name__} needs {ranks} axes, got shape {list(x.shape)}")


class _BatchNormBase(_Norm):
    """Normalises each channel over the batch; see `functional.batch_norm`.

    The running statistics are the untrainable parameters `_mean` and `_variance`.
    """

    # What `convert_sync_batchnorm` makes of it, if not the usual class.
    _synchronised: type[Layer] | None = None

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str | None = None,
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(epsilon)
        self._use_global_stats = use_global_stats
        self._build(num_features, momentum, weight_attr, bias_attr, data_format)

    def _build(
        self,
        size: int,
        momentum: float,
        weight_attr: AttrLike,
        bias_attr: AttrLike,
        data_format: str | None,
        statistic_names: Sequence[str | None] = (None, None),
        average_statistics: bool = True,
    ) -> None:
        self._num_features = checked_integer("the number of channels", size, at_least=0)
        self._momentum = checked_number("momentum", momentum, at_least=0, at_most=1)
        self._data_format = self._checked_format(data_format)
        # A running average stops moving in half.
        if dtypes.as_dtype(self._dtype) in (dtypes.float16, dtypes.bfloat16):
            self._dtype = "float32"
        self.weight, self.bias = self._scale_and_shift(size, weight_attr, bias_attr)
        self._mean, self._variance = (
            self.create_parameter(
                [size],
                ParamAttr(
                    name, Constant(start), trainable=False, do_model_average=average_statistics
                ),
                self._dtype,
            )
            for name, start in zip(statistic_names, (0.0, 1.0), strict=True)
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        return F.batch_norm(
            input,
            self._mean,
            self._variance,
            self.weight,
            self.bias,
            self.training,
            self._momentum,
            self._epsilon,
            self._data_format,
            self._use_global_stats,
        )

    def extra_repr(self) -> str:
        return (
            f"num_features={self._num_features}, momentum={self._momentum}, epsilon={self._epsilon}"
        )


class BatchNorm1D(_BatchNormBase):
    """Batch norm for [N, C] input, or sequences in 'NCL' (the default) or 'NLC' format."""

    _input_ranks = (2, 3)


class BatchNorm2D(_BatchNormBase):
    """Batch norm for images, in 'NCHW' (the default) or 'NHWC' format.

        y = (x - mean) / sqrt(variance + epsilon) * weight + bias

    In training, each channel's mean and biased variance are the batch's, and they update the
    running ones, `_mean` and `_variance`, which eval mode uses:

        running = momentum * running + (1 - momentum) * batch

    So `momentum` is one less PyTorch's. `use_global_stats=True` uses the running ones in training
    too. The weight starts at one, and the bias at zero.
    """

    _input_ranks = (4,)


class BatchNorm3D(_BatchNormBase):
    """Batch norm for volumes, in 'NCDHW' (the default) or 'NDHWC' format."""

    _input_ranks = (5,)


class BatchNorm(_BatchNormBase):
    """The older batch norm, for any rank, followed by the activation that `act` names.

    `trainable_statistics` keeps it on the batch's statistics in eval mode. `in_place` is a hint
    about memory, and the input is never overwritten.
    """

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        _Norm.__init__(self, epsilon, dtype)
        if act and act not in _ACTIVATIONS:
            raise ValueError(f"unknown act {act!r}; use one of {', '.join(_ACTIVATIONS)}")
        self._act, self._param_attr, self._data_layout = act, param_attr, data_layout
        self._is_test, self._trainable_statistics = is_test, trainable_statistics
        self.training = not is_test
        self._use_global_stats = (
            True if use_global_stats else False if trainable_statistics else None
        )
        self._build(
            num_channels,
            momentum,
            param_attr,
            bias_attr,
            data_layout,
            (moving_mean_name, moving_variance_name),
            do_model_average_for_mean_and_var,
        )

    def forward(self, input: Tensor) -> Tensor:
        return activated(super().forward(input), self._act)


_FUNCTION_NAMES = (
    "elu", "gelu", "hardsigmoid", "hardswish", "leaky_relu", "mish", "relu", "relu6", "sigmoid",
    "silu", "softmax", "softplus", "swish", "tanh", "selu", "softsign", "log_softmax",
)  # fmt: skip
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: getattr(F, name) for name in _FUNCTION_NAMES},
    **{name: getattr(ops, name) for name in ("abs", "exp", "square", "sin", "cos")},
    # The names of Paddle's older ops. That hard sigmoid is steeper than `functional`'s.
    "hard_sigmoid": functools.partial(F.hardsigmoid, slope=0.2),
    "hard_swish": F.hardswish,
}


def activated(x: Tensor, act: str | None) -> Tensor:
    """`x` after the activation that a `BatchNorm`'s `act` names, if any."""
    return _ACTIVATIONS[act](x) if act else x


class LayerNorm(_Norm):
    """Normalises over the last axes, which have `normalized_shape`. Weight and bias are flat.

        y = (x - mean) / sqrt(variance + epsilon) * weight + bias

    The variance is the biased one. The weight starts at one, and the bias at zero.
    """

    @with_other_spellings
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        epsilon: float = 1e-5,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: PlaceLike | None = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(epsilon, dtype)
        sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self._normalized_shape = [checked_integer("normalized_shape", n, at_least=0) for n in sizes]
        self.weight, self.bias = self._scale_and_shift(
            math.prod(self._normalized_shape),
            weight_attr if elementwise_affine else False,
            bias_attr if elementwise_affine and bias else False,
            device,
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        return f"normalized_shape={self._normalized_shape}, epsilon={self._epsilon}"


class GroupNorm(_Norm):
    """Normalises each sample over each of `num_groups` groups of channels.

    The formula is `LayerNorm`'s, with a weight and a bias for each channel. It keeps no running
    statistics, so training and eval mode are alike.
    """

    @with_other_spellings
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        *,
        affine: bool = True,
        device: PlaceLike | None = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(epsilon, dtype)
        self._num_groups = checked_integer("num_groups", num_groups, at_least=1)
        self._num_channels = checked_integer("num_channels", num_channels, at_least=1)
        self._data_format = self._checked_format(data_format)
        self.weight, self.bias = self._scale_and_shift(
            num_channels, weight_attr if affine else False, bias_attr if affine else False, device
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )

    def extra_repr(self) -> str:
        sizes = f"num_groups={self._num_groups}, num_channels={self._num_channels}"
        return f"{sizes}, epsilon={self._epsilon}"


class _InstanceNormBase(_Norm):
    """Normalises each channel of each sample. It keeps no statistics, so needs no `momentum`."""

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(epsilon)
        self._num_features = checked_integer("num_features", num_features, at_least=1)
        self._momentum = momentum
        self._data_format = self._checked_format(data_format)
        self.scale, self.bias = self._scale_and_shift(num_features, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        return F.instance_norm(
            input,
            weight=self.scale,
            bias=self.bias,
            eps=self._epsilon,
            data_format=self._data_format,
        )

    def extra_repr(self) -> str:
        return f"num_features={self._num_features}, epsilon={self._epsilon}"


class InstanceNorm1D(_InstanceNormBase):
    """Instance norm for sequences, in 'NCL' (the default) or 'NLC' format."""

    _input_ranks = (2, 3)


class InstanceNorm2D(_InstanceNormBase):
    """Instance norm for images, in 'NCHW' (the default) or 'NHWC' format."""

    _input_ranks = (4,)


class InstanceNorm3D(_InstanceNormBase):
    """Instance norm for volumes, in 'NCDHW' (the default) or 'NDHWC' format."""

    _input_ranks = (5,)


class LocalResponseNorm(ConfiguredOnInput, function=F.local_response_norm):
    """Divides each cell by a power of the mean square of `size` nearby channels."""

    def __init__(
        self,
        size: int,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(size=size, alpha=alpha, beta=beta, k=k, data_format=data_format)
