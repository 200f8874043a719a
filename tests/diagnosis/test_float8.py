"""`diagnose(float8=...)`, and plans that move layers into float8 and out of it."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.amp import PrecisionPlan
from oarlock.amp.plans.sites import Site
from support import float8_model

SAVED = Path(__file__).with_name("version_2.json")
WIDTH = 32


class Block(nn.Layer):
    """A loud token has a huge activation, which a norm then hides, as in a language model."""

    def __init__(self, loudness):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH, bias_attr=False)
        self.gains = paddle.to_tensor([[loudness]] + [[1.0]] * 63)

    def forward(self, x):
        return x + F.layer_norm(self.linear(x * self.gains), [WIDTH])


class Net(nn.Layer):
    def __init__(self, *loud):
        super().__init__()
        self.blocks = nn.Sequential(*(Block(1e7 if at in loud else 1.0) for at in range(5)))
        self.head = nn.Linear(WIDTH, 4)

    def forward(self, x):
        return self.head(self.blocks(x))


def problem(*loud):
    paddle.seed(0)
    model, x, labels = Net(*loud), paddle.randn([64, WIDTH]), paddle.randint(4, shape=[64])
    return model, lambda: F.cross_entropy(model(x), labels), x


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("recipe", ["tensor", "block"])
def test_a_sound_model_needs_no_plan(recipe, dtype):
    model, loss_fn, _ = problem()
    report = paddle.amp.diagnose(model, loss_fn, dtype, float8=recipe)
    assert report.verified and not report.plan and not report.findings
    assert list(report.underflow) == [f"blocks.{at}.linear" for at in range(5)]
    assert max(map(max, report.underflow.values())) < 0.01
    in_half = paddle.amp.diagnose(model, loss_fn, dtype)
    assert report.errors.gradient > 2 * in_half.errors.gradient
    assert f"Net is sound in {dtype} at O2 with float8='{recipe}'" in str(report)
    assert "5 of 5 eligible" in report._repr_html_()


def test_zeros_do_not_thin_out_the_share_that_underflows():
    model, loss_fn, x = problem(0)
    x[1::2] = 0
    report = paddle.amp.diagnose(model, loss_fn, "bfloat16", "O1", float8="tensor")
    held = float8_model.scaled((x * model.blocks[0].gains).numpy(), float8_model.E4M3)
    assert report.underflow["blocks.0.linear"].input == pytest.approx((held[::2] == 0).mean())
    assert (held[::2] == 0).mean() > 0.1


@pytest.mark.parametrize("loud", [(0,), (0, 2, 3)])
def test_the_layers_that_underflow_are_found_and_no_others(loud, tmp_path):
    model, loss_fn, x = problem(*loud)
    report = paddle.amp.diagnose(model, loss_fn, "bfloat16", "O1", float8="tensor")
    paths = {f"blocks.{at}.linear" for at in loud}
    assert report.verified and set(report.plan.half_layers) == paths
    assert {(each.kind, each.layer) for each in report.findings} == {
        ("float8_underflow", path) for path in paths
    }
    assert "self.linear(x * self.gains)" in report.findings[0].code
    assert report.errors.gradient > 0.35 > report.errors_with_plan.gradient
    assert "fails in bfloat16" in str(report) and "float8='tensor'):" in str(report)
    held = float8_model.scaled((x * model.blocks[0].gains).numpy(), float8_model.E4M3)
    assert report.underflow["blocks.0.linear"].input == pytest.approx((held == 0).mean())

    def gradients(**options):
        model.clear_gradients()
        with paddle.amp.auto_cast(bool(options), dtype="bfloat16", **options):
            loss_fn().backward()
        return np.concatenate([each.grad.numpy().ravel() for each in model.parameters()])

    report.plan.save(tmp_path / "plan.json")
    exact, plan = gradients(), PrecisionPlan.load(tmp_path / "plan.json")
    planned, plain = (gradients(float8="tensor", plan=each) - exact for each in (plan, None))
    assert np.linalg.norm(planned) < 0.2 * np.linalg.norm(exact) < np.linalg.norm(plain)


def test_a_fault_of_half_and_one_of_float8_are_mended_by_one_plan():
    model, loss_fn, _ = problem(1)
    model.blocks[3].forward = lambda x: x + ((model.blocks[3].linear(x) + 1e3) - 1e3).tanh()
    report = paddle.amp.diagnose(model, loss_fn, "bfloat16", float8="tensor")
    assert report.verified and report.plan.sites
    assert report.plan.half_layers == ("blocks.1.linear",)


def test_a_layer_that_needs_more_digits():
    model, loss_fn, _ = problem()
    block = model.blocks[2]
    block.linear.weight.set_value(block.linear.weight - block.linear.weight.mean(0))
    block.forward = lambda x: x + F.layer_norm(block.linear(x + 20), [WIDTH])
    report = paddle.amp.diagnose(model, loss_fn, "float16", "O1", float8="block")
    assert report.verified
    assert [(x.kind, x.layer) for x in report.findings] == [("float8_rounding", "blocks.2.linear")]


def test_a_layer_that_the_caller_insists_on_is_not_verified():
    model, loss_fn, _ = problem(1)
    lists = {"float8_include": model.blocks[1].linear}
    report = paddle.amp.diagnose(model, loss_fn, "bfloat16", float8="tensor", **lists)
    assert not (report.verified or report.plan) and "float8_include" in str(report)


@pytest.mark.parametrize("is_captured", [False, True])
def test_a_plan_moves_layers_either_way(is_captured):
    (model, _, x), plan = problem(), PrecisionPlan.load(SAVED)
    call = paddle.jit.to_static(lambda x: model(x), full_graph=True) if is_captured else model

    def result(**options):
        with paddle.amp.auto_cast(level="O2", dtype="bfloat16", float8="tensor", **options):
            return call(x).astype("float32")

    lists = {"float8_exclude": model.blocks, "float8_include": [model.blocks[2], model.head]}
    assert paddle.equal_all(result(plan=plan), result(**lists))
    assert not paddle.equal_all(result(plan=plan), result())
    # A site of a plan for half, as older files have, keeps its layer out of float8 too.
    older = PrecisionPlan("Net", "bfloat16", "O2", (Site("blocks.*", "linear"),))
    with paddle.amp.auto_cast(level="O2", dtype="bfloat16", plan=older):
        expected = call(x).astype("float32")
    assert paddle.equal_all(result(plan=older), expected)


def test_saving_gives_the_file_of_version_2(tmp_path):
    plan = pickle.loads(pickle.dumps(PrecisionPlan.load(SAVED)))
    plan.save(tmp_path / "plan.json")
    assert (tmp_path / "plan.json").read_text() == SAVED.read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 2', '"version": 1', 'the key "float8" needs "version": 2'),
        ('"tensor"', '"rows"', "float8 must be one of tensor, block"),
        ('"blocks.*"', '"head"', "is in both half_layers and float8_layers"),
    ],
)
def test_mistakes_in_a_file(old, new, message, tmp_path):
    (tmp_path / "plan.json").write_text(SAVED.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        PrecisionPlan.load(tmp_path / "plan.json")


def test_a_plan_must_fit_the_recipe_and_the_model():
    (model, _, x), plan = problem(), PrecisionPlan.load(SAVED)
    settings = {"level": "O2", "dtype": "bfloat16"}
    with pytest.raises(ValueError, match="it is for float8='tensor'"):
        paddle.amp.auto_cast(**settings, plan=plan, float8="block")
    misfit = paddle.amp.auto_cast(**settings, plan=replace(plan, half_layers=("stem",)))
    with pytest.raises(ValueError, match="has no layer 'stem'"), misfit:
        model(x)
