"""Activation layers. Each applies the function of the same name in `nn.functional`."""

from __future__ import annotations

from oarlock.core.dtypes import get_default_dtype
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.initializer import Constant
from oarlock.nn.layer import Layer
from oarlock.nn.layers.settings import Configured, required
from oarlock.nn.parameters import AttrLike
from oarlock.ops.activations import SELU_ALPHA, SELU_SCALE


class _Fixed(Configured):
    """An activation with no settings."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return type(self)._function(x)


class ReLU(_Fixed, function=F.relu):
    """`max(x, 0)`."""


class ReLU6(_Fixed, function=F.relu6):
    """`x` clipped to [0, 6]."""


class Sigmoid(_Fixed, function=F.sigmoid):
    """`1 / (1 + exp(-x))`."""


class Tanh(_Fixed, function=F.tanh):
    """The hyperbolic tangent."""


class Swish(_Fixed, function=F.swish):
    """`x * sigmoid(x)`."""


class Mish(_Fixed, function=F.mish):
    """`x * tanh(softplus(x))`."""


class Hardswish(_Fixed, function=F.hardswish):
    """`x * relu6(x + 3) / 6`."""


class Hardsigmoid(_Fixed, function=F.hardsigmoid):
    """`x / 6 + 1 / 2`, clipped to [0, 1]."""


class LogSigmoid(_Fixed, function=F.log_sigmoid):
    """The logarithm of the sigmoid."""


class Softsign(_Fixed, function=F.softsign):
    """`x / (1 + abs(x))`."""


class Tanhshrink(_Fixed, function=F.tanhshrink):
    """`x - tanh(x)`."""


class Softmax2D(_Fixed):
    """The softmax over the channels of an image, or of a batch of them."""

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim not in (3, 4):
            raise ValueError(f"Softmax2D needs 3 or 4 axes, got shape {list(x.shape)}")
        return F.softmax(x, -3)


class Silu(Configured, function=F.silu):
    """`x * sigmoid(x)`."""

    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__(_inplace=inplace)


class GELU(Configured, function=F.gelu):
    """`x` times the normal distribution function of `x`, or its tanh approximation."""

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(_approximate=approximate)


class LeakyReLU(Configured, function=F.leaky_relu):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(_negative_slope=negative_slope)


class ELU(Configured, function=F.elu):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(_alpha=alpha)


class CELU(Configured, function=F.celu):
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(_alpha=alpha)


class SELU(Configured, function=F.selu):
    """`scale * elu(x, alpha)`."""

    def __init__(
        self, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA, name: str | None = None
    ) -> None:
        super().__init__(_scale=scale, _alpha=alpha)


class RReLU(Configured):
    """A leaky ReLU whose slopes are random while training, and their mean otherwise."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, name: str | None = None) -> None:
        super().__init__(_lower=lower, _upper=upper)

    def forward(self, x: Tensor) -> Tensor:
        return F.rrelu(x, self._lower, self._upper, self.training)


class ThresholdedReLU(Configured, function=F.thresholded_relu):
    """`x` where it exceeds `threshold`, and `value` elsewhere."""

    def __init__(self, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> None:
        super().__init__(_threshold=threshold, _value=value)


class Hardtanh(Configured, function=F.hardtanh):
    """`x` clipped to [min, max]."""

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(_min=min, _max=max)


class _Shrink(Configured):
    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(_threshold=threshold)


class Hardshrink(_Shrink, function=F.hardshrink):
    """Zero within `threshold` of zero, and `x` elsewhere."""


class Softshrink(_Shrink, function=F.softshrink):
    """`x` moved `threshold` towards zero, and no further than zero."""


class Maxout(Configured, function=F.maxout):
    """The maximum of each run of `groups` channels."""

    def __init__(self, groups: int, axis: int = 1, name: str | None = None) -> None:
        super().__init__(_groups=groups, _axis=axis)


class Softplus(Configured, function=F.softplus):
    """`log(1 + exp(beta * x)) / beta`, taken as `x` once `beta * x` passes `threshold`."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(_beta=beta, _threshold=threshold)


class Softmax(Configured, function=F.softmax):
    """`exp(x)`, scaled to sum to one along `axis`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(_axis=axis)


class LogSoftmax(Configured, function=F.log_softmax):
    """The logarithm of the softmax along `axis`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(_axis=axis)


class GLU(Configured, function=F.glu):
    """The first half of `axis`, times the sigmoid of the second half."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(_axis=axis)


class PReLU(Layer):
    """A leaky ReLU that learns its slope: one in all, or one per channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self._num_parameters = checked_integer("num_parameters", num_parameters, at_least=1)
        self._init, self._weight_attr, self._data_format = init, weight_attr, data_format
        self._weight = self.create_parameter(
            [num_parameters], required(weight_attr), default_initializer=Constant(init)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.prelu(x, self._weight, self._data_format)

    def extra_repr(self) -> str:
        return f"num_parameters={self._num_parameters}, data_format={self._data_format}"
