"""Saves `models` with real Paddle: `save_models.py FOLDER NAME...`.

It is a program of its own, since Paddle chooses its format as it starts.
"""

import sys

import paddle
from models import save


def appending(op, slots="X", **attributes):
    def append(*inputs, name=None, out=None):
        block = paddle.static.default_main_program().current_block()
        result = block.create_var(dtype=inputs[0].dtype)
        operands = {slots[at]: each for at, each in enumerate(inputs)}
        block.append_op(type=op, inputs=operands, outputs={"Out": result}, attrs=attributes)
        return result

    return append


def reducing(op):
    def reduce(x, axis=None, keepdim=False):
        axes = [] if axis is None else [axis]
        return appending(op, dim=axes, keep_dim=keepdim, reduce_all=not axes)(x)

    return reduce


def matmul(x, y, transpose_y=False):
    return appending("matmul_v2", "XY", trans_y=transpose_y)(x, y)


def restore_old_ops():
    """Paddle 3.3 can add these ops only to its newer programs, though it still runs them."""
    ops, variable = paddle._C_ops, paddle.base.framework.Variable
    ops.tanh, ops.logical_not = appending("tanh"), appending("logical_not")
    ops.logical_and, ops.logical_or = (appending(x, "XY") for x in ("logical_and", "logical_or"))
    paddle.matmul = sys.modules["paddle.tensor"].matmul = matmul
    ops.triu = lambda x, diagonal: appending("tril_triu", diagonal=diagonal, lower=False)(x)
    variable.abs = appending("abs")
    variable.sum, variable.max = reducing("reduce_sum"), reducing("reduce_max")


if not paddle.get_flags("FLAGS_enable_pir_api")["FLAGS_enable_pir_api"]:
    restore_old_ops()
for name in sys.argv[2:]:
    with paddle.utils.unique_name.guard():
        save(paddle, name, f"{sys.argv[1]}/{name}")
