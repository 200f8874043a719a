import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn, static
from oarlock.ir.verifier import verify


def test_op_names_and_parameter_order_are_paddles(same_as_paddle):
    def described(paddle):
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.pir_utils.IrGuard(), paddle.static.program_guard(main, startup):
            x = paddle.static.data("x", [None, 4], "float32")
            first, second = (paddle.create_parameter([4, 4], "float32") for _ in range(2))
            hidden = paddle.nn.functional.relu(paddle.add(paddle.matmul(x, first), x))
            out = paddle.cast(paddle.matmul(hidden, second), "float64")
            block = main.global_block()
            return (
                [op.name() for op in block.ops],
                [each.name == first.name for each in block.all_parameters()],
                # The counter depends on what the process has made before.
                ["".join(c for c in x.name if not c.isdigit()) for x in block.all_parameters()],
                [(list(each.shape), each.stop_gradient) for each in (x, first, out)],
                [op.name() for op in startup.global_block().ops].count("builtin.set_parameter"),
                (paddle.in_dynamic_mode(), paddle.framework.in_pir_mode()),
                isinstance(first, paddle.pir.Value),
            )

    same_as_paddle(described)
    assert paddle.in_dynamic_mode() and not paddle.base.framework.in_pir_mode()


def test_uses_follow_edits_and_so_does_the_next_run(graph):
    x, y = graph.input([1.0]), graph.input([10.0])
    doubled = x + x
    result = doubled * doubled
    adding = doubled.get_defining_op()
    assert x.all_used_ops() == [adding, adding] and y.use_empty() and not x.has_one_use()
    assert graph.lists(result) == [[4]]

    adding.operand(1).set_source(y)
    assert x.has_one_use() and y.first_use().owner() is adding and graph.lists(result) == [[121]]

    block = graph.main.global_block()
    with pytest.raises(ValueError, match=r"pd_op\.multiply .* uses it"):
        block.remove_op(adding)
    adding.replace_all_uses_with([y])
    block.remove_op(adding)
    assert x.use_empty() and "pd_op.add" not in graph.op_names() and graph.lists(result) == [[100]]


def test_keyword_arguments_are_added_looked_up_fed_and_erased(graph):
    block, x = graph.main.global_block(), graph.input([1.0, 2.0])
    result = x * 2
    argument, unused = block.add_kwarg("a", x.type()), block.add_kwarg("b", x.type())
    x.replace_all_uses_with(argument)
    assert block.kwargs()["b"].is_same(unused) and argument.get_defining_op() is None
    assert graph.lists(result, a=np.float32([3, 4])) == [[6, 8]]
    block.erase_kwarg("b")
    assert list(block.kwargs()) == ["a"]
    for edit, words in (
        (lambda: block.erase_kwarg("a"), "uses it"),
        (lambda: block.erase_kwarg("b"), "no keyword argument 'b'"),
        (lambda: block.add_kwarg("a", x.type()), "already has"),
    ):
        with pytest.raises(ValueError, match=words):
            edit()


def test_an_op_remembers_its_line_and_layer_and_so_does_its_gradient(graph):
    class Squaring(nn.Layer):
        def forward(self, x):
            return x * x

    x = graph.input([1.0], stop_gradient=False)
    result = nn.Sequential(Squaring())(x)
    line = f"{__file__}:{Squaring.forward.__code__.co_firstlineno + 1}"
    for value in (result, *static.gradients(result, x)):
        op = value.get_defining_op()
        assert (op.location, op.layer) == (line, "squaring_0")
    assert x.get_defining_op().layer is None


def test_the_printed_form_shows_types_views_writes_and_blocks(graph):
    x = static.data("x", [-1, 2], "float16")
    y = x.sum(1)
    y.add_(x[:, 0])
    static.nn.cond(y.max() > 0, lambda: -y, lambda: y)
    assert str(graph.main).splitlines() == [
        "{",
        "  %0: tensor<-1x2xfloat16> = pd_op.data(name='x')",
        "  %1: tensor<-1xfloat16> = pd_op.sum(%0, axis=[1])",
        "  %2: tensor<-1xfloat16> = view pd_op.slice(%0, index=[slice(None, None, None), 0])",
        "  %3: tensor<-1xfloat16> = pd_op.add_(mut %1, %2)",
        "  %4: tensor<float16> = pd_op.max(%3)",
        "  %5: tensor<bool> = pd_op.greater_than(%4, y=0)",
        "  %6: tensor<-1xfloat16> = pd_op.if(%5, [%3])",
        "  (%7: tensor<-1xfloat16>) {",
        "    %8: tensor<-1xfloat16> = pd_op.neg(%7)",
        "    cf.yield([%8])",
        "  }",
        "  (%9: tensor<-1xfloat16>) {",
        "    cf.yield([%9])",
        "  }",
        "}",
    ]


def test_the_verifier_names_an_op_that_uses_a_later_value(graph):
    x = graph.input([1.0])
    early, late = x + 1, x * 2
    verify(graph.main)
    early.get_defining_op().operand(0).set_source(late)
    with pytest.raises(ValueError, match=r"pd_op\.add, recorded at .*test_structure\.py:\d+, uses"):
        graph.run(early)


def test_the_verifier_looks_inside_blocks(graph):
    x = graph.input([1.0])
    result = static.nn.cond(x > 0, lambda: x + 1, lambda: x.astype("int32").astype("float32"))
    _, other = result.get_defining_op().blocks()
    other.ops[-1].operand(0).set_source(other.ops[0].result(0))
    with pytest.raises(ValueError, match=r"pd_op\.if.*wrong types"):
        verify(graph.main)


@pytest.mark.parametrize(
    "compute, shape",
    [
        (lambda x: x.reshape([-1, 2]), [-1, 2]),
        (lambda x: x.reshape([3, 4]), [3, 4]),
        (lambda x: x.reshape([0, 2, -1]), [-1, 2, 2]),
        (lambda x: x.reshape([paddle.shape(x)[0], 4, 1]), [-1, 4, 1]),
        (lambda x: x + paddle.ones([3, 4]), [3, 4]),
        (lambda x: x.T @ paddle.ones([11, 5]), [4, 5]),
        (lambda x: x @ x.T @ paddle.ones([11, 5]), [-1, 5]),
        (lambda x: x[:2], [-1, 4]),
        (lambda x: x[1], [4]),
        (lambda x: x[x > 0], [-1]),
        (lambda x: x.nonzero(), [-1, 2]),
        (lambda x: paddle.concat([x, paddle.ones([1, 4])]), [-1, 4]),
        (lambda x: x.split(11)[0], [-1, 4]),
        (lambda x: paddle.arange(paddle.shape(x)[0]), [-1]),
        (lambda x: x.squeeze(0), [4]),
    ],
)
def test_unknown_sizes_propagate(graph, compute, shape):
    assert compute(static.data("x", [None, 4])).shape == shape


def test_working_out_a_shape_draws_none_of_the_users_random_numbers(graph):
    before = paddle.get_rng_state()[0].numpy()
    paddle.multinomial(static.data("x", [7]).nonzero().astype("float32").flatten() + 1)
    np.testing.assert_array_equal(paddle.get_rng_state()[0], before)


@pytest.mark.parametrize(
    "misuse, error, words",
    [
        (bool, TypeError, "static.nn.cond"),
        (float, TypeError, "fetch it"),
        (np.array, TypeError, "fetch it"),
        (len, TypeError, "paddle.shape"),
        (lambda x: x.backward(), RuntimeError, "minimize"),
        (lambda x: x.grad, RuntimeError, "minimize"),
        (lambda x: x @ paddle.ones([3, 3]), ValueError, "matmul"),
        (lambda x: x.unbind(), ValueError, "not known yet"),
        (lambda x: static.data("y", [-2]), ValueError, "size of y"),
    ],
)
def test_misuse_while_building_is_explained(graph, misuse, error, words):
    with pytest.raises(error, match=words):
        misuse(static.data("x", [None, 4]))
    verify(graph.main)


def test_values_do_not_mix_between_programs_or_with_trained_eager_tensors():
    layer, table = nn.Linear(1, 1), paddle.to_tensor([2.0])
    with paddle.pir_utils.IrGuard():
        with static.program_guard(static.Program()):
            foreign = static.data("x", [1])
        with static.program_guard(main := static.Program()):
            x = static.data("x", [1])
            for misuse, words in (
                (lambda: x + foreign, "another program"),
                (lambda: layer(x), "eager"),
                (lambda: table.add_(x), "eager"),
            ):
                with pytest.raises((ValueError, TypeError), match=words):
                    misuse()
            assert static.Executor().run(main, {"x": [3]}, [x * table]) == [6]
    with pytest.raises(RuntimeError, match="enable_static"):
        static.data("x", [1])


def test_older_spellings_of_dtypes_mean_the_same():
    core = paddle.base.core
    assert core.DataType.FLOAT16 is core.VarDesc.VarType.FP16 is paddle.float16
    assert paddle.ones([1], core.VarDesc.VarType.BF16).dtype == core.DataType.BFLOAT16
    assert isinstance(paddle.int64, core.VarDesc.VarType) and core.DataType.INT64 is paddle.int64
