import numpy as np
import pytest

import oarlock as paddle

HALVES = ["float16", "bfloat16"]


def promotion_table(paddle, sign):
    dtypes = ["bool", "int32", "int64", "float32", "float64"]
    vectors = [paddle.to_tensor([1, 2]).astype(each) for each in dtypes]
    tensors = vectors + [paddle.to_tensor(3).astype(each) for each in dtypes[1:]]
    others = [2, 1.5, np.float64(1.5), np.ones(2), np.ones(2, "int64")]
    pairs = [(x, y) for x in tensors for y in tensors + others]
    table = {}
    for pair in pairs + [(y, x) for x in tensors for y in others]:
        label = str([(str(getattr(each, "dtype", each)), np.shape(each)) for each in pair])
        # Two booleans have no difference or quotient in either framework.
        if label.count("bool") < 2:
            try:
                table[label] = eval(f"x {sign} y", dict(zip("xy", pair, strict=True)))
            except TypeError:
                table[label] = "TypeError"
    return table


@pytest.mark.parametrize("sign", ["+", "-", "*", "/", "<", "=="])
def test_every_pair_of_operands(same_as_paddle, sign):
    same_as_paddle(promotion_table, sign)


def test_complex_promotes_with_anything(same_as_paddle):
    same_as_paddle(
        "lambda p: [p.ones([2]) * 1j * y for y in (2, p.ones([2], 'float64'), p.arange(2))]"
    )


def test_half_types():
    half, brain = (paddle.ones([2], each) for each in HALVES)
    assert (half + brain).dtype is paddle.float32
    assert (half * paddle.ones([2])).dtype is paddle.float32
    assert (paddle.ones([]) * half).dtype is paddle.float16
    assert (brain / paddle.to_tensor(2)).dtype is paddle.bfloat16


@pytest.mark.parametrize(
    "expression",
    [
        "x * 65536.0",
        "65536 * x",
        "x / 1e-5",
        "1e-9 / x",
        "x.scale(1e5, 1.0)",
        "x * 4e7 + -7e4",
        "x * 4e7 - 7e4",
        "7e4 - x * 4e7",
        "x ** (1 / 3)",
        "x * paddle.to_tensor(65536.0)",
        "paddle.to_tensor(65536.0) * x",
    ],
)
def test_a_number_is_not_rounded_to_half(expression):
    values = np.float16([2**-10, 2**-12])
    ours, exact = (
        eval(expression, {"paddle": paddle, "x": paddle.to_tensor(values, dtype)})
        for dtype in ("float16", "float32")
    )
    assert ours.dtype is paddle.float16
    np.testing.assert_allclose(ours.numpy(), exact.numpy().astype("float16"), rtol=1e-3)


def test_a_fill_beyond_half_saturates_and_a_bound_overflows():
    x, everywhere = paddle.ones([2], "float16"), paddle.ones([2], "bool")
    stored = x.clone()
    stored[:] = -1e9
    for result in (
        stored,
        paddle.full([2], -1e9, "float16"),
        x.masked_fill(everywhere, -1e9),
        paddle.where(everywhere, -1e9, x),
    ):
        assert result.tolist() == [-65504] * 2
    assert x.clip(max=-1e9).tolist() == [-np.inf] * 2


@pytest.mark.parametrize("dtype", HALVES)
def test_sums_accumulate_in_float32(dtype):
    x = paddle.ones([4096], dtype)
    for total in (x.sum(), x.cumsum()[-1], x.dot(x), paddle.add_n(x.unbind())):
        assert total.item() == 4096
    assert (x * 1024).mean().item() == 1024
    assert (x * 512).norm().item() == 32768

    first = paddle.zeros([4096], "int64")
    for read in (lambda: x[first], lambda: x.gather(first), lambda: x.take_along_axis(first, 0)):
        x.stop_gradient, x.grad = False, None
        read().backward()
        assert x.grad[0].item() == 4096


def test_numpy_scalars_act_as_python_numbers():
    assert (paddle.arange(3) * np.float32(1.5)).tolist() == [0, 1.5, 3]


def test_other_objects_are_not_operands():
    x = paddle.ones([2])
    assert (x == None, x != None, x == "x") == (False, True, False)  # noqa: E711
    with pytest.raises(TypeError, match="unsupported operand"):
        x + "1"
    with pytest.raises(TypeError, match="must be a Tensor or a number"):
        paddle.add(x, [1, 2])


def test_augmented_assignment_makes_a_new_tensor():
    x = y = paddle.ones([1])
    y += 1
    assert (x.item(), y.item()) == (1, 2)


def test_a_tensors_size_is_a_number_like_any_other():
    x = paddle.to_tensor([7, 9], "int32")
    assert (x % x.size).tolist() == [1, 1] and x.clip(0, x.size).tolist() == [2, 2]
