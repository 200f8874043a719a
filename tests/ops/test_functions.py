"""What the table of cases cannot say: refusals, distributions and plain Python results."""

import numpy as np
import pytest

import oarlock as paddle
from support.graphs import building


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("paddle.concat([x, x.astype('float64')])", TypeError, "one dtype"),
        ("paddle.stack([])", ValueError, "at least one"),
        ("paddle.add_n([x, x[0]])", ValueError, "one shape"),
        ("paddle.where(x, x, x)", TypeError, "must be bool"),
        ("paddle.arange(0, 3, 0)", ValueError, "step"),
        ("paddle.range(0, 3, 0)", ValueError, "step"),
        ("paddle.rand([2], 'int64')", TypeError, "floating"),
        ("paddle.randint(3, 3)", ValueError, "less than"),
        ("paddle.multinomial(paddle.eye(2), 2)", ValueError, "without replacement"),
        ("x.quantile(1.5)", ValueError, "between 0 and 1"),
        ("x[:0].quantile(0.5)", ValueError, "empty axis"),
        ("x.sum(2)", ValueError, "out of range"),
        ("x.split(2, 1)", ValueError, "equal pieces"),
        ("x.reshape([1, 6, 0])", ValueError, "copies that axis"),
        ("x.clip(2, 1)", ValueError, "must not exceed"),
        ("x.scale(act='rleu')", ValueError, "rleu"),
        ("x.long().scale(1.5)", TypeError, "whole scale"),
        ("x.long() ** -1", ValueError, "negative"),
        ("x.bool().mean()", TypeError, "no mean"),
        ("x.gather(x[0])", TypeError, "int32 or int64"),
        ("x[0].add_(x)", ValueError, "cannot store"),
    ],
)
def test_bad_input_is_refused(call, error, words):
    x = paddle.ones([2, 3])
    with pytest.raises(error, match=words):
        eval(call, {"paddle": paddle, "x": x})
    assert x.tolist() == [[1, 1, 1]] * 2


@pytest.mark.parametrize(
    ("call", "mean", "std"),
    [
        ("paddle.rand([n])", 0.5, 12**-0.5),
        ("paddle.uniform([n], min=-1, max=5)", 2, 3**0.5),
        ("paddle.zeros([n]).uniform_(-1, 5)", 2, 3**0.5),
        ("paddle.randn([n])", 0, 1),
        ("paddle.normal(3.0, 2.0, [n])", 3, 2),
        ("paddle.normal(3.0, paddle.full([n], 2))", 3, 2),
        ("paddle.zeros([n]).normal_(3, 2)", 3, 2),
        ("paddle.randint(1, 4, [n])", 2, (2 / 3) ** 0.5),
        ("paddle.bernoulli(paddle.full([n], 0.2))", 0.2, 0.4),
        ("paddle.multinomial(paddle.to_tensor([4.0, 1.0]), n, True)", 0.2, 0.4),
        ("paddle.multinomial(paddle.to_tensor([3e38, 3e38]), n, True)", 0.5, 0.5),
    ],
)
def test_distributions(call, mean, std):
    samples = eval(call, {"paddle": paddle, "n": 20_000}).numpy()
    np.testing.assert_allclose([samples.mean(), samples.std()], [mean, std], atol=0.03 * std)


def test_randperm_is_a_permutation():
    order = paddle.randperm(50).tolist()
    assert order != sorted(order) == list(range(50))


def test_uniform_with_a_seed_of_its_own():
    first, again, other = (paddle.uniform([4], seed=seed).tolist() for seed in (7, 7, 8))
    assert first == again != other


def test_new_tensors_take_the_default_dtype():
    paddle.set_default_dtype("float64")
    made = [paddle.zeros([1]), paddle.full([1], 1), paddle.eye(1), paddle.randn([1])]
    assert {each.dtype for each in made} == {paddle.float64}


def questions(paddle):
    tensors = [paddle.ones([1], each) for each in ("bool", "int32", "float32", "complex64")]
    tensors.append(paddle.ones([1]).astype("float8_e4m3fn"))
    limits = [paddle.finfo(each) for each in ("float16", paddle.bfloat16, "float64")]
    return (
        [[x.is_floating_point(), x.is_integer(), x.is_complex()] for x in tensors],
        [[of.min, of.max, of.eps, of.tiny, of.bits, of.dtype] for of in limits],
        [paddle.iinfo("int8").min, paddle.iinfo(paddle.int64).max],
        [paddle.is_tensor(tensors[0]), paddle.is_tensor(np.ones(1))],
        paddle.broadcast_shape([2, 1, 3], [4, 1]),
    )


def test_questions_about_types(same_as_paddle):
    same_as_paddle(questions, atol=0)


NEARLY_ONE = 1 - 2.0**-23  # Normalising a vector often gives this as its cosine with itself.


@pytest.mark.parametrize(
    ("call", "x", "expected"),
    [
        ("F.normalize(x, epsilon=5.0)[0, 0]", [3, 4], [16 / 125, -12 / 125]),
        ("F.cosine_similarity(x, paddle.eye(1, 2), eps=5.0)", [3, 4], [16 / 125, -12 / 125]),
        (
            "paddle.ops.with_angular_margin(x, paddle.to_tensor([0]), 1.0, 0.5, 0.0)[0, 0]",
            [NEARLY_ONE, 0],
            [np.sin(np.arccos(NEARLY_ONE) + 0.5) / np.sin(np.arccos(NEARLY_ONE)), 0],
        ),
    ],
)
def test_a_value_on_an_inner_bound_keeps_its_gradient(call, x, expected):
    x = paddle.to_tensor([x], "float32", stop_gradient=False)
    eval(call, {"paddle": paddle, "F": paddle.nn.functional, "x": x}).backward()
    np.testing.assert_allclose(x.grad[0], expected, 1e-4)


def among_numbers(paddle, tensor=None):
    wide, narrow = ((tensor or paddle.to_tensor)(np.ones((), each)) for each in ("f8", "f4"))
    return [
        paddle.to_tensor([wide, 0.1]),
        paddle.to_tensor([[narrow, 0.1], [0.2, 0.3]], "float64"),
        paddle.to_tensor([narrow, 2**24 + 1], "int64"),
    ]


def test_numbers_listed_with_tensors_keep_their_digits(same_as_paddle):
    same_as_paddle(among_numbers, rtol=0, atol=0)
    with building() as graph:
        recorded = graph.lists(*among_numbers(paddle, graph.input))
    assert recorded == [each.tolist() for each in among_numbers(paddle)]


@pytest.mark.parametrize(
    ("values", "dtype"), [([0, 100, 200], "uint8"), ([2**30 + 2, 2**30 + 4], "int32")]
)
def test_the_nanmedian_of_integers_does_not_wrap_round(values, dtype):
    median = paddle.to_tensor(values, dtype).nanmedian()
    assert (median.item(), median.dtype) == (np.median(values), getattr(paddle, dtype))


@pytest.mark.parametrize("limits", [(), (1_700_000_000, 1_700_000_012)])
def test_the_histogram_of_large_integers(limits):
    seconds = 1_700_000_000 + np.array([0, 1, 5, 9])
    expected = np.histogram(seconds, 3, limits or None)[0]
    assert paddle.to_tensor(seconds).histogram(3, *limits).tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["quantile", "nanquantile"])
@pytest.mark.parametrize("method", ["linear", "lower", "higher", "nearest", "midpoint"])
@pytest.mark.filterwarnings("ignore:All-NaN")
def test_quantiles_are_numpys(name, method):
    x, shares = np.random.default_rng(0).normal(size=(3, 7)), [0, 0.25, 0.3, 0.5, 0.75, 1]
    x[1, 2] = x[2] = np.nan
    found = getattr(paddle, name)(paddle.to_tensor(x), shares, 1, interpolation=method)
    np.testing.assert_allclose(found, getattr(np, name)(x, shares, 1, method=method))


def test_quantiles_beside_an_infinity():
    found = paddle.to_tensor([-np.inf, 2, np.inf]).quantile([0, 0.1, 0.5, 0.9, 1])
    assert found.tolist() == [-np.inf, -np.inf, 2, np.inf, np.inf]


def test_a_quantile_of_more_elements_than_float32_can_count():
    x = paddle.zeros([2**24 + 2])
    x[-1] = 1.0
    assert x.quantile([1 - 1 / (2**24 + 1), 1]).tolist() == pytest.approx([0, 1], abs=1e-6)
