"""`paddle.static`: build a program once, and run it many times."""

from oarlock.ir import Program
from oarlock.ir import Value as Variable
from oarlock.ir.scope import Scope, global_scope, scope_guard
from oarlock.nn.parameters import create_parameter
from oarlock.static import amp, nn
from oarlock.static.backward import append_backward, gradients
from oarlock.static.building import (
    create_global_var,
    data,
    default_main_program,
    default_startup_program,
    program_guard,
    setitem,
)
from oarlock.static.executor import Executor
from oarlock.static.files import (
    load,
    load_inference_model,
    load_program_state,
    save,
    save_inference_model,
    set_program_state,
)
from oarlock.static.hints import (
    BuildStrategy,
    CompiledProgram,
    cpu_places,
    device_guard,
    name_scope,
)
from oarlock.static.input_spec import InputSpec
from oarlock.static.moving_average import ExponentialMovingAverage

__all__ = [
    "BuildStrategy",
    "CompiledProgram",
    "Executor",
    "ExponentialMovingAverage",
    "InputSpec",
    "Program",
    "Scope",
    "Variable",
    "amp",
    "append_backward",
    "cpu_places",
    "create_global_var",
    "create_parameter",
    "data",
    "default_main_program",
    "default_startup_program",
    "device_guard",
    "global_scope",
    "gradients",
    "load",
    "load_inference_model",
    "load_program_state",
    "name_scope",
    "nn",
    "program_guard",
    "save",
    "save_inference_model",
    "scope_guard",
    "set_program_state",
    "setitem",
]
