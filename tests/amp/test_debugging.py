import contextlib
import csv
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.amp import debugging
from oarlock.amp.debugging import DebugMode, TensorCheckerConfig
from oarlock.core.eager import run_kernel
from oarlock.core.mode import EAGER
from support.fusing import flags, watching
from support.graphs import building

MODES = ["eager", "captured", "static"]


def next_line():
    return sys._getframe(1).f_lineno + 1


class Root(nn.Layer):
    """At 0 its value is finite and its gradient is not. Below 0 neither is."""

    def __init__(self):
        super().__init__()
        self.gain = self.create_parameter([1], default_initializer=nn.initializer.Constant(1))

    LINE = next_line() + 3

    def forward(self, x):
        scaled = x * self.gain
        root = paddle.sqrt(scaled)
        return (root * 2).sum()


class Guarded(Root):
    @debugging.check_layer_numerics
    def forward(self, x):
        return {"root": [paddle.sqrt(x)]}


@contextlib.contextmanager
def stepping(mode, make, loss=lambda layer, x: layer(x)):
    """Gives a function that runs forward and backward on one number. It is built unchecked."""
    with building() if mode == "static" else contextlib.nullcontext() as graph:
        layer = make()
        if mode == "static":
            value = loss(layer, graph.input([1.0], "x"))
            fetches = [value, *paddle.static.gradients(value, layer.gain)]
            graph.start()
            yield lambda x: graph.run(*fetches, x=np.float32([x]))[0].item()
            return

        def forward(x):
            return loss(layer, x)

        run = paddle.jit.to_static(forward, full_graph=True) if mode == "captured" else forward

        def step(x):
            value = run(paddle.to_tensor([float(x)]))
            value.backward()
            return value.item()

        yield step


@contextlib.contextmanager
def checking(*args, **kwargs):
    debugging.enable_tensor_checker(TensorCheckerConfig(True, *args, **kwargs))
    try:
        yield
    finally:
        debugging.disable_tensor_checker()


def test_check_numerics_gives_paddles_figures(same_as_paddle):
    def figures(paddle):
        tools = paddle.amp.debugging
        rows = ([1, 0, -3, 8], [1, np.nan, np.inf, 0, -2], [1, np.inf, 0], [np.nan], [])
        return [
            tools.check_numerics(
                paddle.to_tensor(np.array(row, dtype)), "op", "x", tools.DebugMode.CHECK_NAN_INF
            )
            for row in rows
            for dtype in ("float16", "float32", "float64")
        ]

    same_as_paddle(figures)


@pytest.mark.parametrize(
    ("mode", "reported"), [(1, ["inf"]), (2, ["large", "inf"]), (3, ["fine", "large", "inf"])]
)
def test_each_debug_mode_prints_more(mode, reported, capsys):
    for name, value in {"fine": 1.0, "large": -1e6, "inf": np.inf}.items():
        debugging.check_numerics(paddle.to_tensor([value, 0]), "op", name, DebugMode(mode))
    printed = capsys.readouterr().out
    assert re.findall(r"tensor=(\w+)", printed) == reported
    assert (
        "[PRECISION] [ERROR] in [device=cpu, op=op, tensor=inf, dtype=fp32], numel=2, num_nan=0, "
        f"num_inf=1, num_zero=1, max=inf, min=0.000000e+00, mean=inf, at {__file__}:"
    ) in printed


@pytest.mark.parametrize("mode", MODES)
def test_a_check_runs_although_nothing_reads_it_even_in_a_branch(mode):
    def loss(layer, x):
        def positive():
            debugging.check_numerics(paddle.log(x - 2), "log", "shifted")
            return x * 1

        paddle.static.nn.cond(x > 1, positive, lambda: x * 2)
        return layer(x)

    with stepping(mode, Root, loss) as step:
        assert step(1) == 2 and step(4) == 4
        with pytest.raises(RuntimeError, match="op=log, tensor=shifted"):
            step(1.5)


@pytest.mark.parametrize("mode", MODES)
def test_the_checker_names_op_line_and_layer_in_both_directions(mode):
    place = re.escape(f"at {__file__}:{Root.LINE}, in the layer root_0")
    with stepping(mode, Root) as step:
        assert np.isnan(step(-1))
        with checking():
            assert step(4) == 4
            with pytest.raises(RuntimeError, match=rf"op=sqrt, .*num_nan=1.*{place}"):
                step(-1)
            with pytest.raises(RuntimeError, match=rf"op=sqrt_grad, .*num_inf=1.*{place}"):
                step(0)
        assert np.isnan(step(-1))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("lists", "reported"),
    [
        ({"checked_op_list": ["sqrt"]}, {"sqrt", "sqrt_grad"}),
        ({"checked_op_list": ["sqrt_grad", "reduce_sum"]}, {"sqrt_grad", "sum"}),
        ({"skipped_op_list": ["elementwise_mul", "sqrt_grad"]}, {"sqrt", "sum"}),
    ],
)
def test_op_lists(mode, lists, reported, capsys):
    with stepping(mode, Root) as step, checking(DebugMode.CHECK_NAN_INF, **lists):
        step(-1)
    assert set(re.findall(r"op=(\w+)", capsys.readouterr().out)) == reported


def test_a_captured_step_stops_before_the_weights_change():
    layer = Root()
    optimizer = paddle.optimizer.SGD(0.1, layer.parameters())

    @paddle.jit.to_static(full_graph=True)
    def step(x):
        layer(x).backward()
        optimizer.step()
        optimizer.clear_grad()

    with checking():
        with pytest.raises(RuntimeError, match="sqrt_grad"):
            step(paddle.zeros([1]))
        assert layer.gain.item() == 1
        step(paddle.ones([1]))
    assert layer.gain.item() == pytest.approx(0.9)


def test_writes_in_place_and_their_gradients_are_checked():
    x = paddle.to_tensor([0.0, 4.0], stop_gradient=False)
    with checking():
        with pytest.raises(RuntimeError, match="op=log_, tensor=x"):
            paddle.zeros([2]).log_()
        root = (x * 1).sqrt_()
        with pytest.raises(RuntimeError, match="op=sqrt__grad"):
            root.sum().backward()


def test_off_leaves_no_trace_and_turning_on_again_records_nothing():
    function, x = paddle.jit.to_static(lambda x: x.exp(), full_graph=True), paddle.ones([2])
    for _ in range(3):
        with checking():
            function(x)
            assert "inspect" in str(function.main_program)
        function(x)
        assert "inspect" not in str(function.main_program)
    assert function.get_traced_count() == 2 and EAGER.apply is run_kernel


def test_checking_changes_no_number():
    def gradients():
        paddle.seed(0)
        model = nn.Sequential(nn.Embedding(9, 4, sparse=True), nn.Dropout(), nn.BatchNorm1D(4))
        with paddle.amp.auto_cast():
            model(paddle.arange(6)).square().exp().sum().backward()
        return [each.grad.tolist() for each in model.parameters() if each.trainable]

    with checking():
        checked = gradients()
    assert checked == gradients()


def test_debug_step_counts_the_calls_that_enable():
    config, raised = TensorCheckerConfig(True, debug_step=[1, 3], stack_height_limit=0), {}
    for step in range(5):
        debugging.enable_tensor_checker(config)
        try:
            paddle.zeros([1]).log()
        except RuntimeError as error:
            raised[step] = __file__ in str(error)
        debugging.disable_tensor_checker()
    assert raised == {1: False, 2: False}
    debugging.enable_tensor_checker(TensorCheckerConfig(False))
    assert paddle.zeros([1]).log().item() == -np.inf


def test_the_flag_turns_checking_on():
    paddle.set_flags({"FLAGS_check_nan_inf": True})
    try:
        with pytest.raises(RuntimeError, match="op=log"):
            paddle.zeros([1]).log()
    finally:
        paddle.set_flags({"FLAGS_check_nan_inf": False})
    assert EAGER.apply is run_kernel


@pytest.mark.parametrize("mode", MODES)
def test_check_layer_numerics(mode):
    with stepping(mode, Guarded, lambda layer, x: layer(x * layer.gain)["root"][0]) as step:
        assert step(4) == 2
        for x, tensor in [(np.nan, "input 0"), (-1, "output['root'][0]"), (0, "input 0@GRAD")]:
            with pytest.raises(RuntimeError, match=re.escape(f"={tensor},") + ".*guarded_0"):
                step(x)


@pytest.mark.parametrize("mode", MODES)
def test_operator_stats(mode, capsys):
    def loss(layer, x):
        with paddle.amp.auto_cast(dtype="bfloat16"):
            return layer(x @ layer.gain + x @ x).exp()

    with stepping(mode, Root, loss) as step, debugging.collect_operator_stats():
        step(1)
        step(2)
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines() if line[:2] == "  "]
    counts = {name.strip(): [*map(int, cells)] for name, *cells in rows}
    assert counts["matmul_v2"] == [0, 4, 0, 0] and counts["matmul_v2_grad"] == [0, 2, 0, 0]
    assert counts["exp"] == counts["exp_grad"] == counts["reduce_sum"] == [0, 0, 2, 0]
    assert EAGER.apply is run_kernel


@pytest.mark.parametrize("mode", ["captured", "static"])
def test_fusion_hides_no_op_from_the_checker(mode, capsys):
    class Classifier(Root):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(1, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 4))

        def forward(self, x):
            logits = self.body((x * self.gain).unsqueeze(0))
            return F.cross_entropy(logits, paddle.zeros([1], "int64"))

    def checked(is_fused):
        with (
            flags(use_fusion=is_fused, fusion_min_elements=0),
            watching() as (kernels, _),
            stepping(mode, Classifier) as step,
        ):
            step(1)
            assert any("+" in each for each in kernels) == is_fused
            with checking(DebugMode.CHECK_ALL):
                step(1)
        return Counter(re.findall(r"op=(\w+).*, at (\S+:\d+)", capsys.readouterr().out))

    seen = checked(is_fused=True)
    assert seen == checked(is_fused=False)
    for op in ("linear", "layer_norm", "gelu", "cross_entropy_with_softmax"):
        assert {op, f"{op}_grad"} <= {name for name, _ in seen}


def table(first, second, path, **options):
    debugging.compare_accuracy(first, second, path, **options)
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_compare_accuracy(tmp_path):
    class Parts(nn.Layer):
        def forward(self, x):
            return [x * 1e5, x * 1e-9, x.tanh()]

    layer = Parts(name_scope="=1+1")
    for dtype, scale in (("float32", 1), ("float16", 8)):
        x = paddle.to_tensor([1.0, 2.0], dtype, stop_gradient=False)
        seed = paddle.full([2], scale, dtype)
        with checking(DebugMode.CHECK_ALL, tmp_path / dtype):
            layer(x)[2].backward(seed)
    paths = (tmp_path / "float32", tmp_path / "float16", tmp_path / "table.csv")
    rows = table(*paths, loss_scale=8)
    assert [(each["verdict"], each["call"]) for each in rows] == [
        ("not finite", "0"),
        ("more zeros", "1"),
    ]
    assert (rows[0]["first_max"], rows[0]["layer"]) == ("200000.0", "'=1+1_0")
    assert table(*paths)[-1]["op"] == "tanh_grad"
    assert len(table(*paths, loss_scale=8, dump_all_tensors=True)) == 4


def test_a_version_1_dump_is_read_and_a_damaged_one_is_named(tmp_path):
    dump = tmp_path / "worker_0.jsonl"
    shutil.copy(Path(__file__).with_name("version_1.jsonl"), dump)
    (row,) = table(tmp_path, tmp_path, tmp_path / "table.csv")
    assert (row["verdict"], row["op"], row["first_min"]) == (
        "not finite in the first",
        "log",
        "-inf",
    )
    dump.write_text(dump.read_text()[:-20])
    with pytest.raises(ValueError, match=r"worker_0\.jsonl, line 2"):
        table(tmp_path, tmp_path, tmp_path / "table.csv")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: debugging.check_numerics(paddle.arange(2), "a", "b"), "floating or complex"),
        (lambda: TensorCheckerConfig(True, 0), "must be a DebugMode"),
        (lambda: TensorCheckerConfig(True, checked_op_list="log"), "list or set of op names"),
        (lambda: TensorCheckerConfig(True, skipped_op_list=["lgo"]), "did you mean"),
        (lambda: TensorCheckerConfig(True, debug_step=[3, 3]), "at least 4"),
        (lambda: debugging.enable_tensor_checker(True), "must be a TensorCheckerConfig"),
        (lambda: debugging.compare_accuracy("absent", "absent", "a.csv"), "absent holds no dump"),
        (lambda: debugging.compare_accuracy("a", "b", "a.xlsx"), "the table is CSV"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError, OSError, UserWarning), match=message):
        call()
