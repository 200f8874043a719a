"""Captured code in which a size is not known, against the same code run eagerly.

PYTEST_DONT_REWRITE: its assertions would no longer match their source, which capture reads.
"""

import math

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.jit.errors import NotCapturable

SPEC = [paddle.static.InputSpec([None, None])]
SHAPES = [(2, 3), (1, 1), (7, 4), (3, 2053)]


def captured(function, spec=SPEC):
    return paddle.jit.to_static(function, spec, full_graph=True)


def assert_one_recording_serves(function, shapes=SHAPES, differentiates=False):
    static = captured(function)
    for shape in shapes:
        x = paddle.randn(shape)
        x.stop_gradient = not differentiates
        found, expected = static(x), function(x)
        assert type(found) is type(expected)
        if not paddle.is_tensor(expected):
            assert found == pytest.approx(expected)
            continue
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-4, 1e-5)
        if differentiates:
            ours, eager = (paddle.grad(y.square().sum(), x)[0] for y in (found, expected))
            np.testing.assert_allclose(ours.numpy(), eager.numpy(), 1e-4, 1e-5)
    assert static.get_traced_count() == 1


NUMBERS = [
    lambda h, w: int(h * 2.5),
    lambda h, w: int(-w / 3),
    lambda h, w: float(h),
    lambda h, w: w**-0.5,
    lambda h, w: w**2 + 2**h,
    lambda h, w: w**-1,
    lambda h, w: math.ceil(w / 4) + math.floor(h / 3) + round(w / 2),
    lambda h, w: min(h, w, 5) + max([h, 2]),
    lambda h, w: min(h, 2.5),
    lambda h, w: w % h + w // h + sum(divmod(w, h)),
    lambda h, w: (4 - w % 4) % 4,
    lambda h, w: abs(h - w) / h,
    lambda h, w: math.sqrt(w) + math.log(h) + math.log2(w) + math.pow(h, 2),
    lambda h, w: int(np.ceil(w / 3)) * int(np.prod([h, w])) * np.int64(2).item(),
    lambda h, w: h > w or w == 3,
    lambda h, w: 1 if isinstance(h, int) and type(w / 2) is float else 2,
]


@pytest.mark.parametrize("formula", NUMBERS, ids=range(len(NUMBERS)))
def test_a_size_acts_as_a_python_integer(formula):
    assert_one_recording_serves(lambda x: formula(*x.shape))


USES = {
    "strided mean": lambda x: x[:, ::2048].sum() / x[:, ::2048].shape[1],
    "beyond any stand-in": lambda x: paddle.ones([1]) * x[:, 2048:].shape[1],
    "scale": lambda x: x * x.shape[1] ** -0.5,
    "resize": lambda x: F.interpolate(x[None, None], [int(n * 1.5) for n in x.shape]),
    "split": lambda x: x.split([x.shape[1] // 2, -1], 1)[1],
    "top": lambda x: x.topk(min(x.shape[1], 3))[0],
    "clip": lambda x: (x * 9).clip(0, x.shape[0] - 1),
    "eye": lambda x: paddle.eye(x.shape[0]) @ x,
    "line": lambda x: x + paddle.linspace(0, 1, x.shape[1]),
    "roll": lambda x: x.roll(x.shape[1] // 2, 1),
    "noise": lambda x: paddle.uniform(x.shape) * paddle.randint(0, 1, x.shape).astype("float32"),
    "narrow": lambda x: x.narrow(1, x.shape[1] // 3, x.shape[1] // 2),
    "repeat": lambda x: x[:, :2].repeat(1, x.shape[0]).repeat_interleave(x.shape[0], 0),
    "new": lambda x: x.new_ones(x.shape[1], 1) + x.new_full([x.shape[0]], x.shape[1]),
    "count": lambda x: x * max(x.size, 2) ** -0.5 if isinstance(x.size, int) else x,
    "count as a float": lambda x: 1 / x.size,
    "size called": lambda x: x.reshape([x.size(1), x.size(0)]).reshape(x.size()),
    "a known axis squeezed": lambda x: x[:, None].squeeze(1),
    "a tensor's int": lambda x: x[:, : int(paddle.shape(x)[1] / 2 + 1)],
}


@pytest.mark.parametrize("name", USES)
def test_a_size_can_be_given_to_an_op(name):
    assert_one_recording_serves(USES[name])


COMPARISONS = [
    lambda x: x.shape == x[:, :3].shape,
    lambda x: x.shape[::-1] != x.shape,
    lambda x: (2, 3) == x.shape,  # noqa: SIM300
    lambda x: tuple(x.shape) == (x.shape[0], 4),
    lambda x: tuple(x.shape) == list(x.shape),
    lambda x: x.shape != [1, 1, 1],
    lambda x: x.shape == (x * 2).shape,
]


@pytest.mark.parametrize("compare", COMPARISONS, ids=range(len(COMPARISONS)))
def test_whole_shapes_can_be_compared(compare):
    assert_one_recording_serves(lambda x: x * 2 if compare(x) else x * 3)


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_whether_an_unknown_size_is_squeezed_is_not_guessed(axis):
    for function in (lambda x: x.squeeze(axis) * 2, lambda x: x * x.squeeze(axis).ndim):
        static = captured(function)
        for x in map(paddle.randn, [(2, 3), (1, 3), (2, 1)]):
            assert static(x).tolist() == function(x).tolist()


@pytest.mark.parametrize("shape", [(0, 2, 3), (0, 2, 3, 3), (0, 2, 3, 3, 3)])
def test_an_empty_batch_can_be_resized(shape):
    resize = captured(lambda x: F.interpolate(x, scale_factor=2), None)
    assert resize(paddle.ones(shape)).shape == [0, 2, *[6] * (len(shape) - 2)]


def test_what_can_be_proved_needs_no_branch():
    def function(x):
        y = paddle.concat([x, x], 1)[:, ::2]
        assert y.shape[1] == x.shape[1] and x.shape[0] + 1 > 0
        return y.reshape([y.shape[0] * 0 + 1, -1]) if y.shape[0] != -1 else None

    static = captured(function)
    assert static(paddle.ones([2, 3])).shape == [1, 6]
    assert not {"pd_op.if", "pd_op.require"} & {x.name() for x in static.main_program.blocks[0].ops}


def test_an_assertion_and_a_division_are_checked_by_each_run(tmp_path):
    def function(x):
        h, w = x.shape
        assert w % 2 == 0, "the width must be even"
        assert h < 9, f"{h} rows"
        return x * (w // (h - 3))

    paddle.jit.save(function, tmp_path / "f", SPEC)
    for run in (static := captured(function), paddle.jit.load(tmp_path / "f")):
        assert run(paddle.ones([1, 4])).tolist() == [[-2] * 4]
        for shape, error, words in (
            ([1, 3], AssertionError, "the width must be even"),
            ([9, 2], AssertionError, "h < 9"),
            ([3, 2], ZeroDivisionError, "division by zero"),
        ):
            with pytest.raises(error, match=words):
                run(paddle.ones(shape))
    assert static.get_traced_count() == 1


def test_a_mistake_is_not_taken_for_the_need_of_a_size():
    with pytest.raises(KeyError):
        paddle.jit.to_static(lambda x: {}[x.ndim], SPEC, full_graph=True)(paddle.ones([2, 2]))
    static = captured(lambda x: x * len(np.zeros(x.shape[0])))
    assert [static(paddle.ones([n, 1])).sum().item() for n in (2, 3)] == [4, 9]


def rows(x):
    found = []
    for at in range(x.shape[0]):
        row = x[at] * 2
        row[::2] = 0
        found.append(row)
    return paddle.stack(found, 1)


def ragged(x):
    found = [x[:, :1]]
    for row in x:
        found += [x[:, : (row > 0).sum()], x[:, :2]]
    return paddle.concat(found, axis=-1)


def rebound(x):
    found = []
    for row in x:
        found = found + [row.sum()]  # noqa: RUF005
    return paddle.stack([*found, x.mean()])


def filtered(x):
    found = {"kept": [x[0, :1]]}
    for row in x:
        if row.sum() > 0:
            found["kept"].append(row[row > 0])
    return paddle.concat(found["kept"]) * len(found["kept"])


def recurrent(x):
    states = [x.abs() + 0.1]
    while states[-1].max() < 40:
        states.append(states[-1] * 2 + states[0])
    total = x * 0
    for state in states:
        total = total + state
    return total + paddle.stack(states).mean(0)


def through_a_helper(x):
    def add(into, row):
        into.append(row.tanh())

    found = []
    for row in x:
        add(found, row)
        if row[0] > 1:
            break
    return paddle.concat(found) if found else x[0]


@pytest.mark.parametrize("differentiates", [False, True])
@pytest.mark.parametrize("function", [rows, ragged, rebound, filtered, recurrent, through_a_helper])
def test_a_list_may_grow_in_a_loop(function, differentiates):
    assert_one_recording_serves(function, differentiates=differentiates)


def test_an_index_from_the_end_counts_each_tensor_of_a_grown_list():
    def function(x):
        found = []
        for row in x:
            found.append(row)
        return [x[0] * 2, x[0] * 3, *found][-2]

    assert_one_recording_serves(function)


def test_a_comparison_of_sizes_is_proved_only_if_it_always_holds():
    def function(x):
        n = x.shape[0]
        return [n < n + 1, n <= n - 1, n + 1 == n, n >= n, n < 1, 2 * n > n, n < 2]

    assert_one_recording_serves(function, [*SHAPES, (0, 3)])


def test_two_lists_may_grow_from_one():
    def function(x):
        stem = []
        for row in x:
            stem.append(row)
        return paddle.stack([*stem, x[0] + 1]) - paddle.stack([*stem, x[0] + 2])

    assert_one_recording_serves(function)


def written_after(x):
    found, state = [], x[0] * 1
    for _ in x:
        found.append(state)
        state.add_(x[0])
    return paddle.stack(found)


def popped(x):
    found = [x[0]]
    for row in x:
        found.append(row)
    found.pop()
    return paddle.stack(found)


def counted(x):
    found = []
    for row in x:
        found.append(row)
    return x * sum(1 for _ in found)


def numbered(x):
    found = []
    for row in x:
        found.append(row)
    return x * len(list(enumerate(found)))


def returned(x):
    found = []
    for row in x:
        found.append(row)
    return found


@pytest.mark.parametrize("function", [written_after, popped, counted, numbered, returned])
def test_what_a_growing_list_cannot_do_is_refused_or_recorded_at_fixed_sizes(function, tmp_path):
    with pytest.raises(NotCapturable):
        paddle.jit.save(function, tmp_path / "f", SPEC)
    static = captured(function)
    for x in (paddle.randn([2, 3]), paddle.randn([4, 3])):
        np.testing.assert_allclose(np.array(static(x)), np.array(function(x)), 1e-6)


def test_tensors_that_do_not_fit_are_an_error_as_they_are_eagerly():
    def function(x):
        found = []
        for row in x:
            found.append(row[row > 0])
        return paddle.stack(found)

    static = captured(function)
    assert static(paddle.to_tensor([[1.0, -1], [-2, 2]])).tolist() == [[1], [2]]
    for x in (paddle.to_tensor([[1.0, 1], [-2, 2]]), paddle.ones([0, 2])):
        with pytest.raises(ValueError):
            static(x)


def test_a_mask_is_filled_and_then_cut_into_windows():
    def windows(x):
        mask = paddle.zeros([x.shape[0] * 2, x.shape[1] * 2])
        mask[-1:, :-1] = 3
        return mask.reshape([-1, 2, x.shape[1], 2]).transpose([0, 2, 1, 3]).reshape([-1, 4])

    assert_one_recording_serves(windows)


def test_a_write_after_a_reshape_that_may_be_a_view_is_refused(tmp_path):
    def written_after(x):
        y = x * 2
        flat = y.transpose([1, 0]).reshape([-1])
        y[0] = 0
        return flat

    def written_in_a_loop(x):
        y, flat = x * 2, x.flatten()
        for _ in range(x.shape[0]):
            y[0] += 1
            flat = flat + y.transpose([1, 0]).reshape([-1])
        return flat

    for function in (written_after, written_in_a_loop):
        with pytest.raises(NotCapturable, match="whether this is a view"):
            paddle.jit.save(function, tmp_path / "model", SPEC)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, h, w: paddle.full([h, 2], h / w),
        lambda x, h, w: paddle.full([2], w / h, "int32"),
        lambda x, h, w: paddle.full_like(x, fill_value=h / 3),
        lambda x, h, w: x.new_full([2], h / 3),
        lambda x, h, w: paddle.to_tensor([[h / w, 1], [w, 0.5]]),
        lambda x, h, w: paddle.to_tensor(w**-0.5, "float64"),
        lambda x, h, w: paddle.linspace(0.5 / w, 1 - 0.5 / w, w),
        lambda x, h, w: paddle.arange(0.5 / w, 1, 1 / w),
        lambda x, h, w: x.clip(-1 / h, max=1 / w),
        lambda x, h, w: paddle.scale(x, w**-0.5, 1.0),
        lambda x, h, w: x.masked_fill(x > 0, 1 / w),
    ],
)
def test_a_float_from_sizes_is_an_argument(use):
    assert_one_recording_serves(lambda x: use(x, *x.shape))


def test_a_float_from_sizes_is_refused_where_a_tensor_would_differ(tmp_path):
    with pytest.raises(NotCapturable, match="Python float"):
        paddle.jit.save(lambda x: x.astype("int64").clip(max=x.shape[0] / 2), tmp_path / "f", SPEC)
