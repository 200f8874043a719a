"""`paddle.tensor`: the functions of tensors, which are also top-level names."""

from oarlock import ops as _ops  # noqa: F401 (importing it declares the ops)
from oarlock.core.declare import DECLARED as _DECLARED

__all__ = [name for name, each in _DECLARED.items() if each.function]
globals().update({name: _DECLARED[name].call for name in __all__})
