import copy
import json
import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.amp import PrecisionPlan, auto_cast, decorate
from oarlock.amp.casting import amp_state
from support import failing_models
from support.failing_models import MODELS, built, diagnosed, tensors
from support.fusing import flags, watching
from support.graphs import building

SAVED = Path(__file__).with_name("version_1.json")
TEXT = SAVED.read_text()
X = np.ones((2, 4), np.float32)
F16, F32 = paddle.float16, paddle.float32


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        h = self.linear(x)
        # fmt: off
        area = (
            (h + 300)  # Capture puts this call on another line than Python does.
            .abs()
            .multiply(h + 300)
        )
        # fmt: on
        return [area, h.multiply(h), h]


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.LayerList([Block(), Block()]), nn.Linear(4, 1)

    def forward(self, x):
        return [*self.blocks[0](x), *self.blocks[1](x), self.head(x)]


@pytest.fixture
def edited(tmp_path):
    def load(**changes):
        (tmp_path / "plan.json").write_text(json.dumps(json.loads(TEXT) | changes))
        return PrecisionPlan.load(tmp_path / "plan.json")

    return load


def wide_results(model, plan, x=None):
    with auto_cast(level=plan.level, plan=plan):
        results = model(paddle.to_tensor(X) if x is None else x)
        results.append(results[2].exp())
    return [at for at, each in enumerate(results) if each.dtype == F32]


def test_a_site_is_one_statement_in_one_layer_in_every_mode():
    plan = PrecisionPlan.load(SAVED)
    model = decorate(Net(), level="O2", plan=plan)
    assert (model.head.weight.dtype, model.head.bias.dtype) == (F32, F16)
    assert wide_results(model, plan) == [0, 6, 7]
    assert wide_results(paddle.jit.to_static(model, full_graph=True), plan) == [0, 6, 7]
    with building() as graph:
        model = decorate(Net(), level="O2", plan=plan)
        assert wide_results(model, plan, graph.input(X)) == [0, 6, 7]


@pytest.mark.parametrize("kind", MODELS)
def test_the_three_modes_agree_under_a_plan(kind, plain_kernels):
    plan, state = diagnosed(kind).plan, {k: v.numpy() for k, v in built(kind).state_dict().items()}
    settings = {"level": "O2", "dtype": kind.half, "plan": plan}
    scale = 1.0 if kind.kind == "gradient_overflow" else 1024.0

    def prepared():
        model = kind()
        model.set_state_dict(state)
        return decorate(model, **settings)

    def loss_of(model, *batch):
        with auto_cast(**settings):
            return model(*batch).astype("float32") * scale

    results = []
    for run in (loss_of, paddle.jit.to_static(loss_of, full_graph=True)):
        model = prepared()
        loss = run(model, *tensors(kind, 0))
        (grad,) = paddle.grad(loss, model.parameters()[0])
        results.append([loss.item(), grad.astype("float32").numpy()])
    with building() as graph:
        model = prepared()
        loss = loss_of(model, *map(graph.input, kind.batch(np.random.default_rng(0))))
        (grad,) = paddle.static.gradients(loss, model.parameters()[0])
        fetch = grad.astype("float32")
        results.append(graph.start().run(loss, fetch))
    (loss, grad), *others = results
    assert np.isfinite(grad).all() and grad.any()
    for other_loss, other_grad in others:
        assert other_loss == pytest.approx(loss, rel=1e-2)
        assert np.abs(other_grad - grad).max() < 0.05 * np.abs(grad).max()


def test_a_plan_holds_in_fused_kernels():
    plan = PrecisionPlan.load(SAVED)
    model = paddle.jit.to_static(decorate(Net(), level="O2", plan=plan), full_graph=True)
    with flags(fusion_min_elements=0), watching() as (kernels, _), auto_cast(level="O2", plan=plan):
        planned, _, h, unplanned, *_ = model(paddle.to_tensor(X))
    assert any("multiply" in each for each in kernels) and unplanned.isinf().all()
    np.testing.assert_allclose(planned.numpy(), (h + 300).astype("float32").square().numpy())


def test_capture_records_again_only_for_another_plan(edited):
    model = paddle.jit.to_static(Net(), full_graph=True)
    assert wide_results(model, PrecisionPlan.load(SAVED)) == [0, 6, 7]
    assert wide_results(model, PrecisionPlan.load(SAVED)) == [0, 6, 7]
    assert model.forward.get_traced_count() == 1
    assert wide_results(model, edited(sites=[{"layer": "head"}])) == [6]


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ({"layer": "blocks.*", "op": "elementwise_mul"}, [0, 1, 3, 4]),
        ({"layer": "blocks.1"}, [3, 4, 5]),
        ({"layer": "*.1.*", "op": "linear"}, [3, 4, 5]),
        ({"layer": "blocks.1", "code": " return [area,h.multiply(h), h ]  # x"}, [4]),
        ({"layer": ""}, [0, 1, 2, 3, 4, 5, 6, 7]),
        ({"layer": None}, [7]),
    ],
)
def test_sites_that_people_write(site, expected, edited):
    assert wide_results(Net(), edited(sites=[site])) == expected


def test_a_model_is_found_inside_a_wrapper_and_after_copying():
    plan = PrecisionPlan.load(SAVED)
    wrapped = decorate(nn.Sequential(Net()), level="O2", plan=plan)
    for twin in (plan, copy.deepcopy(plan), pickle.loads(pickle.dumps(plan))):
        assert twin == plan and wide_results(copy.deepcopy(wrapped), twin) == [0, 6, 7]


def test_a_block_that_is_rebuilt_from_amp_state_keeps_the_plan():
    with auto_cast(level="O2", plan=PrecisionPlan.load(SAVED)), auto_cast(**amp_state()):
        assert Net()(paddle.to_tensor(X))[0].dtype == F32


def test_parts_of_a_decorated_model_can_be_called_alone():
    plan = PrecisionPlan.load(SAVED)
    assert wide_results(decorate(Net(), level="O2", plan=plan).blocks[0], plan) == [0, 3]


def test_it_holds_in_another_process_and_after_the_code_has_moved(tmp_path):
    report = diagnosed(failing_models.BoxAreas)
    report.plan.save(tmp_path / "plan.json")
    source = Path(failing_models.__file__).read_text()
    moved = source.replace("sides[:, 0] * sides[:, 1]", "(sides[:, 0]\n * sides[:, 1])")
    script = f"""\n\n{moved}
plan = paddle.amp.PrecisionPlan.load('plan.json')
nn.Linear(1, 1)  # This shifts the generated names.
model = paddle.amp.decorate(built(BoxAreas), level='O2', plan=plan)
with paddle.amp.auto_cast(level='O2', plan=plan):
    print(model(*tensors(BoxAreas, 0)).item())
"""
    (tmp_path / "train.py").write_text(script)
    printed = subprocess.check_output([sys.executable, "train.py"], cwd=tmp_path)
    expected = built(failing_models.BoxAreas)(*tensors(failing_models.BoxAreas, 0)).item()
    assert float(printed) == pytest.approx(expected, rel=1e-2)

    (tmp_path / "changed.py").write_text(
        source.replace("sides[:, 0] * sides[:, 1]", "sides.prod(1)")
    )
    changed = runpy.run_path(str(tmp_path / "changed.py"))["BoxAreas"]()
    with pytest.raises(ValueError, match="no statement `area = sides"):
        decorate(changed, level="O2", plan=report.plan)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "Other"}, "it is for the class 'Other', and the model is 'Net'"),
        ({"sites": [{"layer": "blocks.2"}]}, "Net has no layer 'blocks.2'"),
        ({"sites": [{"layer": "blocks.0", "code": "x = 1"}]}, "no statement `x = 1`"),
        ({"parameters": ["tail.*"]}, "no parameter or buffer 'tail"),
        ({"dtype": "bfloat16"}, "it is for level='O2', dtype='bfloat16'"),
        ({"level": "O1"}, "this call has level='O2'"),
    ],
)
def test_a_plan_that_does_not_fit_is_an_error_and_changes_nothing(changes, message, edited):
    plan, model = edited(**changes), Net()
    with pytest.raises(ValueError, match=rf"plan\.json does not fit: .*{message}"):
        decorate(model, level="O2", plan=plan)
    assert {each.dtype for each in model.parameters()} == {F32}
    with pytest.raises(ValueError, match=message), auto_cast(level="O2", plan=plan):
        model(paddle.to_tensor(X))
    assert model(paddle.to_tensor(X))[2].dtype == F32


def test_a_plan_that_decorate_was_not_given():
    plan, model = PrecisionPlan.load(SAVED), decorate(Net(), level="O2")
    with pytest.raises(ValueError, match="Pass the plan to decorate too"):
        wide_results(model, plan)
    with pytest.raises(ValueError, match="half already"):
        decorate(model, level="O2", plan=plan)
    with pytest.raises(TypeError, match=r"PrecisionPlan\.load"):
        auto_cast(plan="plan.json")


def test_a_patterns_stars_and_a_statements_depth_cost_little(edited):
    plan = edited(sites=[{"layer": "*s" * 500 + "!", "code": "a" + "+a" * 2000}])
    model = Net()
    model.add_sublayer("s" * 2000, Block())
    with pytest.raises(ValueError, match="has no layer"):
        decorate(model, level="O2", plan=plan)


def test_saving_gives_the_file_of_version_1(tmp_path):
    PrecisionPlan.load(SAVED).save(tmp_path / "plan.json")
    assert (tmp_path / "plan.json").read_text() == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_files_from_windows(encoding, tmp_path):
    text = TEXT.replace('"head', '"层').replace('"O2"', '"o2"').replace("\n", "\r\n")
    (tmp_path / "plan.json").write_bytes(text.encode(encoding))
    plan = PrecisionPlan.load(tmp_path / "plan.json")
    assert (plan.level, plan.parameters, len(plan.sites)) == ("O2", ("层.weight",), 3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (TEXT, "", "the file is empty"),
        (TEXT, f"```json\n{TEXT}```", "remove the Markdown fence"),
        ("oarlock precision", "another", 'its format is "another plan"'),
        (TEXT, "[]", "it is not a plan"),
        (TEXT, "[" * 100_000, "nested too deeply"),
        (TEXT, " " * (5 << 20), "larger than 4 MiB"),
        ('"head.weight"', '"h\xe9ad"', "line 13 is not UTF-8"),
        ('"head.weight"', '"head.weight",', "line 14, column 3: remove the comma"),
        ('"head.weight"', "// none", "JSON has no comments"),
        ('"head.weight"', "'head.weight'", "straight double quotes"),
        ('"head.weight"', "[[1]]", "entry 1 of parameters must be text in quotes, got a list"),
        ('"version": 1', '"version": 3', "its version is 3, and this Oarlock reads 1 and 2"),
        ('"version": 1', '"version": true', "its version is true"),
        ('"parameters"', '"parameter"', 'unknown key "parameter"; did you mean "parameters"'),
        ('"parameters"', '"sites"', 'the key "sites" appears twice'),
        ('"model": "Net",', "", 'lacks the key "model"'),
        ('"float16"', '"fp16"', "dtype must be one of float16, bfloat16"),
        ('"layer": "head", ', "", 'entry 2 of sites lacks the key "layer"'),
        ('"layer": "head"', '"layer": 0', "the layer in entry 2 of sites must be text"),
        ('"exp"', '"multipyl"', 'entry 3 of sites: no op is named "multipyl"; did you mean'),
        ('"exp"', '"reshape"', "reshape is never cast"),
    ],
    ids=lambda each: each[:20],
)
def test_a_mistake_in_the_file_is_named(old, new, message, tmp_path):
    path = tmp_path / "plan.json"
    path.write_bytes(TEXT.replace(old, new).encode("latin-1"))
    with pytest.raises(ValueError) as raised:
        PrecisionPlan.load(path)
    assert str(raised.value).startswith(f"{os.fspath(path)}: ") and message in str(raised.value)


@pytest.mark.parametrize(
    "way", ["plain auto_cast", "no auto_cast", "captured", "copied", "exported"]
)
def test_a_decorated_model_keeps_its_plan(way, edited, tmp_path):
    plan = edited(sites=[each for each in json.loads(TEXT)["sites"] if each["layer"] is not None])
    model, x = decorate(Net(), level="O2", plan=plan), paddle.to_tensor(X, "float16")
    if way == "captured":
        model = paddle.jit.to_static(lambda x, net=model: net(x), full_graph=True)
    elif way == "copied":
        model = pickle.loads(pickle.dumps(model))
    elif way == "exported":
        paddle.jit.save(model, str(tmp_path / "net"), [paddle.static.InputSpec([None, 4], F16)])
        model = paddle.jit.load(str(tmp_path / "net"))
    with auto_cast(way == "plain auto_cast", level="O2"):
        planned, _, h, unplanned, *_ = model(x)
    np.testing.assert_allclose(planned.numpy(), (h + 300).astype("float32").square().numpy())
    assert unplanned.isinf().all() and amp_state() is None


def test_a_site_holds_in_a_direct_call_a_saved_method_and_a_copied_part(edited, tmp_path):
    sites = [{"layer": "", "op": "multiply", "code": json.loads(TEXT)["sites"][0]["code"]}]
    plan, x = edited(model="Block", sites=sites, parameters=[]), paddle.to_tensor(X, "float16")
    outer = decorate(nn.Sequential(block := Block()), level="O2", plan=plan)
    with auto_cast(level="O2", plan=plan):
        areas = [block.forward(x)[0], paddle.jit.to_static(block.forward)(x)[0]]
    areas.append(copy.deepcopy(outer[0])(x)[0])
    paddle.jit.save(block.forward, str(tmp_path / "net"), [paddle.static.InputSpec([None, 4], F16)])
    areas.append(paddle.jit.load(str(tmp_path / "net"))(x)[0])
    assert all(each.isfinite().all() and each.dtype == F32 for each in areas)


def test_a_plan_that_was_found_through_a_method_holds_in_a_call():
    block, x = Block(), paddle.to_tensor(X)
    plan = paddle.amp.diagnose(block, lambda: (block.forward(x)[0] / 9e4).mean(), level="O2").plan
    decorate(block, level="O2", plan=plan)
    with auto_cast(level="O2", plan=plan):
        assert block(x)[0].isfinite().all()


def test_an_export_leaves_all_but_the_sites_to_its_caller(edited, tmp_path):
    plan = edited(sites=json.loads(TEXT)["sites"][:1], parameters=[])
    model = decorate(Net(), level="O2", plan=plan).astype("float32")
    paddle.jit.save(model, str(tmp_path / "net"), [paddle.static.InputSpec([None, 4])])
    with auto_cast(level="O2", use_promote=False):
        results = paddle.jit.load(str(tmp_path / "net"))(paddle.to_tensor(X))
    # Only in half does the other block's area overflow.
    assert results[0].isfinite().all() and results[3].isinf().all()


def test_sites_outside_the_model_need_the_plan_in_auto_cast():
    model = decorate(Net(), level="O2", plan=PrecisionPlan.load(SAVED))
    with pytest.warns(UserWarning, match="give it to auto_cast too"), auto_cast(level="O2"):
        model(paddle.to_tensor(X))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_decorated_model_is_exported_for_float32_input(dtype, tmp_path):
    class Plain(nn.Sequential):
        def forward(self, x):
            assert not paddle.amp.is_autocast_enabled()
            return super().forward(x)

    model = Plain(nn.Conv2D(3, 8, 3), nn.BatchNorm2D(8), nn.Flatten(), nn.Linear(288, 2))
    decorate(model, level="O2", dtype=dtype).eval()
    paddle.jit.save(model, str(tmp_path / "net"), [paddle.static.InputSpec([None, 3, 8, 8])])
    x = paddle.randn([2, 3, 8, 8])
    np.testing.assert_allclose(paddle.jit.load(str(tmp_path / "net"))(x), model(x), atol=1e-5)
