"""`paddle.base`: older homes of names that Paddle code still uses."""

from oarlock import framework
from oarlock.base import core, data_feeder, dygraph, layer_helper
from oarlock.base.dygraph import disable_dygraph, enable_dygraph
from oarlock.core.flags import get_flags, set_flags
from oarlock.core.places import CPUPlace, CUDAPlace
from oarlock.device import is_compiled_with_cuda
from oarlock.nn.parameters import ParamAttr
from oarlock.static import (
    Executor,
    Program,
    Scope,
    default_main_program,
    default_startup_program,
    global_scope,
    program_guard,
    scope_guard,
)
from oarlock.utils import unique_name

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "Executor",
    "ParamAttr",
    "Program",
    "Scope",
    "core",
    "data_feeder",
    "default_main_program",
    "default_startup_program",
    "disable_dygraph",
    "dygraph",
    "enable_dygraph",
    "framework",
    "get_flags",
    "global_scope",
    "is_compiled_with_cuda",
    "layer_helper",
    "program_guard",
    "scope_guard",
    "set_flags",
    "unique_name",
]
