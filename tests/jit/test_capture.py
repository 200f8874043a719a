"""A captured function's results, writes, aliasing and gradients are eager's."""

import collections
import copy
import dataclasses
import gc
import math
import pickle
import weakref

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.core.errors import OarlockWarning
from oarlock.static import InputSpec
from support.capturing import assert_alike, captured, check, outcome, tensor, twins
from support.memory import bytes_left_by

SQUARE = [[1.0, 2.0], [3.0, 4.0]]


def computed():
    """An argument that can be written to, and that has a gradient to pass on."""
    leaf = tensor(SQUARE, trains=True)
    return [leaf * 1], [leaf]


def plain():
    return [tensor(SQUARE)], []


def test_an_in_place_op_reaches_the_callers_tensor():
    add, x = captured(lambda x: x.add_(5)), tensor([1, 2])
    assert add(x) is x and x.tolist() == [6, 7]
    assert add(x).tolist() == [11, 12] and add.get_traced_count() == 1


def test_views_see_a_write():
    def sums(x):
        views = x.reshape([-1]), x[1], x.diagonal()
        x[1, 1] = 10
        return [each.sum() for each in views]

    assert list(map(float, captured(sums)(tensor(SQUARE)))) == [16, 13, 11]


def write_through_a_transpose(x):
    view = x.transpose([1, 0])
    view.masked_fill_(view > 2, 0.5)
    return view, x * x


def write_again_and_again(x):
    y = x * 2
    row, flat = y[0], y.flatten()
    first = (y * 1).sin()
    y.scale_(0.5)
    row.add_(x[1])
    y[1, 0] = first.sum()
    return row, flat, y, first * flat.reshape([2, 2]) * y


def reshape_in_place(x):
    row = x[0]
    x.unsqueeze_(0)
    x.scale_(3)
    return row


def cut_after_a_use(x):
    y = x * 2
    z = y.sin()
    y.stop_gradient = True
    return z * y


def write_unseen(x):
    y = x + 1
    with paddle.no_grad():
        x.add_(1)
    x.detach().scale_(2)
    return y.exp() * x


def equal_results(x):
    return x + 1, x + 1, x.astype("float64").astype("float32"), paddle.ones([2])


def dropped_draws(x):
    paddle.rand([3])
    return F.dropout(x, 0.5) + paddle.rand([2, 2])


def branches(x):
    if x.sum() > 5:
        x[0] = x[1] * 2
    count = 0
    while x.sum() < 50:
        x, count = x * 1.5, count + 1
    return x, count


FUNCTIONS = [
    write_through_a_transpose,
    write_again_and_again,
    reshape_in_place,
    cut_after_a_use,
    write_unseen,
    equal_results,
    dropped_draws,
    branches,
    lambda x: x.exp_().sum(),
    lambda x: (x.unbind()[1], x.detach(), x.data * 2, x[:, 1:].t()),
    lambda x: paddle.Tensor(np.ones(2, "float32")).add_(x[0]),
]


@pytest.mark.parametrize("make", [plain, computed])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_results_arguments_and_gradients_are_eagers(function, make):
    assert check(function, make).get_traced_count() == 1


@pytest.mark.parametrize("function", FUNCTIONS)
def test_results_share_memory_as_they_do_eagerly(function):
    def after_writes(function):
        paddle.seed(0)
        x = tensor(SQUARE)
        results = function(x)
        results = results if isinstance(results, tuple) else (results,)
        for at, each in enumerate(results):
            if isinstance(each, paddle.Tensor):
                each.add_(10**at)
        return x, results

    static = captured(function)
    for _ in range(2):
        assert_alike(after_writes(static), after_writes(function))


def write_one_read_the_other(a, b):
    before = b * 1
    a.scale_(2)
    b[0] = 7
    return before.sin() + b.sum() * a.sum(), a[0]


@pytest.mark.parametrize("make", [plain, computed])
def test_inputs_that_alias_each_other(make):
    static = captured(write_one_read_the_other)
    ways = [
        lambda x: (x, x * 1),
        lambda x: (x, x),
        lambda x: (x, x.t()),
        lambda x: (x[:, 0], x[0]),
        lambda x: (x[:, 1], x[0]),
        lambda x: (x[0], x[1]),
        lambda x: (x, x.flatten()[1:3]),
    ]
    for way in ways * 2:
        found = []
        for function in (static, write_one_read_the_other):
            (x,), trained = make()
            found.append([outcome(function, way(x), trained), x])
        assert_alike(*found)
    assert static.get_traced_count() == len(ways)


def test_an_input_that_aliases_a_buffer():
    class Counter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", tensor(SQUARE))

        def forward(self, x):
            self.total.add_(1)
            return x * 1

    for way in (lambda t: t * 1, lambda t: t, lambda t: t.detach(), lambda t: t[1]):
        found = [
            [[layer(way(layer.total)) for _ in range(2)], layer.total] for layer in twins(Counter())
        ]
        assert_alike(*found)


def test_backward_receives_each_saved_value_once_and_by_name():
    program = check(write_again_and_again, computed).concrete_program
    fetched = program.forward_program.global_block().ops[-1].operands_source()
    received = program.backward_program.global_block().kwargs()
    saved = fetched[-len(received) :]
    assert [each.name for each in saved] == list(received)
    assert len(set(map(id, saved))) == len(saved)
    assert all(name in str(program) for name in received)


def test_it_is_one_node_in_eager_autograd():
    layer = captured(nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2)))
    result = layer(tensor(SQUARE))
    earlier = result._data.grad_fn.next_functions
    assert [type(each).__name__ for each, _ in earlier] == ["AccumulateGrad"] * 4


def test_each_call_keeps_its_own_saved_values_until_backward():
    function = captured(lambda x: F.softmax(x.exp().sin().tanh()).sum())
    inputs = [paddle.rand([256, 64]).detach() for _ in range(3)]
    for each in inputs:
        each.stop_gradient = False
    function(inputs[2])
    gc.disable()
    try:
        losses, held = bytes_left_by(lambda: [function(each) for each in inputs[:2]])
        _, left = bytes_left_by(lambda: (lambda y: (y.backward(), y))(function(inputs[2])))
    finally:
        gc.enable()
    size = 256 * 64 * 4
    assert held >= 4 * size and left < 1.1 * size
    for x, loss in zip(inputs, losses, strict=False):
        expected = paddle.grad(F.softmax(x.exp().sin().tanh()).sum(), x)
        assert_alike(paddle.grad(loss, x), expected)


def test_a_second_backward_needs_retain_graph():
    x = tensor(SQUARE, trains=True)
    y = captured(lambda x: F.relu(F.softmax(x * x) - 0.1) + x.exp())(x)
    y.backward(retain_graph=True)
    once = x.grad.clone()
    y.backward()
    assert_alike(x.grad, once * 2)
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


def test_a_weight_that_changed_before_backward_is_an_error():
    layer, x = captured(nn.Linear(2, 2)), tensor(SQUARE, trains=True)
    y = layer(x)
    layer.weight.set_value(paddle.zeros([2, 2]))
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def test_a_second_derivative_is_taken_inside_or_refused():
    def penalty(x):
        x.stop_gradient = False
        (slope,) = paddle.grad((x**3).sum(), x, create_graph=True)
        return slope.square()

    check(penalty, lambda: ([x := tensor(SQUARE)], [x]))
    x = tensor(SQUARE, trains=True)
    with pytest.raises(NotImplementedError, match="create_graph"):
        paddle.grad(captured(lambda x: x**3)(x), x, create_graph=True)


@pytest.mark.parametrize("used", range(4))
def test_an_unused_result_or_branch_gives_no_gradient(used):
    def heads(a, b, c):
        first, second = (a * b).unbind()
        return first, second + a.sum(), (c - c).log(), a.sin() if a.sum() > 0 else c.sin()

    def gradients(function):
        inputs = [tensor(SQUARE, trains=True) for _ in range(3)]
        function(*inputs)[used].sum().backward()
        return [each.grad for each in inputs]

    assert_alike(gradients(captured(heads)), gradients(heads))


def test_dropout_draws_afresh_and_batch_norm_updates_once():
    found = []
    for layer in twins(nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1D(8), nn.Dropout(0.5))):
        paddle.seed(0)
        results = [layer(tensor(SQUARE) * scale) for scale in (1, 1, 2)]
        sum(results).square().sum().backward()
        assert not (results[0] == results[1]).all()
        layer.eval()
        found.append([results, layer(tensor(SQUARE)), [(p, p.grad) for p in layer.parameters()]])
    assert_alike(*found, tolerance=1e-4)


def test_hooks_on_parameters_see_the_gradient():
    layer, seen = captured(nn.Linear(2, 1)), []
    layer.bias.register_hook(lambda grad: seen.append(float(grad)))
    layer(tensor(SQUARE)).sum().backward()
    assert seen == [2]


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Batch:
    x: paddle.Tensor
    power: int


class Output:
    def __init__(self, y):
        self.y, self.notes = y, ["made"]


def test_nests_and_objects_go_in_and_come_out():
    def function(batch, *rest, extra=None, **named):
        total = batch.x**batch.power + rest[0].first + named["more"]["key"][0]
        return {"pair": Pair(total, None), "extra": extra}, Output(total)

    static = captured(function)
    for number in (1.0, 2.0):
        x = tensor([number])
        result, output = static(Batch(x, 2), Pair(x * 2, 0), extra="text", more={"key": [x]})
        assert_alike(
            result, {"pair": Pair(tensor([number**2 + 3 * number]), None), "extra": "text"}
        )
        assert output.y is result["pair"].first and output.notes.pop() == "made"
    assert static.get_traced_count() == 1


def test_an_input_spec_leaves_sizes_open_and_checks_the_rest():
    def function(x, scale):
        return (x.reshape([x.shape[0] * 2]) * scale).split(2)[0] / len(x)

    static = captured(function, input_spec=[InputSpec([None, 2], name="rows")])
    for rows in (1, 3, 5):
        found = [
            outcome(f, [x := paddle.ones([rows, 2]).detach(), 2], [x]) for f in (static, function)
        ]
        assert_alike(*found)
    assert static(np.ones([4, 2], "float32"), 2).shape == [4] and static.get_traced_count() == 1
    with pytest.warns(OarlockWarning, match=r"x is .* shape \[2, 1, 2\], but input_spec says"):
        assert static(paddle.ones([2, 1, 2]), 2).tolist() == [1, 1]


def test_code_that_needs_a_size_is_recorded_for_each():
    static = captured(lambda x: x * math.isqrt(x.shape[0]), input_spec=[InputSpec([None])])
    assert [float(static(paddle.ones([n]))[0]) for n in (4, 9, 4)] == [2, 3, 2]
    assert static.get_traced_count() == 2


def test_a_program_can_be_recorded_from_its_spec_alone():
    layer = captured(nn.Linear(2, 3), input_spec=[InputSpec([None, 2], name="rows")])
    program = layer.forward.concrete_program
    assert [each.shape for each in program.outputs] == [[-1, 3]]
    assert "rows" in str(program.main_program) and len(program.parameters) == 2


class Scaled(nn.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor, self.linear = factor, nn.Linear(2, 2)

    @captured
    def forward(this, x):
        return this.linear(x) * this.factor


def test_a_method_has_recordings_for_each_object_which_go_with_it():
    x, layers = tensor(SQUARE), [Scaled(2), Scaled(3)]
    layers += [copy.deepcopy(layers[0]), pickle.loads(pickle.dumps(layers[1]))]
    for layer in layers * 2:
        assert_alike(layer(x), layer.linear(x) * layer.factor)
    assert [each.forward.get_traced_count() for each in layers] == [1] * 4
    probe = weakref.ref(layers[0].linear.weight)
    del layers, layer
    gc.collect()
    assert probe() is None


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_captured_layer_uses_its_own_weights(copied):
    layer, x = captured(nn.Linear(2, 2)), tensor(SQUARE)
    layer(x)
    twin = copied(layer)
    twin.weight.set_value(paddle.zeros([2, 2]))
    assert not twin(x).any() and layer(x).any()


def test_static_functions_nest_and_run_inside_a_static_graph(graph):
    inner = captured(lambda x: x + 1 if x.sum() > 0 else x - 1)
    y = captured(lambda x: inner(x) * 2)(graph.input([1.0], "x"))
    assert graph.lists(y) + graph.lists(y, x=np.float32([-1])) == [[4], [-4]]


def test_the_switches():
    @paddle.jit.not_to_static
    def as_written(x):
        return x * 2

    function = captured(lambda x: as_written(x) + paddle.in_dynamic_mode())
    assert float(function(tensor([1.0]))) == 2
    paddle.jit.enable_to_static(False)
    try:
        assert float(function(tensor([1.0]))) == 3
    finally:
        paddle.jit.enable_to_static(True)


def test_an_error_in_a_run_names_the_line_that_recorded_its_op():
    lookup = captured(lambda ids: F.embedding(ids, paddle.ones([2, 2])))
    with pytest.raises(ValueError, match=r"out of range[\s\S]*test_capture.py"):
        lookup(paddle.to_tensor([5]))


def test_code_that_is_not_rewritten_never_sees_a_size_of_minus_one(tmp_path):
    @paddle.jit.not_to_static
    def mean(values):
        return values.sum() / values.shape[0] + values.sum() / np.shape(values)[0]

    x, spec = tensor([1.0, -2.0, 5.0]), [InputSpec([None])]
    assert float(captured(lambda x: mean(x[x > 0]))(x)) == 6
    paddle.jit.save(mean, tmp_path / "mean", spec)
    assert float(paddle.jit.load(tmp_path / "mean")(x[::2])) == 6
    assert captured(lambda x: x.strides, input_spec=[InputSpec([2, None])])(x.tile([2, 1])) == [
        3,
        1,
    ]


def test_open_sizes_lose_no_write_through_a_reshape():
    def function(x):
        x.t().reshape([-1])[0] = 9

    static = captured(function, input_spec=[InputSpec([None, None])])
    for shape, total in (([2, 3], 0), ([1, 3], 9)):
        static(x := paddle.zeros(shape))
        assert float(x.sum()) == total


def test_independent_results_each_have_a_backward():
    a, b = tensor([1.0], trains=True), tensor([2.0], trains=True)
    first, second = captured(lambda a, b: (a * a, b.exp().log().tanh() * 0 + b * b))(a, b)
    first.backward()
    second.backward()
    assert [float(a.grad), float(b.grad)] == [2, 4]
    with pytest.raises(RuntimeError, match="second time"):
        first.backward()


class Stashing(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.batch, self.features = nn.Linear(2, 2), {}, []

    def forward(self, batch):
        self.batch = batch
        self.features = [self.fc(self.batch["x"])]
        return self.features[0].sum() * self.batch["weight"]


def test_containers_that_a_layer_keeps_are_each_calls_own():
    def step(layer, value):
        x = tensor([value, 1.0], trains=True)
        loss = layer({"x": x, "weight": 2})
        (loss + layer.features[0].square().sum()).backward()
        assert layer.batch["x"] is x
        return [loss, layer.batch, layer.features, x.grad, layer.fc.weight.grad]

    static, eager = twins(Stashing())
    for value in (1.0, -2.0, 3.0):
        assert_alike(step(static, value), step(eager, value))
    assert static.forward.get_traced_count() == 1


class Remembering(Stashing):
    def forward(self, x):
        total = x + sum(self.features)
        self.features = [x]
        return total


class Extending(Stashing):
    def forward(self, x):
        self.features += [x]
        return sum(self.features)


class Resetting(Stashing):
    def forward(self, x):
        self.features = [1.0]
        return x


@pytest.mark.parametrize("kind", [Remembering, Extending, Resetting])
def test_a_container_that_is_read_first_or_holds_no_tensor_is_not_replaced(kind):
    layer = captured(kind())
    with pytest.raises(paddle.jit.errors.NotCapturable, match="changes self"):
        layer(tensor([1.0]))
    assert layer.features == []


class Assigning(nn.Layer):
    @paddle.no_grad()
    def forward(self, x):
        return x * 2 if x.max() > 1 else -x


def test_a_method_under_no_grad_branches_on_a_tensor():
    layer = Assigning()
    static = captured(lambda x: layer(x) * x)
    for values in ([0.5, 1.0], [0.5, 3.0]):
        x, y = tensor(values, trains=True), tensor(values, trains=True)
        assert_alike(outcome(static, [x], [x]), outcome(lambda x: layer(x) * x, [y], [y]))
    assert static.get_traced_count() == 1


def test_a_returned_argument_has_this_calls_contents():
    static, array = captured(lambda x, sizes, array: (x, sizes, array, array[:1])), np.zeros(2)
    _, sizes, *arrays = static(tensor([1]), [1, 2], array)
    sizes.append(3)
    for each in (array, *arrays):
        each += 5
    _, sizes, whole, part = static(tensor([1]), [1, 2], np.zeros(2))
    assert (sizes, whole.tolist(), part.tolist()) == ([1, 2], [0, 0], [0])
    assert static.get_traced_count() == 1


def test_a_list_is_printed_as_it_was_at_the_time(capsys):
    def printing(x):
        sizes = [1]
        print(sizes, x.shape)
        sizes.append(2)

    captured(printing)(tensor([1]))
    assert capsys.readouterr().out == f"[1] {tensor([1]).shape}\n"


def test_a_mapped_file_is_not_frozen_into_a_recording(tmp_path):
    np.ones(1).tofile(path := str(tmp_path / "numbers"))
    with pytest.raises(RuntimeError, match="calling memmap"):
        captured(lambda x: x + float(np.memmap(path, "float64", "r")[0]))(tensor([1]))


@pytest.mark.parametrize(
    "look",
    [
        lambda hidden, loss: paddle.grad(loss, hidden)[0],
        lambda hidden, loss: (hidden.retain_grads(), loss.backward(), hidden.grad)[2],
        lambda hidden, loss: (hidden.register_hook((seen := []).append), loss.backward(), *seen)[2],
    ],
)
def test_a_part_of_a_results_gradient_is_never_shown(look):
    static = captured(lambda x: (hidden := x * 2, hidden * 3, x * 5))
    hidden, derived, _ = static(tensor([1], trains=True))
    with pytest.raises(NotImplementedError, match="one of its results from another"):
        look(hidden, (hidden + derived).sum())
    hidden, _, apart = static(tensor([1], trains=True))
    assert look(hidden, (hidden * 7 + apart).sum()).tolist() == [7]


def test_the_logs_show_the_new_code_and_why_it_records(capsys):
    def halved(x):
        return x / 2 if x.sum() > 0 else x

    static = captured(halved)
    try:
        paddle.jit.set_code_level(also_to_stdout=True)
        paddle.jit.set_verbosity(1)
        static(tensor([1]))
        out, err = capsys.readouterr()
        assert "_frame.choose(" in out and out in err and err.count("recording ") == 1
        compile(out, "rewritten", "exec")
        paddle.jit.set_verbosity(2)
        static(tensor([1, 2]))
        out, err = capsys.readouterr()
        assert not out and "after a change in the argument x" in err and "pd_op.if" in err
    finally:
        paddle.jit.set_code_level(0)
        paddle.jit.set_verbosity()
    static(tensor([1, 2, 3]))
    assert capsys.readouterr() == ("", "")
    with pytest.raises(TypeError, match="level"):
        paddle.jit.set_verbosity("all")
