"""The ops of `_C_ops`. Most take their arguments in the order in which a model file has them."""

from __future__ import annotations

from typing import Any

from oarlock.base.raw_ops import calling
from oarlock.base.raw_ops.eager_only import EAGER_ONLY
from oarlock.core.declare import PUBLIC
from oarlock.core.dispatch import active_mode
from oarlock.core.places import Place
from oarlock.exchange.signatures import PADDLE_OPS, Kind, PaddleOp

_GROUPS_FIRST = "input filter strides paddings padding_algorithm groups dilations data_format"
_TRANSPOSED = (
    "x filter strides paddings output_padding output_size padding_algorithm groups dilations "
    "data_format"
)
# The other orders. An argument that the declaration lacks changes no result.
_ORDERS = {
    "conv2d_transpose": _TRANSPOSED,
    "conv3d": _GROUPS_FIRST,
    "depthwise_conv2d": _GROUPS_FIRST,
    "depthwise_conv2d_transpose": _TRANSPOSED,
    "dropout": "x seed_tensor p is_test mode seed fix_seed",
    "norm": "x axis epsilon is_test",
    "pad": "x paddings pad_value",
    "randint": "low high shape dtype",
    "repeat_interleave": "x repeats axis output_size",
    "set_value": "x starts ends steps axes decrease_axes none_axes shape values",
    "slice": "input axes starts ends infer_flags decrease_axis",
    "split_with_num": "x num axis",
    "strided_slice": "x axes starts ends strides",
    "uniform": "shape dtype min max seed",
    "unique": "x return_index return_inverse return_counts axis dtype",
    "unpool": "x indices ksize strides padding output_size data_format",
}
_IMPLIED = {"unique": {"is_sorted": True}}
# A file lists further results for these, which a call does not give.
_ONE_RESULT = (
    "group_norm", "huber_loss", "instance_norm", "layer_norm", "roi_pool", "rrelu", "yolo_loss",
)  # fmt: skip
# A call gives a second result for these, which only Paddle's backward pass reads.
_SPARE_RESULT = ("nll_loss", "rms_norm")
# Ops that only files have, or whose calls mean something else.
_NOT_CALLED = (
    "assert", "assign_value", "eigvalsh", "flatten2", "lookup_table", "lp_pool2d",
    "matmul_with_flatten", "memcpy", "multiclass_nms", "one_hot_v1", "pad2d", "range", "rnn",
    "tril_triu",
)  # fmt: skip


def op_named(name: str) -> calling.RawOp:
    return calling.found("_C_ops", name, _look_up)


def _look_up(name: str) -> calling.RawOp | None:
    if name in EAGER_ONLY:
        return EAGER_ONLY[name]
    op = PADDLE_OPS.get(name)
    if op is None or name in _NOT_CALLED or "array" in name.replace("int_array", ""):
        return None
    function = _by_position(op)
    return calling.in_place(name, function) if op.overwrites else function


def _by_position(op: PaddleOp) -> calling.RawOp:
    declared = [
        k for k, each in op.parameters.items() if each.kind not in (Kind.OLD, Kind.DECLARED)
    ]
    order = _ORDERS[op.name].split() if op.name in _ORDERS else declared

    def function(*arguments: Any, **keywords: Any) -> Any:
        # Some of Paddle's public functions are their raw ops, which then take either's arguments.
        is_public_call = keywords or (op.name in ("argmax", "argmin") and len(arguments) < 5)
        if is_public_call and op.name in PUBLIC:
            return PUBLIC[op.name].call(*arguments, **keywords)
        values, extra = arguments[: len(order)], arguments[len(order) :]
        if len(extra) > 1 or not all(isinstance(each, Place | None) for each in extra):
            raise TypeError(f"{op.name} takes {', '.join(order)}: got {len(arguments)} arguments")
        if unknown := keywords.keys() - {*order, "name"}:
            raise TypeError(f"{op.name} takes {', '.join(order)}, and not {', '.join(unknown)}")
        given = dict(zip(order, values, strict=False)) | keywords | _IMPLIED.get(op.name, {})
        if given.get("fix_seed") and not given["is_test"]:
            raise NotImplementedError("dropout cannot have a seed of its own: call paddle.seed")
        results = calling.call(op, given)
        if extra and extra[0] is not None and not active_mode().is_recording:
            return results.to(extra[0])
        if op.name in _SPARE_RESULT:
            return results[0] if isinstance(results, tuple | list) else results, None
        return results[0] if op.name in _ONE_RESULT else results

    function.__name__ = function.__qualname__ = op.name
    return function
