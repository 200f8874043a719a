"""State follows its layer, although generated names follow the order of building."""

import copy
import io
import warnings
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from oarlock.core.errors import OarlockWarning
from oarlock.optimizer import AdamW, Momentum
from support.real_paddle import plain

# Each is a cycle of the other, which a swap that is made twice would not restore.
SAVED, REBUILT = "abc", "bca"


def built(paddle, order, wide="", size=2):
    with paddle.utils.unique_name.guard():
        model = paddle.nn.Layer()
        for name in order:
            layer = paddle.nn.Linear(size, size * (1 + (name in wide)), bias_attr=False)
            model.add_sublayer(name, layer)
    return model


def pair(order, wide=""):
    model = built(paddle, order, wide)
    return model, Momentum(parameters=model.parameters())


def step(model, optimizer):
    sum((at + 1) * getattr(model, x).weight.sum() for at, x in enumerate("abc")).backward()
    optimizer.step()
    optimizer.clear_grad()
    return model, optimizer


def velocities(model, optimizer):
    return [optimizer._state.find(getattr(model, x).weight).slots[0].max().item() for x in "abc"]


def through_a_file(state, return_numpy=False, **options):
    paddle.save(state, buffer := io.BytesIO(), **options)
    buffer.seek(0)
    return paddle.load(buffer, return_numpy=return_numpy, safetensors="safetensors" in options)


def rewritten_by_another_process(weights):
    (other := built(paddle, "cab", "b" * (weights["b.weight"].shape[1] > 2))).set_state_dict(
        weights
    )
    return through_a_file(other.state_dict())


ROUTES = {
    "pickle": through_a_file,
    "nested": lambda state: through_a_file([{"state": state}], protocol=2)[0]["state"],
    "arrays": lambda state: through_a_file(state, return_numpy=True),
    "safetensors": lambda state: through_a_file(state, safetensors=True),
    "converted": lambda state: through_a_file(through_a_file(state, True, safetensors=True)),
    "copy": copy.deepcopy,
}
NAMELESS = {
    "numpy": plain,
    "library": lambda state: safetensors.numpy.load(safetensors.numpy.save(plain(state))),
    "rewritten": rewritten_by_another_process,
}


@pytest.mark.parametrize("wide", ["", "b"])
@pytest.mark.parametrize("is_model_first", [True, False])
def test_whatever_the_routes_and_the_order_of_loading(is_model_first, wide):
    weights, state = (each.state_dict() for each in step(*pair(SAVED, wide)))
    for weights_by in (ROUTES | NAMELESS).values():
        for state_by in ROUTES.values():
            model, optimizer = pair(REBUILT, wide)
            loads = [(model, weights_by(weights)), (optimizer, state_by(state))]
            for part, saved in loads if is_model_first else reversed(loads):
                part.set_state_dict(saved)
            assert velocities(model, optimizer) == [1, 2, 3]
    optimizer.set_state_dict(through_a_file(optimizer.state_dict()))
    assert velocities(model, optimizer) == [1, 2, 3]


@pytest.mark.parametrize("wide", ["", "b"])
@pytest.mark.parametrize("how", ["model first", "optimizer first", "arrays", "Model"])
def test_paddles_files_go_by_the_weights_names(how, wide, real_paddle, tmp_path):
    def train(paddle, prefix, wide):
        model = paddle.nn.LayerDict(
            {x: paddle.nn.Linear(2, 2 + 2 * (x in wide), bias_attr=False) for x in "abc"}
        )
        optimizer = paddle.optimizer.Momentum(parameters=model.parameters())
        sum((at + 1) * model[x].weight.sum() for at, x in enumerate("abc")).backward()
        optimizer.step()
        paddle.save(model.state_dict(), prefix + ".pdparams")
        paddle.save(optimizer.state_dict(), prefix + ".pdopt")

    real_paddle(train, prefix := str(tmp_path / "run"), wide)
    model, optimizer = pair(REBUILT, wide)
    if how == "Model":
        (whole := paddle.Model(model)).prepare(optimizer)
        whole.load(prefix)
    else:
        loads = [(model, ".pdparams"), (optimizer, ".pdopt")]
        with warnings.catch_warnings():
            if how == "optimizer first":
                warnings.filterwarnings("ignore", "the state's shapes are in another order")
                loads.reverse()
            for part, suffix in loads:
                part.state_dict()  # As toolkits do, to compare the keys.
                part.set_state_dict(paddle.load(prefix + suffix, return_numpy=how == "arrays"))
    assert velocities(model, optimizer) == [1, 2, 3]


FORMATS = [("float32", "float32"), ("float16", "residual"), ("int8", "stochastic")]


class Half:
    def __init__(self, order, moments, masters):
        self.model = built(paddle, order, size=64)
        self.optimizer = AdamW(
            parameters=self.model.parameters(), moment_dtype=moments, master_weights=masters
        )
        paddle.amp.decorate(self.model, self.optimizer, "O2", "bfloat16")

    def train(self, steps):
        for _ in range(steps):
            weights = [getattr(self.model, x).weight.astype("float32") for x in "abc"]
            sum((each ** (at + 2)).sum() for at, each in enumerate(weights)).backward()
            self.optimizer.step()
            self.optimizer.clear_grad()
        return plain(self.model.state_dict())

    def state(self):
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}


@pytest.mark.usefixtures("plain_kernels")
@pytest.mark.parametrize("formats", FORMATS, ids="-".join)
@pytest.mark.parametrize("how", ["bare state first", "fresh", "in place", "in place, then set"])
def test_narrow_state_and_masters_resume_exactly(how, formats, tmp_path):
    first, second = Half(SAVED, *formats), Half(REBUILT, *formats)
    first.train(2)
    if how == "bare state first":
        second.optimizer.set_state_dict(bare(first.optimizer.state_dict()))
        second.model.set_state_dict(through_a_file(first.model.state_dict()))
    else:
        dist.save_state_dict(first.state(), tmp_path)
        second.train(how != "fresh")
        dist.load_state_dict(state := second.state(), tmp_path)
        # float16 moments are given as copies.
        if how != "in place" or formats[0] == "float16":
            second.model.set_state_dict(state["model"])
            second.optimizer.set_state_dict(state["optimizer"])
    np.testing.assert_equal(second.train(3), first.train(3))


def bare(state):
    """As an earlier release, or Paddle, would have saved it."""
    if isinstance(state, dict):
        return {key: bare(each) for key, each in state.items()}
    return state.clone() if isinstance(state, paddle.Tensor) else state


@pytest.mark.parametrize("has_stepped", [False, True])
def test_a_distributed_checkpoint_without_paths_goes_by_the_weights_names(has_stepped, tmp_path):
    old, state = step(*pair(SAVED))
    dist.save_state_dict({"m": old.state_dict(), "o": bare(state.state_dict())}, tmp_path)
    model, optimizer = step(*pair(REBUILT)) if has_stepped else pair(REBUILT)
    dist.load_state_dict(state := {"m": model.state_dict(), "o": optimizer.state_dict()}, tmp_path)
    model.set_state_dict(state["m"])
    optimizer.set_state_dict(state["o"])
    assert velocities(model, optimizer) == [1, 2, 3]


def test_state_that_has_been_trained_with_stays_where_it_is():
    old, state = step(*pair(SAVED))
    model, optimizer = pair(SAVED)
    optimizer.set_state_dict(bare(state.state_dict()))
    before = velocities(*step(model, optimizer))
    model.set_state_dict(rewritten_by_another_process(old.state_dict()))
    assert velocities(model, optimizer) == before


def test_state_goes_with_weights_that_the_user_has_moved():
    weights, state = (through_a_file(each.state_dict()) for each in step(*pair(SAVED)))
    weights["a.weight"], weights["b.weight"] = weights["b.weight"], weights["a.weight"]
    model, optimizer = pair(SAVED)
    optimizer.set_state_dict(state)
    model.set_state_dict(weights)
    assert velocities(model, optimizer) == [2, 1, 3]


def test_wrappers_and_tied_weights_change_nothing():
    old, optimizer = step(*pair(SAVED))
    old.tied = old.a
    wrapper = nn.Sequential(old)
    state = through_a_file(optimizer.state_dict())
    model, optimizer = pair(REBUILT)
    model.tied = model.a
    wrapper = paddle.DataParallel(model)
    optimizer.set_state_dict(state)
    assert velocities(wrapper._layers, optimizer) == [1, 2, 3]


def test_layers_with_no_model_around_them_go_by_their_weights_names():
    def loose(order):
        model = built(paddle, order)
        layers = {name: getattr(model, name) for name in "abc"}
        return layers, Momentum(parameters=model.parameters())

    (old, first), (new, second) = loose(SAVED), loose(REBUILT)
    sum((at + 1) * each.weight.sum() for at, each in enumerate(old.values())).backward()
    first.step()
    second.set_state_dict(through_a_file(first.state_dict()))
    for name, each in new.items():
        each.set_state_dict(ROUTES["safetensors"](old[name].state_dict()))
    assert [second._state.find(x.weight).slots[0].max().item() for x in new.values()] == [1, 2, 3]


def test_a_guess_says_so():
    state = bare(step(*pair(SAVED, "b"))[1].state_dict())
    with pytest.warns(OarlockWarning, match="another order.*goes by shape"):
        pair(REBUILT, "b")[1].set_state_dict(state)


def test_an_average_follows_its_layers_too():
    models = [built(paddle, order) for order in (SAVED, REBUILT)]
    old, new = (paddle.static.ExponentialMovingAverage(parameters=x.parameters()) for x in models)
    old.update()
    new.set_state_dict(through_a_file(old.state_dict()))
    with old.apply(), new.apply():
        np.testing.assert_equal(*(plain(each.state_dict()) for each in models))


@pytest.mark.parametrize("suffix", [".pdopt", ".safetensors"])
def test_the_files_with_provenance_of_version_1_still_load(suffix):
    path = Path(__file__).with_name(f"with_provenance_version_1{suffix}")
    model, optimizer = pair(REBUILT)
    optimizer.set_state_dict(paddle.load(path, safetensors=suffix == ".safetensors"))
    assert velocities(model, optimizer) == [1, 2, 3]


class Summing(paddle.optimizer.Optimizer):
    def _create_accumulators(self, block, parameters):
        for each in parameters:
            self._add_accumulator("total", each)

    def _append_optimize_op(self, block, pair):
        self._get_accumulator("total", pair[0]).add_(pair[1])


@pytest.mark.parametrize("how", ["paths", "model first", "optimizer first"])
def test_a_subclasss_own_accumulators_follow_their_layers(how):
    first, model = built(paddle, SAVED), built(paddle, REBUILT)
    trained, optimizer = (Summing(0.1, each.parameters()) for each in (first, model))
    weights, state = (through_a_file(each.state_dict()) for each in step(first, trained))
    loads = {
        "paths": [(optimizer, state)],
        "model first": [(model, weights), (optimizer, plain(state))],
        "optimizer first": [(optimizer, plain(state)), (model, weights)],
    }
    for part, saved in loads[how]:
        part.set_state_dict(saved)
    totals = [optimizer._get_accumulator("total", getattr(model, x).weight) for x in "abc"]
    assert [each.max().item() for each in totals] == [1, 2, 3]


@pytest.mark.parametrize("trains_between", [False, True])
def test_a_static_graphs_state_moves_when_the_weights_come_second(trains_between):
    weights, state = (through_a_file(each.state_dict()) for each in step(*pair(SAVED)))
    static = paddle.static
    paddle.enable_static()
    try:
        main, startup, executor = static.Program(), static.Program(), static.Executor()
        with static.scope_guard(static.Scope()):
            with static.program_guard(main, startup):
                model, optimizer = built(paddle, REBUILT), Momentum(momentum=1.0)
                optimizer.minimize(0 * sum(each.sum() for each in model.parameters()))
            executor.run(startup)
            with warnings.catch_warnings(action="ignore"):
                optimizer.set_state_dict(plain(state))
            if trains_between:
                executor.run(main)
            model.set_state_dict(weights)
            slots = [optimizer._state.find(getattr(model, x).weight).slots[0] for x in "abc"]
            found = [np.array(each.get_tensor()).max() for each in slots]
    finally:
        paddle.disable_static()
    assert found == ([3, 1, 2] if trains_between else [1, 2, 3])
