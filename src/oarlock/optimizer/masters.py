"""Gives half weights the kind of master that their optimizer wants."""

from __future__ import annotations

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.access import master_of, set_master
from oarlock.core.dispatch import active_mode
from oarlock.core.tensor import Tensor
from oarlock.kernels.master_formats import MASTER_FORMATS
from oarlock.nn.masters import finest

HALVES = (dtypes.float16, dtypes.bfloat16)
_NAMES = {"float32": "fp32_master_0", "residual": "residual_0"}


def format_of(master: Tensor) -> str:
    return "residual" if master.dtype is dtypes.int8 else "float32"


def master_name(parameter: Tensor, format_: str) -> str:
    return f"{parameter.name}_{_NAMES[format_]}"


def encoded_master(fine: Tensor, half: dtypes.dtype, format_: str) -> Tensor:
    """The master that keeps what rounding `fine` to `half` loses."""
    return ops.weight_residual(fine, half) if format_ == "residual" else fine.cast(dtypes.float32)


def give_master(parameter: Tensor, half: dtypes.dtype, format_: str) -> None:
    """Gives a weight, half or about to be, a master in `format_` with the finest value known."""
    mode, old = active_mode(), master_of(parameter)
    if MASTER_FORMATS[format_].dtype is None:
        set_master(parameter, None)
    # A master behind a weight that is not half yet was loaded, and its weight may be loaded later.
    elif old is None or (format_of(old) != format_ and parameter.dtype is half):
        with mode.setup(parameter):
            master = encoded_master(finest(parameter.detach(), old), half, format_)
            set_master(parameter, mode.state(master, master_name(parameter, format_)))
