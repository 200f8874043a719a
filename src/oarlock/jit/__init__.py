"""`paddle.jit`: records eager code into programs."""

from oarlock.jit.api import enable_to_static, ignore_module, not_to_static, to_static
from oarlock.jit.files import load, save
from oarlock.jit.logs import set_code_level, set_verbosity
from oarlock.jit.translated_layer import TranslatedLayer

__all__ = [
    "TranslatedLayer",
    "enable_to_static",
    "ignore_module",
    "load",
    "not_to_static",
    "save",
    "set_code_level",
    "set_verbosity",
    "to_static",
]
