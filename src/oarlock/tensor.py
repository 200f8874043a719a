"""`paddle.tensor`: the functions of tensors, most of which are also top-level names."""

import sys as _sys
import types as _types
import typing as _typing

from oarlock import ops as _ops  # noqa: F401 (importing it declares the ops)
from oarlock.core.declare import PUBLIC as _PUBLIC
from oarlock.core.declare import exported as _exported

_NOT_AT_THE_TOP = (
    *("array_length", "array_read", "array_write", "create_array", "fill_constant", "gaussian"),
    *("eigh", "lu_solve", "svd", "svdvals", "top_p_sampling"),
)

__all__ = [name for name, each in _PUBLIC.items() if each.function]
globals().update(_exported(__name__, [name for name in _PUBLIC if not name.startswith("__")]))
globals().update(_exported(__name__, _NOT_AT_THE_TOP))


class _CallableModule(_types.ModuleType):
    """Paddle 3.3 also has PyTorch's function of this module's name."""

    def __call__(self, *args: _typing.Any, **keywords: _typing.Any) -> _typing.Any:
        return _PUBLIC["as_tensor"].call(*args, **keywords)


_sys.modules[__name__].__class__ = _CallableModule
