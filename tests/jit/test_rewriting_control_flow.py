"""Control flow on tensors follows eager execution, or is refused at the user's line."""

import contextlib
import dataclasses
import heapq
import itertools
from collections import namedtuple

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.compiler.plan import Plan
from oarlock.compiler.recorder import Recorder
from oarlock.ir import Program
from oarlock.ir.verifier import verify
from oarlock.jit.errors import NotCapturable, refusals
from oarlock.jit.rewriting import rewritten
from support.rewriting import check, refusal

Pair = namedtuple("Pair", "low high")
CAPTURED, REFUSED, CALLS = [], {}, 0


@dataclasses.dataclass(frozen=True)
class Output:
    loss: paddle.Tensor
    label: str


def captured(function):
    CAPTURED.append(function)
    return function


def refused(words):
    return lambda function: REFUSED.setdefault(function, words) and function


# Branches


@captured
def operand_values(x, n):
    return x[0] and x[1] * 2, (x[0] > 0) or n > 3, not n, n > 0 and True, -1 < x[0] < x[1] <= 2


@captured
def walrus(x, n):
    y = x
    if n > 0 and (y := x * 3).sum() > 0:
        y = y + 1
    return y


@captured
def nests(x, n):
    if n > 1:
        state = {"pair": Pair(x, x * 2), "rest": [x.sum(), "same", None]}
    else:
        state = {"pair": Pair(-x, x), "rest": [x[0], "same", None]}
    state["new"] = Output(x, "a") if x[0] > 0 else Output(x * x, "a")
    return state["pair"], state["rest"], state["new"].loss


@captured
def unused_disagreements(x, n):
    other = "text"
    if n > 1:
        temporary, other = x * 2, x.astype("int32")
        x = temporary + other.astype("float32")
    other = x + 1
    return other


@captured
def set_unless_returned(x, n):
    if n > 0:
        if n > 3:
            return x
        y = x * x
    else:
        y = -x
    return y * 2


@captured
def inner_function_sets_a_variable(x, n):
    def double():
        nonlocal x
        x = x * 2

    if n > 1:
        double()
    return x


@captured
def return_through_with_and_finally(x, n):
    y = x * 1
    try:
        with paddle.no_grad():
            if n > 1:
                return y
    finally:
        y.add_(x)
    return y * 2


@captured
def gradient_kept_by_a_choice_under_no_grad(x, n):
    with paddle.no_grad():
        y = x if n > 1 else x * 2
        for _ in range(n):
            x = x * 2
    return y, x


@captured
def a_path_that_would_fail_does_not_run(x, n):
    return x[n] if n < 2 else x[0]


@captured
def sizes_that_differ(x, n):
    y = x if n > 1 else paddle.concat([x, x * 2])
    return y.sum() / y.shape[0], len(y), y.reshape([y.shape[0] // 2, 2]), paddle.ones(y.shape)


@paddle.no_grad()
def constant_part(x):
    return x * 2 if x[0] > 0 else x * 3


@paddle.amp.auto_cast(dtype="bfloat16")
def half_product(x):
    return (x @ x).astype("float32")


@captured
def decorated_callees(x, n):
    return x * constant_part(x) + half_product(x) if bool(n) else x


# Loops


@captured
def condition_turns_into_a_tensor(x, n):
    done, rounds = False, 0
    while not done:
        x, rounds = x * 0.5, rounds + 1
        if rounds > 1:
            done = x.abs().sum() < 0.3
    return x, rounds


@captured
def endless_but_for_return(x, n):
    while True:
        x = x * 1.5
        if x.abs().sum() > 7:
            return x


@captured
def ranges(x, n):
    for i in range(1, n + 2, 2):
        x = x * i + x[i % 2] + paddle.full([2], i) + paddle.arange(i).sum()
    for i in range(n, 0, -1):
        if i == 2:
            break
    else:
        x = -x
    return x


@captured
def unrolled_with_break(x, n):
    for index, scale in enumerate([2.0, 3.0, 4.0]):
        if index >= n:
            break
        x = x * scale + [1, 2, 3][index]
    for row in x:
        if row < 0:
            continue
        x = x + row
    return x, index, scale


@captured
def long_range_with_break(x, n):
    for step in range(10**9):
        if step > n:
            break
        x = x * 0.5
    return x, step


@captured
def sum_from_zero(x, n):
    total, best = 0, float("inf")
    for i in range(n):
        total += x * i
        if x[0] * i < best:
            best = x[0] * i
    return total + x, x / best


@captured
def offset_from_zero(x, n):
    rows, start, total = paddle.concat([x, x * 2, x * 3]), 0, x
    for _ in range(2):
        if n > 1:
            total = total + rows[start : start + n // 2].sum()
            start += n.astype("int32") // 2
    for _ in range(start):
        total = total * 2
    return total, rows[start], rows[start:], paddle.ones([start])


@captured
def numbers_keep_dtypes(x, n):
    count, scale = 0, 1
    while count < n:
        count, scale = count + 1, scale * 0.1
    half, whole = x.astype("float16"), n.astype("int32")
    with paddle.amp.auto_cast(level="O2", use_promote=False):
        cast = x * scale
    return half * scale, half + count, whole + count, whole * (count / 2), count > whole, cast


@captured
def variables_that_part_ways(x, n):
    a = b = x
    state = (x, {"k": 0})
    for _ in range(n):
        a, b = a + b, a
        state = (state[0] * 2, {"k": state[1]["k"] + 1})
    return a, b, state


@captured
def growing(x, n):
    while x.shape[0] < n:
        x = paddle.concat([x, x[-1:] * 2])
    return x


# Writes in place


@captured
def augmented_assignment_rebinds(x, n):
    y = alias = x * 1
    for _ in range(n):
        y += 1
    if n > 2:
        alias *= 2
    return y, alias


@captured
def writes_reach_aliases(x, n):
    y = x * 1
    view = y[:1]
    while n.subtract_(1) > 0:
        y[n % 2] += 1
        if n == 2:
            view.add_(x[1])
            break
    return y, view


@captured
def write_to_a_result_whose_source_is_finished_with(x, n):
    y = x * 1
    if n > 1:
        y = z = y * 2
    else:
        z = y
    y[0] = 5
    return y, z


@pytest.mark.parametrize("function", CAPTURED)
def test_one_recording_follows_eager_on_every_path(function):
    assert {"pd_op.if", "pd_op.while"} & set(check(function))


def test_a_tensor_of_unknown_length_is_looped_over():
    def product(x, n):
        total = x.sum()
        for row in x:
            total = total * row
        for i in range(x.shape[0]):
            total = total + i
        return total

    inputs = [(np.float32(x), np.array(0)) for x in ([2, 3], [1, 2, 4], [])]
    assert check(product, inputs, shape=[-1]).count("pd_op.while") == 2


def test_any_recorder_serves_and_adopts_an_eager_condition():
    flag, recorder = paddle.to_tensor([0.0]), Recorder(Program())
    with recorder.using():
        result = rewritten(lambda: paddle.ones([1]) if flag else paddle.zeros([1]))()
    assert "pd_op.if" in [op.name() for op in recorder.block.ops]
    assert Plan(recorder.program, [result], flag._data.device).run(None, [])[0].tolist() == [0]


# Refusals


@refused("`y` is a float32 tensor of shape [2] on one path and not set on the other")
def set_on_one_path(x, n):
    if n > 0:
        y = x
    return y is None  # here


@refused("`y` is not set on one path")
def set_only_in_a_loop(x, n):
    for _ in range(n):
        y = x
    return y  # here


@refused("float16 tensor")
def dtype_changes_in_a_loop(x, n):
    while n > 0:
        x, n = x.astype("float16"), n - 1  # here
    return n


@refused("shape [] on the other")
def ranks_differ(x, n):
    return x if n else x.sum()  # here


@refused("a tuple of 1 on one path and a tuple of 2")
def nests_differ(x, n):
    if n:  # here
        return x, x
    return (x,)


@refused("None on")
def returns_on_one_path(x, n):  # here
    if n:
        return x


@refused("'sum' on one path and 'mean'")
def strings_differ(x, n):
    how = "mean"
    if n:
        how = "sum"
    return getattr(x, how)()  # here


@refused("Python int depends on a tensor")
def number_indexes_a_list(x, n):
    for i in range(n):
        x = x * [1, 2][i]  # here


@refused("Python int depends on a tensor")
def number_is_inspected(x, n):
    return (1 if n else 2).bit_length()  # here


@refused("Python bool depends on a tensor")
def flag_is_identified(x, n):
    return (not n) is True  # here


@refused("Python int depends on a tensor")
def number_is_an_axis(x, n):
    return x.sum(axis=0 if n else -1)  # here


@refused("int or Tensor")
def sum_may_be_a_number(x, n):
    return (x if n else 0).mean()  # here


@refused("in place")
def write_may_reach_an_input(x, n):
    y = n if x[0] > 0 else n + 1
    y.add_(1)  # here


@refused("in place")
def write_may_reach_a_result(x, n):
    a = x * 1
    y = a[:] if n else -a
    a[0] = 1  # here
    return y


@refused("in place")
def write_may_reach_a_sibling(x, n):
    if n:
        a = b = x * 1
    else:
        a, b = x * 2, x * 3
    a.add_(x)  # here
    return b + 1


@refused("in place")
def write_may_reach_the_next_round(x, n):
    a = x * 1
    y = a if x[0] > 0 else -a
    for _ in range(n):
        x = x + y
        a.add_(a)  # here


@refused("in place")
def write_may_reach_the_start_of_a_loop(x, n):
    y = start = x * 1
    for _ in range(n):
        y = y * 2
    y.add_(x)  # here
    return start


@refused("same tensor")
def identity_depends_on_the_path(x, n):
    return (x if n else -x) is x  # here


@refused("which container")
def list_may_be_another(x, n):
    first = [x]
    chosen = first if n else [-x]  # here
    chosen.append(x)
    return first


@refused("which container")
def list_may_be_the_one_from_before_a_loop(x, n):
    state = first = [x]
    for _ in range(n):  # here
        state = [state[0] * 2]
    state.append(x)
    return first


@refused("`items`")
def appends(x, n):
    items = []
    for _ in range(n):  # here
        items.append(1)


@refused("`layer`")
def sets_an_attribute(x, n):
    layer = nn.Sequential(nn.Dropout())
    if n:  # here
        layer.eval()


@refused("`heap`")
def mutates_in_compiled_code(x, n):
    heap = {"inner": [2]}
    return n and heapq.heappush(heap["inner"], 1)  # here


@refused("`counts`")
def writes_to_an_array(x, n):
    counts = np.zeros(2)
    if n:  # here
        counts[0] += 1


@refused("`source`")
def advances_an_iterator(x, n):
    source = iter([1, 2])
    if n:  # here
        x = x * next(source)


@refused("`x`")
def stops_a_gradient(x, n):
    if n:  # here
        x.stop_gradient = True


def count_a_call():
    global CALLS
    CALLS += 1


@refused("a global")
def sets_a_global(x, n):
    if n:  # here
        count_a_call()


@refused("raised ValueError: negative")
def raises(x, n):
    if n < 0:
        raise ValueError("negative")  # here


@refused("raised ValueError")
def swallows_an_error(x, n):
    with contextlib.suppress(Exception):
        if n < 0:
            x = x.reshape([7])  # here
    return x


@refused("iterator")
def breaks_out_of_an_endless_iterator(x, n):
    for i in itertools.count():  # here
        if i > n:
            break


@refused("iterator")
def breaks_out_of_a_shared_iterator(x, n):
    source = iter([1, 2, 3])
    for i in source:  # here
        if i > n:
            break


@refused("comprehension")
def filters(x, n):
    return [each for each in x if each > 0]  # here


def grown(x, n):
    items = []
    for _ in range(n):
        items.append(x)
    return items


class Counted:
    def __init__(self, items, number=0):
        self.count = len(items)
        self.is_whole = isinstance(number, int)


def count_rest(first, *rest):
    return len(rest)


def any_in(items):
    if items:
        yield True


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: grown(x, n) == [],
        lambda x, n: count_rest(*grown(x, n)),
        lambda x, n: Counted(grown(x, n)).count,
        lambda x, n: Counted([], int(n)).is_whole,
        lambda x, n: [*any_in(grown(x, n))],
    ],
)
def test_python_never_measures_a_stand_in(function):
    with pytest.raises(NotCapturable, match=r"how long this list is|int depends on a tensor"):
        paddle.jit.to_static(function, full_graph=True)(paddle.ones([2]), paddle.to_tensor(3))


@refused("how long this list is")
def unpacks_a_grown_list(x, n):
    _, *rest = grown(x, n)  # here
    return len(rest)


@refused("how long this list is")
def chains_a_grown_list(x, n):
    for _ in itertools.chain(grown(x, n)):  # here
        x = x + 1
    return x


@captured
def asks_what_a_number_is(x, n):
    count = 2 if n > 0 else 3
    return np.isscalar(count), hasattr(count, "__len__")


@pytest.mark.parametrize(
    ("step", "most"), [(lambda k: k * 3, 39), (lambda k: k + k, 62), (lambda k: int(k * 2.0), 62)]
)
def test_an_integer_past_64_bits_is_an_error(step, most):
    def repeated(n):
        k = 1
        for _ in range(n):
            k = step(k)
        return k

    static = paddle.jit.to_static(repeated, full_graph=True)
    assert static(paddle.to_tensor(most)) == repeated(most)
    with pytest.raises(OverflowError, match="64 bits"):
        static(paddle.to_tensor(most + 1))


@refused("RecursionError")
def recurses(x, n):
    return recurses(x, n) if n else x  # here


@pytest.mark.parametrize("function", REFUSED)
def test_what_a_graph_cannot_hold_is_refused_at_its_line(function):
    assert REFUSED[function] in refusal(function).reason
    assert CALLS == 0


def test_a_refusal_is_noted_and_leaves_objects_and_the_program_as_they_were(graph):
    def appending(x, items):
        if x > 0:
            items.append(x + 1)

    x, items, token = graph.input([1.0]), [0], refusals.set(noted := [])
    with pytest.raises(NotCapturable) as raised:
        rewritten(appending)(x, items)
    refusals.reset(token)
    verify(graph.main)
    assert noted == [raised.value] and items == [0] and graph.lists(x + 1) == [[2]]
