"""What a tensor's methods that are not ops mean in a capture. Any that is not here is refused."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from oarlock.core.access import become, has_wide_gradient, set_wide_gradient, widen_gradients
from oarlock.core.dispatch import running_in
from oarlock.core.mode import EAGER
from oarlock.core.tensor import Tensor
from oarlock.ir import Value, builtin
from oarlock.jit.errors import NotCapturable
from oarlock.jit.rewriting.accesses import untraced
from oarlock.jit.rewriting.sizes import Count, shape_of
from oarlock.jit.rewriting.source import OARLOCK

if TYPE_CHECKING:
    from oarlock.jit.capture import Capture

_Method = Callable[..., Any]


def _is_read_by_oarlock(name: str) -> bool:
    """Whether Oarlock's own code is what reads the property of `Value` that is now running."""
    getter = vars(Value)[name].fget.__code__
    codes = (frame.f_code for frame, _ in traceback.walk_stack(None))
    asker = next(outer for inner, outer in itertools.pairwise(codes) if inner is getter)
    return asker.co_filename.startswith(OARLOCK) and asker.co_name != "_call_library"


class TensorMethods:
    """Each method takes the one that it stands in for, then that one's arguments."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        # What the program reads in place of a tensor.
        self.replacements: dict[Tensor, Value] = {}
        # The sources on which the code set `stop_gradient=False`.
        self.made_trainable: list[int] = []
        self._cut: set[Tensor] = set()

    def answer(self, name: str, method: _Method, /, *args: Any, **kwargs: Any) -> Any:
        if name in self._capture.leaf_gradients.METHODS:
            self._capture.require_top_level("using a gradient")
            return untraced(getattr(self._capture.leaf_gradients, name))(*args, **kwargs)
        if hasattr(self, name):
            return getattr(self, name)(method, *args, **kwargs)
        self._capture.frozen(name)

    def construct(self, method: _Method, tensor: Tensor, *args: Any, **kwargs: Any) -> None:
        """A tensor that the code makes is made afresh by each run."""
        method(tensor, *args, **kwargs)
        self._capture.require_top_level("paddle.Tensor(...)")
        self.replacements[tensor] = self._capture.constant(tensor)

    def contents(self, method: _Method, tensor: Tensor) -> Any:
        value = self.replacements.get(tensor, tensor)
        is_constant = isinstance(value, Value) and value.is_defined_by(builtin.CONSTANT)
        if is_constant and (latest := self._capture.current(value)) is value:
            return latest.maker.arguments()[0].data
        raise NotCapturable(
            "Python reads a tensor's values, which are not known while recording: return the "
            "tensor, and read it outside"
        )

    def open_shape(self, method: _Method, tensor: Value) -> Any:
        """Oarlock's code knows what -1 means. Any other would compute with it."""
        return method(tensor) if _is_read_by_oarlock("shape") else shape_of(tensor)

    def open_size(self, method: _Method, tensor: Value) -> Any:
        """Other code than Oarlock's expects an int, as it gets eagerly."""
        return method(tensor) if _is_read_by_oarlock("size") else Count(tensor)

    def data(self, method: _Method, tensor: Tensor) -> Tensor:
        return tensor.detach()

    def set_stop_gradient(self, method: _Method, tensor: Tensor, stop: bool) -> None:
        capture = self._capture
        if bool(stop) == tensor.stop_gradient:
            return
        value, position = capture.adopt(tensor), capture.position_of(tensor)
        if stop and position is None and tensor is value:
            # The uses so far keep their gradient.
            become(value, value.detach())
            self._cut.add(value)
        elif stop or tensor in self._cut or not isinstance(tensor, Value):
            capture.frozen("changing this tensor's stop_gradient")
        else:
            method(value, False)
            if position is not None:
                capture.require_top_level("changing an argument's stop_gradient")
                self.made_trainable.append(position)

    def become(self, method: _Method, tensor: Tensor, other: Tensor) -> None:
        if other is tensor:
            return
        if not isinstance(tensor, Value):
            self._capture.frozen("reshaping a tensor in place, other than an argument,")
        if tensor.state_name is None:
            method(tensor, other)
        else:
            self._capture.require_top_level("reshaping an argument in place")
            self._capture.program.trade(tensor, self._capture.adopt(other))

    def widen_gradients(self, method: _Method, tensor: Tensor) -> None:
        value, position = self._capture.adopt(tensor), self._capture.position_of(tensor)
        source = None if position is None else self._capture.sources[position]
        if isinstance(source, Tensor):
            with running_in(EAGER):
                widen_gradients(source)
            set_wide_gradient(value, has_wide_gradient(source))
