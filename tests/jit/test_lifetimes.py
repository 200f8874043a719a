"""A static function keeps no model alive that was only passed to it."""

import copy
import dataclasses
import gc
import weakref

import pytest

import oarlock as paddle
from oarlock import nn
from support.capturing import captured


@dataclasses.dataclass
class Holder:
    model: nn.Layer


class Cyclic(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.register_forward_post_hook(self.doubled)

    def doubled(self, layer, inputs, y):
        return y * 2


def trained(model, optimizer, x):
    model(x).sum().backward()
    optimizer.step()
    optimizer.clear_grad()


TEACHER = nn.Linear(2, 2)
CALLS = {
    "alone": (lambda model, x: model(x), lambda model: [model]),
    "in a list": (lambda models, x: models[0](x), lambda model: [[model]]),
    "in an object": (lambda holder, x: holder.model(x), lambda model: [Holder(model)]),
    "a method": (lambda forward, x: forward(x), lambda model: [model.forward]),
    "a closure": (lambda forward, x: forward(x), lambda model: [lambda x: model(x)]),
    "a parameter": (lambda weight, x: x @ weight, lambda model: [model.weight]),
    "returned": (lambda model, x: (model(x), model), lambda model: [model]),
    "after another": (lambda a, b, x: b(a(x)), lambda model: [TEACHER, model]),
    "trained": (trained, lambda x: [x, paddle.optimizer.Adam(parameters=x.parameters())]),
}
MODELS = {
    "plain": lambda: nn.Linear(2, 2),
    "cyclic": Cyclic,
    "static": lambda: captured(nn.Linear(2, 2)),
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("how", CALLS)
def test_a_model_is_recorded_once_and_freed_with_its_last_reference(how, kind):
    function, arguments_for = CALLS[how]
    static, model = captured(function), MODELS[kind]()
    arguments, weight = arguments_for(model), weakref.ref(model.weight)
    for _ in range(3):
        static(*arguments, paddle.ones([1, 2]))
        gc.collect(1)
    assert static.get_traced_count() == 1
    del model, arguments
    gc.collect()
    assert weight() is None


def test_a_model_that_ran_eagerly_is_freed_too():
    static, model = paddle.jit.to_static(lambda model, x: model(x).numpy()), Cyclic()
    with pytest.warns(match="runs eagerly"):
        static(model, paddle.ones([1, 2]))
    weight = weakref.ref(model.weight)
    del model
    gc.collect()
    assert weight() is None


def test_a_new_model_at_an_old_address_and_a_copy_get_their_own_recordings():
    static, x = captured(lambda model, x: model(x)), paddle.ones([1, 2])
    for _ in range(3):
        model = Cyclic()
        assert static(model, x).tolist() == model(x).tolist()
        model = copy.deepcopy(model)
        model.bias.set_value([1.0, 2.0])
        assert static(model, x).tolist() == model(x).tolist()
        del model


def test_saving_uses_the_latest_model_while_that_lives(tmp_path):
    static, model, x = captured(lambda model, x: model(x)), nn.Linear(2, 2), paddle.ones([1, 2])
    static(model, x)
    paddle.jit.save(static, tmp_path / "model")
    assert paddle.jit.load(tmp_path / "model")(x).tolist() == model(x).tolist()
    del model
    gc.collect()
    with pytest.raises(ValueError, match="is gone, so it needs an input_spec"):
        paddle.jit.save(static, tmp_path / "model")
