"""`LazyGuard`: parameters that take no memory or time until they are needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar, Token
from typing import Any

import torch

from oarlock.core import dtypes
from oarlock.core.dispatch import active_mode, casting, running_in
from oarlock.core.mode import EAGER
from oarlock.core.parameter import Parameter
from oarlock.core.places import Place, torch_device
from oarlock.core.sizes import Size
from oarlock.core.tensor import Tensor, wrap
from oarlock.ops.conversion import checked_value

IS_LAZY = ContextVar("is_lazy", default=False)


class LazyGuard:
    """Parameters that are made inside wait for `initialize()`, a `set_value`, or their first use.

    So a model that is about to be loaded is never initialised at random.
    """

    def __init__(self) -> None:
        self._tokens: list[Token[bool]] = []

    def __enter__(self) -> None:
        self._tokens.append(IS_LAZY.set(True))

    def __exit__(self, *error: object) -> None:
        IS_LAZY.reset(self._tokens.pop())


class LazyParameter(Parameter):
    """A parameter with no `_data`. Getting some turns it into a plain `Parameter`."""

    is_leaf = True

    def __init__(
        self,
        shape: list[int],
        dtype: dtypes.dtype,
        place: Place,
        initializer: Callable[[Tensor], object],
        name: str,
        trainable: bool,
        **options: Any,
    ) -> None:
        self._outline = torch.empty(shape, dtype=dtype.torch_type, device="meta")
        self._place, self._steps = place, [initializer]
        # What converts it once it has values, and the dtype that it then has.
        self._conversions: list[Callable[[Parameter], object]] = []
        self._dtype = dtype
        self._company: Sequence[LazyParameter] = ()
        self.name, self.trainable = name, trainable
        self._set_options(**options)

    @property
    def shape(self) -> Size:
        return Size(self._outline.shape)

    @property
    def ndim(self) -> int:
        return self._outline.ndim

    @property
    def dtype(self) -> dtypes.dtype:
        return self._dtype

    @property
    def place(self) -> Place:
        return self._place

    @property
    def stop_gradient(self) -> bool:
        return not self._outline.requires_grad

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._outline.requires_grad_(not stop and self._outline.is_floating_point())

    @property
    def _data(self) -> torch.Tensor:  # type: ignore[override]
        for each in (*self._company, self):
            each.initialize()
        return self._data

    @property
    def _init_func(self) -> Callable[[Tensor], object]:
        return self._steps[0]

    def numel(self, name: str | None = None) -> Tensor:
        return wrap(torch.tensor(self._outline.numel(), device=torch_device(self._place)))

    def _is_initialized(self) -> bool:
        return False

    def initialize(self) -> None:
        """Allocates the parameter, and runs its initialiser."""
        with running_in(EAGER), casting(None):
            values = self._allocated()
            for step in self._steps:
                step(values)
            self._take(values)

    def set_value(self, value: Any) -> None:
        value = checked_value(self, value)
        with running_in(EAGER), casting(None):
            self._take(self._allocated())
        self.set_value(value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.initialize()
        return self.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        self.initialize()
        return self.__deepcopy__(memo)

    def _allocated(self) -> Tensor:
        return wrap(torch.zeros_like(self._outline, device=torch_device(self._place)))

    def _take(self, values: Tensor) -> None:
        stops, conversions = self.stop_gradient, self._conversions
        del self._outline, self._place, self._steps, self._conversions, self._dtype, self._company
        self.__class__ = Parameter  # type: ignore[assignment]
        vars(self)["_data"] = values._data
        self.stop_gradient = stops
        for convert in conversions:
            convert(self)


def initialize_together(tensors: Iterable[Tensor]) -> None:
    """Has the first use of any initialise all, in order, as sharding and `DataParallel` would."""
    company = [each for each in tensors if isinstance(each, LazyParameter)]
    for each in company:
        each._company = company


def convert_when_ready(x: Tensor, dtype: dtypes.dtype, convert: Callable[[Any], object]) -> None:
    """Calls `convert(x)`, which gives it `dtype`, as soon as `x` has values."""
    if isinstance(x, LazyParameter):
        x._conversions.append(convert)
        x._dtype = dtype
    else:
        convert(x)


def after_initializer(parameter: Parameter, step: Callable[[Tensor], object]) -> None:
    """Runs `step` on a new parameter's first values, as soon as it has them."""
    if isinstance(parameter, LazyParameter):
        parameter._steps.append(step)
    else:
        with active_mode().setup(parameter):
            step(parameter)
