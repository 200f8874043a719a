import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.amp import auto_cast
from oarlock.core.errors import OarlockWarning
from support.training import floats


def product_dtype():
    return (paddle.ones([2, 2]) @ paddle.ones([2, 2])).dtype


def result_dtypes(paddle, options):
    """Real Paddle casts on a CPU only while it builds a static graph, so there it builds one."""
    import contextlib

    F = paddle.nn.functional
    with contextlib.ExitStack() as stack:
        if paddle.__name__ == "paddle":
            stack.enter_context(paddle.pir_utils.IrGuard())
            stack.enter_context(paddle.static.program_guard(paddle.static.Program()))
        kinds = ("float32", "bfloat16", "float64")
        wide, half, double = (paddle.ones([2, 2], each) for each in kinds)
        ids, image = paddle.ones([2], "int64"), paddle.ones([1, 1, 2, 2])
        ones = paddle.ones([2])
        with paddle.amp.auto_cast(dtype="bfloat16", **options):
            results = {
                "white": paddle.matmul(wide, half),
                "conv": F.conv2d(image, image),
                "black": [paddle.exp(half), paddle.mean(half), paddle.sum(half), F.softmax(half)],
                "black of float32": paddle.exp(wide),
                "extra black": F.embedding(ids, half),
                "others": [paddle.add(half, half), paddle.add(half, wide), F.relu(wide)],
                "norm": F.layer_norm(half, [2], ones, ones),
                "float64": paddle.matmul(double, double),
                "integer": paddle.add(ids, ids),
            }
        return {
            key: [each.dtype.name for each in (value if isinstance(value, list) else [value])]
            for key, value in results.items()
        }


@pytest.mark.parametrize("level, dtype", [("O1", paddle.float32), ("O2", paddle.float16)])
def test_the_loss_and_a_list_of_operands(level, dtype):
    half = paddle.ones([2, 2], "float16")
    with auto_cast(level=level):
        assert F.cross_entropy(half, paddle.ones([2], "int64")).dtype == dtype
        assert paddle.concat([half, paddle.ones([2, 2])]).dtype == paddle.float32


@pytest.mark.parametrize(
    "options",
    [
        {"level": "OD"},
        {"level": "o1"},
        {"level": "O1", "use_promote": False},
        {"level": "O2"},
        {"level": "O2", "use_promote": False},
        {"custom_white_list": ["elementwise_add", "exp"], "custom_black_list": ["matmul_v2"]},
        {
            "level": "O2",
            "custom_white_list": ["lookup_table_v2"],
            "custom_black_list": ["reduce_sum"],
        },
    ],
    ids=str,
)
def test_every_class_of_op_gets_the_dtype_that_paddle_gives_it(same_as_paddle, options):
    same_as_paddle(result_dtypes, options)


def test_defaults_really_cast_on_the_cpu_and_nest():
    layer, x = nn.Linear(4, 4), paddle.randn([2, 4])
    with auto_cast():
        assert layer(x).dtype == paddle.float16 and layer(x).element_size() == 2
        with auto_cast(enable=False):
            assert layer(x).dtype == paddle.float32
        with auto_cast(level="O0"):
            assert layer(x).dtype == paddle.float32
        with auto_cast(dtype=paddle.bfloat16):
            assert layer(x).dtype == paddle.bfloat16
        assert layer(x).dtype == paddle.float16
    assert layer(x).dtype == paddle.float32


def test_an_inner_block_does_not_inherit_custom_lists():
    with auto_cast(custom_black_list=["matmul"]):
        with auto_cast():
            assert product_dtype() == paddle.float16
        assert product_dtype() == paddle.float32


@pytest.mark.parametrize("name", ["matmul", "matmul_v2", "pd_op.matmul"])
def test_a_list_takes_current_and_legacy_names(name):
    with auto_cast(custom_black_list={name}):
        assert product_dtype() == paddle.float32


def test_linear_follows_matmul_unless_it_is_named_itself():
    layer, x = nn.Linear(2, 2), paddle.ones([1, 2])
    with auto_cast(custom_black_list=["matmul_v2"]):
        assert layer(x).dtype == paddle.float32
    for name in ("linear", "linear_v2"):
        with auto_cast(custom_white_list=[name], custom_black_list=["matmul_v2"]):
            assert (layer(x).dtype, product_dtype()) == (paddle.float16, paddle.float32)


def test_an_unknown_name_warns_at_the_users_line():
    with pytest.warns(OarlockWarning, match="'sofmax'.*did you mean 'softmax'") as caught:
        auto_cast(custom_black_list=["sofmax"])
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "options, error",
    [
        ({"level": "O3"}, ValueError),
        ({"dtype": "float32"}, ValueError),
        ({"dtype": "half precision"}, ValueError),
        ({"custom_white_list": ["exp"], "custom_black_list": ["exp"]}, ValueError),
        ({"custom_white_list": ["sum"], "custom_black_list": ["reduce_sum"]}, ValueError),
        ({"custom_white_list": "exp"}, TypeError),
    ],
)
def test_bad_arguments(options, error):
    with pytest.raises(error):
        auto_cast(**options)


def test_a_disabled_block_takes_float32():
    with auto_cast(enable=False, dtype="float32"):
        assert product_dtype() == paddle.float32


def test_as_a_decorator_and_after_an_exception():
    assert auto_cast()(product_dtype)() == paddle.float16
    with pytest.raises(ZeroDivisionError), auto_cast():
        _ = 1 / 0
    assert product_dtype() == paddle.float32


def test_each_thread_has_its_own_state():
    with auto_cast(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(product_dtype).result() == paddle.float32
        pool.submit(auto_cast(dtype="bfloat16").__enter__).result()
        assert product_dtype() == paddle.float16


def test_interleaved_tasks_keep_their_own_state():
    async def task(dtype):
        with auto_cast(dtype=dtype):
            await asyncio.sleep(0)
            return product_dtype()

    async def both():
        return await asyncio.gather(task("float16"), task("bfloat16"))

    assert asyncio.run(both()) == [paddle.float16, paddle.bfloat16]


def test_a_pass_under_no_grad_does_not_cut_a_later_ones_gradients():
    layer, x = nn.Linear(4, 4), paddle.randn([2, 4])
    with auto_cast():
        (expected,) = paddle.grad(layer(x).sum(), layer.weight)
    with auto_cast():
        with paddle.no_grad():
            layer(x)
        layer(x).sum().backward()
    assert layer.weight.grad.dtype == paddle.float32 and expected.abs().sum() > 0
    np.testing.assert_array_equal(layer.weight.grad, expected)


def test_an_in_place_op_changes_the_tensor_and_not_a_cast_of_it():
    x = paddle.ones([2])
    with auto_cast(level="O2", use_promote=False):
        x.add_(paddle.ones([2]))
        x[0] = 5
    assert x.tolist() == [5, 2] and x.dtype == paddle.float32


def test_a_repeated_id_sums_its_half_gradient_in_float32():
    table = paddle.to_tensor([[0.0], [0.0]], "bfloat16", stop_gradient=False)
    with auto_cast(level="O2", dtype="bfloat16"):
        F.embedding(paddle.ones([1024], "int64"), table).sum().backward()
    assert floats(table.grad).tolist() == [[0], [1024]]


def test_the_default_lists_agree_with_paddles_on_every_name_that_we_have(real_paddle):
    from oarlock.core.precision import known_op_names

    theirs = real_paddle("lambda paddle: (paddle.amp.white_list(), paddle.amp.black_list())")
    for our_lists, their_lists in zip(
        (paddle.amp.white_list(), paddle.amp.black_list()), theirs, strict=True
    ):
        for dtype, by_level in their_lists.items():
            for level, names in by_level.items():
                assert names & known_op_names() <= our_lists[dtype][level], (dtype, level)
