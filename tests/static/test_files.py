import json
from pathlib import Path

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn, static
from oarlock.core.errors import OarlockWarning
from oarlock.exchange.signatures import WRITERS
from support.graphs import building

VERSION_1 = Path(__file__).with_name("version_1")
X = np.float32([[1, 2], [3, 5], [-1, 0]])


def model(graph):
    x, network = (
        graph.input(X, "x", [-1, 2]),
        nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2), nn.Dropout(0.0)),
    )
    hidden = network(x)
    out = static.nn.cond(
        hidden.sum() > -1e3, lambda: hidden * paddle.to_tensor([1.0, 2.0]), lambda: x
    )
    _, optimizer = paddle.amp.decorate(network, paddle.optimizer.Adam(0.1))
    loss = (out - graph.input(X[::-1].copy(), "y")).square().mean()
    paddle.amp.GradScaler(init_loss_scaling=8, incr_every_n_steps=3).minimize(optimizer, loss)
    return x, out, loss


def test_training_resumes_to_the_same_bits_without_the_startup_program(tmp_path):
    with building() as graph, paddle.utils.unique_name.guard():
        loss = model(graph)[-1]
        graph.start().run(), graph.run()
        static.save(graph.main, tmp_path / "new" / "model")
        expected = [graph.lists(loss, "loss_scaling_0") for _ in range(3)]
    with building() as graph, paddle.utils.unique_name.guard():
        loss = model(graph)[-1]
        static.load(graph.main, str(tmp_path / "new" / "model"), graph.executor)
        assert [graph.lists(loss, "loss_scaling_0") for _ in range(3)] == expected
    assert sorted(each.suffix for each in (tmp_path / "new").iterdir()) == [
        ".json",
        ".pdopt",
        ".pdparams",
    ]


def test_files_that_do_not_fit_change_nothing(graph, tmp_path):
    first, second = nn.Linear(1, 1), nn.Linear(1, 1)
    graph.start()
    static.save(graph.main, tmp_path / "model")
    state = static.load_program_state(tmp_path / "model")
    first.bias.set_value([5])
    with pytest.raises(ValueError, match=r"linear_1\.b_0 has shape \[1\]"):
        static.set_program_state(graph.main, state | {second.bias.name: np.ones(2)})
    nn.Linear(1, 1)
    with pytest.raises(ValueError, match=r"lack \[.*linear_2"):
        static.load(graph.main, tmp_path / "model")
    assert float(first.bias) == 5
    static.load(graph.main, tmp_path / "model", var_list=[first.bias])
    assert float(first.bias) == 0


def test_real_paddle_loads_our_weights(graph, tmp_path, real_paddle):
    layer = nn.Linear(2, 2)
    graph.start()
    static.save(graph.main, tmp_path / "model")
    theirs = real_paddle("lambda paddle, path: paddle.load(path)", str(tmp_path / "model.pdparams"))
    np.testing.assert_array_equal(theirs["linear_0.w_0"], layer.weight)


def infer(prefix, **feed):
    with static.scope_guard(static.Scope()):
        program, names, fetches = static.load_inference_model(prefix, static.Executor())
        assert names == list(feed)
        return static.Executor().run(program, feed, fetches)


@pytest.fixture
def saved(tmp_path):
    with building() as graph:
        x, out, loss = model(graph)
        graph.start().run()
        static.save_inference_model(tmp_path / "model", [x], [out], graph.executor)
        with pytest.raises(ValueError, match="depend on 'y'"):
            static.save_inference_model(tmp_path / "model", x, loss, graph.executor)
        expected = graph.executor.run(graph.main.clone(for_test=True), {"x": X[:1]}, [out])
    return tmp_path / "model", expected


def test_an_inference_model_is_pruned_in_eval_mode_and_needs_no_source(saved):
    prefix, expected = saved
    np.testing.assert_allclose(infer(prefix, x=X[:1]), expected, 1e-6)
    assert "_moment" not in Path(f"{prefix}.json").read_text()


@pytest.fixture
def in_our_dialect(monkeypatch, request):
    monkeypatch.delitem(WRITERS, "linear")
    with pytest.warns(OarlockWarning, match=r"no form for linear at .*test_files\.py:\d+"):
        prefix, expected = request.getfixturevalue("saved")
    np.testing.assert_array_equal(infer(prefix, x=X[:1]), expected)
    return prefix


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda state: {}, "lacks"),
        (lambda state: {name: each[None] for name, each in state.items()}, "has shape"),
        (lambda state: {name: each > 0 for name, each in state.items()}, "the value is .*bool"),
    ],
)
def test_another_programs_weights_are_an_error_that_names_both_files(in_our_dialect, damage, words):
    weights = f"{in_our_dialect}.pdiparams"
    paddle.save(damage(paddle.load(weights)), weights)
    with pytest.raises(ValueError, match=rf"model\.pdiparams .*model\.json: .*{words}"):
        infer(in_our_dialect)


def test_models_in_one_scope_keep_their_own_weights(tmp_path):
    for factor in (2, 3, 4):
        with building() as graph, paddle.utils.unique_name.guard():
            x, layer = graph.input([[1.0]], "x"), nn.Linear(1, 1)
            layer.weight.set_value([[factor]])
            graph.start()
            static.save_inference_model(tmp_path / str(factor), x, layer(x))
    with static.scope_guard(scope := static.Scope()):
        programs = []
        for factor in (2, 3, 4):
            program, _, fetches = static.load_inference_model(tmp_path / str(factor))
            programs += [(program, fetches), (program.clone(), fetches)]
        found = [static.Executor().run(k, {"x": [[1.0]]}, v)[0].item() for k, v in programs]
    assert found == [2, 2, 3, 3, 4, 4]
    assert np.array(scope.find_var("linear_0.w_0").get_tensor()).item() == 4


def test_loading_a_model_again_resets_its_weights_and_warns(saved):
    with static.scope_guard(static.Scope()):
        for _ in range(2):
            program = static.load_inference_model(saved[0])[0]
        static.set_program_state(
            program, {k: v.numpy() + 1 for k, v in program.state_dict().items()}
        )
        with pytest.warns(OarlockWarning, match="scope_guard"):
            static.load_inference_model(saved[0])


def test_an_intermediate_value_can_be_the_feed(graph, tmp_path):
    hidden = graph.input([1.0]).exp()
    static.save_inference_model(tmp_path / "model", hidden, hidden * 2, graph.executor)
    assert infer(tmp_path / "model", **{hidden.name: [4]}) == [8]


@pytest.mark.parametrize("name", ["x): raise SystemExit #", "'\"\nraise SystemExit\n", "../../x"])
def test_names_in_a_file_are_neither_code_nor_paths(graph, tmp_path, name):
    layer = nn.Linear(1, 1, paddle.ParamAttr(f"{name}.w", nn.initializer.Constant(3.0)))
    x = graph.input([[1.0]], name)
    out = static.nn.cond(x.sum() > 0, lambda: layer(x), lambda: x)
    folder = tmp_path / "a" / "b"
    static.save_inference_model(folder / "model", x, out, graph.start().executor)
    assert infer(folder / "model", **{name: [[2]]})[0].tolist() == [[6]]
    assert {each.parent for each in tmp_path.rglob("*") if each.is_file()} == {folder}


def test_a_file_of_version_1_still_loads():
    """It computes `cond(sum(x) > 0, x @ w + [1, 2], x[:, ::-1])`, where w is all threes."""
    assert infer(VERSION_1, x=[[1, 2]])[0].tolist() == [[10, 11]]
    assert infer(VERSION_1, x=[[1, -2]])[0].tolist() == [[-2, 1]]


def first_op(document, name):
    return next(op for op in document["block"]["ops"] if op["op"] == name)


def nest_branches(document, depth):
    names = first_op(document, "pd_op.if")["arguments"]
    for _ in range(depth):
        branch = {
            "op": "pd_op.if",
            "arguments": dict.fromkeys(names),
            "blocks": [document["block"]],
        }
        document["block"] = {"args": [], "kwargs": {}, "ops": [branch]}


@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda d: d.update(version=2), "version 2"),
        (lambda d: d.pop("block"), "damaged"),
        (lambda d: first_op(d, "pd_op.linear").update(op="os.system"), "no op 'os.system'"),
        (lambda d: first_op(d, "pd_op.linear")["arguments"].update(x={"value": 999}), "damaged"),
        (
            lambda d: first_op(d, "pd_op.linear")["arguments"].update(x={"eval": "1"}),
            "cannot be 'eval'",
        ),
        (lambda d: first_op(d, "pd_op.linear")["arguments"].pop("bias"), "takes"),
        (lambda d: first_op(d, "pd_op.if")["results"].clear(), "damaged|results"),
        (
            lambda d: first_op(d, "pd_op.linear")["results"][0].update(shape=[2**40] * 2),
            "too large",
        ),
        (lambda d: first_op(d, "pd_op.linear").update(op="pd_op.exp" + "_grad" * 9999), "longer"),
        (lambda d: nest_branches(d, 129), "nested more than 128"),
    ],
)
def test_a_damaged_program_is_an_error_that_names_the_file(in_our_dialect, damage, words):
    path = Path(f"{in_our_dialect}.json")
    damage(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=rf"model\.json: .*({words})"):
        infer(in_our_dialect)


@pytest.mark.parametrize(
    "text", [b"", b'{"format": "oar', b"\xff\xfe\x00", b"[" * 100_000, b"[1]"], ids=len
)
def test_so_is_a_file_that_is_no_program(tmp_path, text):
    (tmp_path / "model.json").write_bytes(text)
    with pytest.raises(ValueError, match=r"cannot load .*model\.json"):
        infer(tmp_path / "model")
