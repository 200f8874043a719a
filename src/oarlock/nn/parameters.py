"""`ParamAttr`, and the one function that makes every parameter."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from oarlock import ops
from oarlock.core import names
from oarlock.core.dispatch import active_mode, casting
from oarlock.core.dtypes import DTypeLike, as_dtype, get_default_dtype
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.parameter import Parameter
from oarlock.core.places import Place, PlaceLike, torch_device
from oarlock.core.tensor import Tensor
from oarlock.kernels.streams import in_present_stream
from oarlock.nn.initializer import Assign, Constant, XavierUniform, global_initializer
from oarlock.nn.lazy import IS_LAZY, LazyParameter
from oarlock.regularizer import WeightDecayRegularizer

InitializerLike: TypeAlias = Callable[[Tensor], object]
_OPTIONS = ("trainable", "learning_rate", "regularizer", "need_clip", "do_model_average")


class ParamAttr:
    """How a parameter is named, initialised and trained.

    `learning_rate` multiplies the optimizer's rate, and `regularizer` replaces its weight decay.

    >>> attr = paddle.ParamAttr(initializer=paddle.nn.initializer.Constant(0.5))
    >>> paddle.nn.Linear(2, 1, weight_attr=attr).weight.tolist()
    [[0.5], [0.5]]
    """

    def __init__(
        self,
        name: str | None = None,
        initializer: InitializerLike | None = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool | None = True,
        need_clip: bool = True,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"name must be a string, got {type(name).__name__}")
        if name == "":
            raise ValueError("name must not be empty")
        _check_initializer(initializer)
        self.name = name
        self.initializer = initializer
        self.learning_rate = checked_number("learning_rate", learning_rate)
        self.regularizer = regularizer
        self.trainable = trainable
        self.do_model_average = do_model_average
        self.need_clip = need_clip

    @staticmethod
    def _to_attr(arg: Any) -> Any:
        """Any way to give an attribute, or a list of them, as a ParamAttr. False stays."""
        if isinstance(arg, list | tuple):
            return [ParamAttr._to_attr(each) for each in arg]
        return arg if arg is False else _as_attr(arg)


# A string is a name, an initialiser is itself, True and None are the defaults, and False means
# that there is no parameter.
AttrLike: TypeAlias = ParamAttr | InitializerLike | str | bool | None


def new_parameter(
    owner: str,
    shape: Sequence[int],
    attr: AttrLike,
    dtype: DTypeLike | None,
    is_bias: bool,
    default_initializer: InitializerLike | None,
    device: PlaceLike | None = None,
) -> Parameter | None:
    """Names, allocates and initialises a parameter of the layer called `owner`."""
    if attr is False:
        return None
    attr = _as_attr(attr)
    _check_initializer(default_initializer)
    shape = [checked_integer("each size of a parameter", size, at_least=0) for size in shape]
    initializer = (
        attr.initializer
        or global_initializer(is_bias)
        or default_initializer
        or (Constant(0.0) if is_bias else XavierUniform())
    )
    if isinstance(initializer, Assign):
        shape = initializer._shape
    mode = active_mode()
    mode.frozen("making a parameter")
    dtype = as_dtype(dtype or get_default_dtype())
    name = attr.name or names.generate(f"{owner}.{'b' if is_bias else 'w'}")
    options = {each: getattr(attr, each) for each in _OPTIONS}
    parameter: Parameter
    # A recorded initialiser is lazy as it is: it waits for the startup program.
    if IS_LAZY.get() and not mode.is_recording:
        place = Place(torch_device(device))
        parameter = LazyParameter(
            shape, dtype, place, in_present_stream(initializer), name, **options
        )
    else:
        with mode.setup(), casting(None):
            parameter = mode.parameter(ops.zeros(shape, dtype).to(device=device), name, **options)
            initializer(parameter)
    # Optimizer state is saved by name, so two parameters must not share one.
    if attr.name and not names.generate(f"parameter named {attr.name}").endswith("_0"):
        raise ValueError(
            f"the parameter name {attr.name!r} is taken; to build a model twice, build each "
            "inside paddle.utils.unique_name.guard()"
        )
    return parameter


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: AttrLike = None,
    is_bias: bool = False,
    default_initializer: InitializerLike | None = None,
) -> Any:
    """A new parameter that belongs to no layer yet. By default it is Xavier uniform, or zero."""
    if name is not None and attr is not False:
        attr = copy.copy(_as_attr(attr))
        attr.name = attr.name or name
    owner = names.generate("create_parameter")
    return new_parameter(owner, shape, attr, dtype, is_bias, default_initializer)


class LayerHelper:
    """What model libraries use of a Paddle layer's `_helper`."""

    get_default_dtype = staticmethod(get_default_dtype)

    def create_parameter(
        self,
        attr: AttrLike,
        shape: Sequence[int],
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: InitializerLike | None = None,
    ) -> Any:
        return create_parameter(
            shape, dtype or get_default_dtype(), None, attr, is_bias, default_initializer
        )


def _as_attr(attr: AttrLike) -> ParamAttr:
    if isinstance(attr, ParamAttr):
        return attr
    if attr is None or attr is True:
        return ParamAttr()
    if isinstance(attr, str):
        return ParamAttr(name=attr)
    if isinstance(attr, WeightDecayRegularizer):
        return ParamAttr(regularizer=attr)
    if callable(attr):
        return ParamAttr(initializer=attr)
    raise TypeError(f"expected a ParamAttr, a name, an initializer or a bool, got {attr!r}")


def _check_initializer(initializer: object) -> None:
    if initializer is not None and (isinstance(initializer, type) or not callable(initializer)):
        raise TypeError(f"expected an initializer such as Constant(0.0), got {initializer!r}")
