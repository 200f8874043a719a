"""Ops of the protobuf format, against real Paddle.

Its Python functions can no longer record many of them, so each is appended to a program by name.
"""

import re

import numpy as np
import pytest

import oarlock as paddle
from exchange.running import run_model
from ops.test_cases import assert_close

_draw = np.random.default_rng(0).standard_normal
FLOATS = {"x": (2, 4, 5, 6), "z": (2, 4, 5, 6), "v": (4,), "m": (4, 5), "w": (4, 2, 3, 3)}
FLOATS |= {"wide": (30, 3), "grid": (2, 3, 3, 2), "theta": (2, 2, 3), "volume": (1, 2, 3, 4, 5)}
ARRAYS = {name: _draw(shape, "float32") for name, shape in FLOATS.items()} | {
    "positive": np.float32([1, 2, 3, 0.5]),
    "half": np.float32([1.5]),
    "i": np.int64([3, 0, 1]),
    "column": np.int64([[3], [0], [1]]),
    "along": np.int64([[4, 0], [1, 1], [2, 3], [0, 0]]),
    "whole": np.int32([7, -9, 4]),
    "one": np.int32([1]),
    "two": np.int32([2]),
    "seven": np.int32([7]),
    "pair": np.int32([7, 9]),
    "b": _draw((2, 4, 5, 6)) > 0,
}
RESIZE = "align_corners={}, align_mode={}, interp_method='{}'"
# An op, its inputs and attributes, and after `->` its outputs if they are not just `Out`.
CALLS = [
    *(f"elementwise_{n} X=x, Y=v, axis=1" for n in ("add", "sub", "mul", "div", "max", "min")),
    "elementwise_add X=m, Y=x, axis=1",
    "elementwise_pow X=positive, Y=v",
    *(f"elementwise_{name} X=whole, Y=two" for name in ("floordiv", "mod")),
    *(f"{name} X=x, Y=z" for name in ("less_than", "greater_equal", "not_equal")),
    "logical_and X=b, Y=b",
    "logical_not X=b",
    "where Condition=b, X=x, Y=z",
    "where_index Condition=b",
    *(f"reduce_{n} X=x, dim=[1, -1], keep_dim=True" for n in ("sum", "mean", "max", "min", "prod")),
    "reduce_sum X=x, dim=[0], reduce_all=True",
    "reduce_any X=b, dim=[2]",
    "reduce_all X=b, dim=[0]",
    "mean X=x",
    "sum X=[x, z]",
    "cumsum X=x, axis=2, exclusive=True, reverse=True",
    "arg_max X=x, axis=2, keepdims=True, dtype=2",
    "arg_min X=x, axis=0, flatten=True",
    "argsort X=x, axis=1, descending=True -> Out Indices",
    "top_k X=x, k=2 -> Out Indices",
    "top_k_v2 X=x, K=two, axis=1, largest=False -> Out Indices",
    "p_norm X=x, porder=3.0, axis=1",
    "norm X=x, axis=1 -> Out _Norm",
    *(f"{name} X=x" for name in ("relu6", "hard_swish", "swish", "mish", "gelu", "softplus")),
    *(f"{name} X=x" for name in ("hard_sigmoid", "leaky_relu", "tanh", "sigmoid", "abs", "floor")),
    "brelu X=x, t_min=-0.5, t_max=0.25",
    "pow X=positive, factor=1.5",
    "clip X=x, min=-0.5, max=9.0, Max=half",
    "scale X=x, ScaleTensor=half, bias=2.0, bias_after_scale=False",
    "scale X=whole, scale=3.0, bias=1.0",
    "prelu X=x, Alpha=v, mode='channel'",
    "softmax X=x, axis=1",
    "cast X=x, in_dtype=5, out_dtype=3",
    "reshape2 X=x, shape=[0, -1, 3] -> Out _XShape",
    "reshape2 X=v, ShapeTensor=[two, two], shape=[-1, -1] -> Out _XShape",
    "flatten2 X=x, axis=2 -> Out _XShape",
    "unsqueeze2 X=m, axes=[0, 3] -> Out _XShape",
    "squeeze2 X=column, axes=[1] -> Out _XShape",
    "concat X=[x, z], axis=-2",
    "stack X=[x, z], axis=2 -> Y",
    "split X=x, sections=[1, -1, 2], axis=3 -> Out*3",
    "split X=x, num=2, axis=1 -> Out*2",
    "unstack X=x, axis=0, num=2 -> Y*2",
    "expand X=m, expand_times=[2, 3]",
    "expand_v2 X=column, shape=[2, -1, 4]",
    "expand_as_v2 X=column, target_shape=[3, 2]",
    "tile X=m, repeat_times_tensor=[one, two], repeat_times=[-1, -1]",
    "meshgrid X=[v, positive] -> Out*2",
    "flip X=x, axis=[1, 3]",
    "roll X=x, shifts=[2], axis=[3]",
    "tril_triu X=m, diagonal=1, lower=True",
    "shape Input=x",
    "slice Input=x, axes=[1, 3], starts=[-1, 1], ends=[9, 2147483647], decrease_axis=[1]",
    "slice Input=x, axes=[2], StartsTensor=one, EndsTensor=seven, infer_flags=[-1]",
    "strided_slice Input=x, axes=[3], starts=[4], ends=[0], strides=[-2], infer_flags=[1]",
    "set_value Input=x, ValueTensor=half, axes=[1], starts=[1], ends=[4], steps=[2]",
    "gather X=x, Index=i, axis=1",
    "gather_nd X=m, Index=column",
    "index_select X=x, Index=i, dim=3",
    "index_sample X=m, Index=along",
    "take_along_axis Input=m, Index=along, Axis=1 -> Result",
    "masked_select X=x, Mask=b -> Y",
    "lookup_table_v2 Ids=i, W=m, padding_idx=0",
    "lookup_table Ids=column, W=m",
    "one_hot_v2 X=i, depth=5",
    "sequence_mask X=i, out_dtype=5 -> Y",
    "fill_constant ShapeTensorList=[two, seven], shape=[-1, -1], str_value='12345678901', dtype=3",
    "fill_constant shape=[2], value=1.0, str_value='-inf', dtype=5",
    "fill_any_like X=x, value=2.0, dtype=2",
    "fill_constant_batch_size_like Input=x, shape=[1, 3], value=2.0",
    "range Start=one, End=seven, Step=two",
    "matmul X=x, Y=z, transpose_Y=True, alpha=0.5",
    "matmul_v2 X=x, Y=z, trans_x=True",
    "mul X=x, Y=wide, x_num_col_dims=2",
    "dropout X=x, dropout_prob=0.25, is_test=True -> Out _Mask",
    "conv2d Input=x, Filter=w, groups=2, paddings=[1, 0, 2, 1], dilations=[1, 2] -> Output",
    "conv2d Input=x, Filter=w, groups=2, strides=[2, 2], padding_algorithm='SAME' -> Output",
    "conv2d_transpose Input=x, Filter=w, strides=[2, 2], output_padding=[1, 0] -> Output",
    "conv2d_transpose Input=x, Filter=w, strides=[2, 2], output_size=[12, 13] -> Output",
    "pool2d X=x, pooling_type='avg', ksize=[9, 9], global_pooling=True",
    "pool2d X=x, pooling_type='avg', ksize=[3, 2], strides=[2, 2], paddings=[1, 1], ceil_mode=True",
    "pool2d X=x, pooling_type='avg', ksize=[3, 3], paddings=[1, 1], exclusive=False",
    "pool2d X=x, pooling_type='avg', ksize=[2, 4], adaptive=True",
    "pool2d X=x, pooling_type='max', ksize=[2, 2], padding_algorithm='SAME'",
    "layer_norm X=x, begin_norm_axis=2 -> Y _Mean _Variance",
    "group_norm X=x, Scale=v, Bias=v, groups=2 -> Y _Mean _Variance",
    "instance_norm X=x, Scale=v, Bias=v -> Y _SavedMean _SavedVariance",
    "affine_channel X=x, Scale=v, Bias=positive, data_layout='NCHW'",
    *(
        f"{mode}_interp{version} X=x, {size}, {RESIZE.format(*options, mode)}"
        for mode in ("nearest", "bilinear")
        for options in ((True, 1), (False, 0), (False, 1))
        for version, size in (
            ("", "scale=1.7"),
            ("_v2", "scale=[1.7, 0.7]"),
            ("_v2", "OutSize=pair"),
        )
    ),
    f"bicubic_interp_v2 X=x, SizeTensor=[seven, two], {RESIZE.format(False, 1, 'bicubic')}",
    "pad X=m, paddings=[1, 0, 2, 3], pad_value=2.0",
    "pad3d X=volume, paddings=[1, 2, 0, 1, 1, 0], mode='reflect'",
    "pixel_shuffle X=x, upscale_factor=2",
    "shuffle_channel X=x, group=2",
    "grid_sampler X=x, Grid=grid, align_corners=False -> Output",
    "affine_grid Theta=theta, output_shape=[2, 1, 3, 4] -> Output",
]


def save_and_run(paddle, call, arrays, prefix):
    static = paddle.static
    call, _, outputs = call.partition(" -> ")
    name, _, arguments = call.partition(" ")
    with paddle.pir_utils.OldIrGuard():
        paddle.enable_static()
        try:
            with static.program_guard(main := static.Program(), static.Program()):
                feeds = {k: static.data(k, list(v.shape), v.dtype) for k, v in arrays.items()}
                given, block = eval(f"dict({arguments})", dict(feeds)), main.global_block()
                slots = paddle.base.framework.OpProtoHolder.instance().get_op_proto(name).inputs
                inputs = {x.name: given.pop(x.name) for x in slots if x.name in given}
                made, fetches = {}, []
                for slot, _, count in (each.partition("*") for each in (outputs or "Out").split()):
                    made[slot.strip("_")] = own = [
                        block.create_var() for _ in range(int(count or 1))
                    ]
                    fetches += [] if slot.startswith("_") else own
                block.append_op(type=name, inputs=inputs, outputs=made, attrs=given)
                static.save_inference_model(prefix, [*feeds.values()], fetches, static.Executor())
                return static.Executor().run(main, arrays, fetches)
        finally:
            paddle.disable_static()


@pytest.mark.parametrize("call", CALLS)
def test_an_older_op_gives_paddles_result(call, real_paddle, tmp_path):
    prefix = str(tmp_path / "model")
    arrays = {k: v for k, v in ARRAYS.items() if re.search(rf"(=|\[|, ){k}(,|\]| |$)", call)}
    expected = real_paddle(save_and_run, call, arrays, prefix)
    for (_, ours), theirs in zip(run_model(paddle, prefix, ARRAYS), expected, strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, 1e-5, call)
