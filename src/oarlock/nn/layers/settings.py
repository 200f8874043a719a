"""What the built-in layers share in handling their constructors' arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from oarlock.core.keywords import with_other_spellings
from oarlock.nn.layer import Layer
from oarlock.nn.parameters import AttrLike

# The attributes that Paddle does not name after their arguments.
_ARGUMENTS = {"ksize": "kernel_size", "divisor": "divisor_override"}


class Configured(Layer):
    """A layer that keeps its settings as attributes, and shows them in its `repr`.

    Unless a subclass defines `forward`, that passes them by name to the class's `function`.
    Each has the spelling of Paddle's attribute, so `_axis` is the argument `axis`.
    """

    _function: ClassVar[Callable[..., Any]]
    # Subclasses in model libraries pass these on to functions, where they change nothing.
    name = _name = None

    def __init_subclass__(cls, function: Callable[..., Any] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if function is not None:
            cls._function = staticmethod(function)
        if cls.__module__.startswith(f"{__package__}."):
            for method in vars(cls).keys() & {"__init__", "forward"}:
                setattr(cls, method, with_other_spellings(vars(cls)[method]))

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._setting_names = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def _settings(self) -> dict[str, Any]:
        return {
            _ARGUMENTS.get(name) or name.lstrip("_"): getattr(self, name)
            for name in self._setting_names
        }

    def _call(self, *inputs: Any, **overrides: Any) -> Any:
        return type(self)._function(*inputs, **self._settings() | overrides)

    @with_other_spellings
    def _forward(self, x: Any) -> Any:
        return self._call(x)

    # Subclasses take other inputs.
    forward: Callable[..., Any] = _forward

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._settings().items())


class ConfiguredOnInput(Configured):
    """The same, for the layers whose `forward` calls its argument `input` in Paddle."""

    def forward(self, input: Any) -> Any:
        return self._call(input)


def required(weight_attr: AttrLike) -> AttrLike:
    """The attribute of a weight that the layer cannot do without."""
    if weight_attr is False:
        raise ValueError("weight_attr cannot be False: this layer needs its weight")
    return weight_attr
