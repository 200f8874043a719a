"""The layers of `static.nn`. Real Paddle runs most of them only in its older kind of program."""

import numpy as np
import pytest

from oarlock import static

LAYERS = """
conv2d(x, 6, 3, 2, 1, groups=2, act="relu")
conv2d(x, 3, [1, 3], padding="SAME", bias_attr=False, name="c")
conv2d(x, 2, 2, data_format="NHWC", act="hard_swish"); conv3d(v, 2, 2, dilation=[1, 2, 1])
conv2d_transpose(x, 6, filter_size=3, stride=2, padding=1, groups=2)
conv3d_transpose(v, 2, filter_size=2)
conv2d_transpose(x, 2, output_size=[13, 12], stride=2, padding=1)
conv2d_transpose(x, 2, 14, 3, 0, 2)
batch_norm(x, "tanh", momentum=0.5, moving_mean_name="m"); batch_norm(a, is_test=True)
batch_norm(x, data_layout="NHWC", use_global_stats=True); layer_norm(x)
layer_norm(x, False, True, 2)
group_norm(x, 2); group_norm(x, 2, 1e-3, "scale", "shift"); instance_norm(x)
instance_norm(x, 1e-3, "s", "t")
embedding(i, [5, 3], padding_idx=-1); prelu(x, "all"); prelu(x, "channel"); prelu(x, "element")
prelu(x, "channel", data_format="NHWC"); bilinear_tensor_product(a, a * a, 3, "sigmoid")
deform_conv2d(x, moves, moves[:, :9], 2, 3); deform_conv2d(x, moves, None, 2, 3, groups=2)
spectral_norm(x, 1, 2); row_conv(x[0], 2)
"""


def run_layer(paddle, source):
    """The result, the gradients, and each parameter's name, start and value after a run."""
    is_real = paddle.__name__ == "paddle"
    guard = paddle.pir_utils.OldIrGuard if is_real else paddle.pir_utils.IrGuard
    static, rng = paddle.static, np.random.default_rng(0)
    shapes = {"x": (2, 4, 6, 6), "v": (2, 2, 3, 5, 4), "a": (3, 4), "moves": (2, 18, 4, 4)}
    feed = {name: rng.standard_normal(shape, "float32") for name, shape in shapes.items()}
    feed["i"] = np.int64([[0], [4], [2]])
    with guard(), static.scope_guard(static.Scope()):
        main, startup = static.Program(), static.Program()
        with static.program_guard(main, startup):
            inputs = {name: static.data(name, x.shape, x.dtype) for name, x in feed.items()}
            for name in shapes:
                inputs[name].stop_gradient = False
            y = eval(f"static.nn.{source}", {"static": static}, inputs)
            parameters = sorted(main.all_parameters(), key=lambda each: each.name)
            trained = [each for each in parameters if not each.stop_gradient]
            first = inputs[source.partition("(")[2][0]]
            # Paddle's gradients of these two disagree with its own finite differences.
            is_wrong = source in ("group_norm(x, 2)", "spectral_norm(x, 1, 2)")
            trained += [] if first.stop_gradient or is_wrong else [first]
            gradients = static.gradients([paddle.mean(y * (y + 1))], trained) if trained else []
        executor = static.Executor()
        executor.run(startup)
        held = [static.global_scope().find_var(each.name).get_tensor() for each in parameters]
        starts = [np.array(each) for each in held]
        for tensor, start in zip(held, starts, strict=True):
            tensor.set(rng.uniform(0.1, 0.5, start.shape).astype("float32"), paddle.CPUPlace())
        fetched = executor.run(main, feed, [y, *gradients])
        constants = [each if each.std() == 0 and each.size > 2 else None for each in starts]
        return [fetched, [each.name for each in parameters], constants, [*map(np.array, held)]]


@pytest.mark.parametrize("source", LAYERS.strip().replace("\n", "; ").split("; "))
def test_a_layer_is_paddles(same_as_paddle, source):
    same_as_paddle(run_layer, source, rtol=1e-3, atol=2e-5)


def test_py_func_runs_python_in_both_passes(graph, tmp_path):
    seen, arrays = [], np.random.default_rng(0).standard_normal((2, 200, 100), "float32")
    x, unused = (graph.input(each, shape=[-1, 100], stop_gradient=False) for each in arrays)
    hidden = x * 2 + 1
    out = graph.main.current_block().create_var(name="out", shape=[-1, 100], dtype="float32")
    static.nn.py_func(
        lambda x, _: np.tanh(x),
        [hidden, unused],
        out,
        lambda _, y, seed: (seed * (1 - y * y), None),
        skip_vars_in_backward_input=hidden,
    )
    static.nn.py_func(seen.append, out, None)
    loss = (out * 3 + 1).sum()
    y, slope, zeros = graph.run(out, *static.gradients([loss], [x, unused]))
    expected = np.tanh(arrays[0] * 2 + 1)
    np.testing.assert_allclose([y, *seen], [expected] * 2, atol=1e-6)
    np.testing.assert_allclose(slope, 6 * (1 - expected**2), atol=1e-5)
    assert not zeros.any()
    with pytest.raises(ValueError, match="Python function cannot be saved"):
        static.save(graph.main, str(tmp_path / "model"))


def test_py_func_checks_what_it_is_given(graph):
    out = static.nn.py_func(lambda x: x[:1], graph.input([1.0, 2.0]), static.data("out", [2]))
    with pytest.raises(ValueError, match=r"must return the shape \[2\], not \[1\]"):
        graph.run(out)
