import copy
import pickle

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.amp import GradScaler, auto_cast, decorate
from oarlock.optimizer import SGD, Adam, AdamW, Momentum
from support.real_paddle import plain
from support.training import floats, loss_with_gradient, master_of, scaled_step


def dtypes(layer):
    return {each.dtype for each in layer.parameters()}


def one_weight(value, kind=SGD, rate=1.0, **options):
    layer = nn.Linear(1, 1, nn.initializer.Constant(value), bias_attr=False)
    return decorate(layer, kind(rate, parameters=layer.parameters()), "O2", **options)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_norm_layers_stay_in_float32_as_in_paddle(dtype):
    half, wide = getattr(paddle, dtype), paddle.float32
    wide_for_float16 = wide if dtype == "float16" else half
    expected = {
        nn.Linear(2, 2): half,
        nn.Embedding(2, 2): half,
        nn.GroupNorm(1, 2): half,
        nn.BatchNorm(2): wide,
        nn.BatchNorm2D(2): wide,
        nn.LayerNorm(2): wide_for_float16,
        nn.InstanceNorm1D(2): wide_for_float16,
    }
    model = nn.Sequential(*expected)
    model.register_buffer("mask", paddle.ones([2]))
    model.register_buffer("ids", paddle.arange(2))
    assert decorate(model, level="O2", dtype=dtype) is model
    assert {layer: dtypes(layer) for layer in expected} == {k: {v} for k, v in expected.items()}
    assert (model.mask.dtype, model.ids.dtype) == (paddle.float32, paddle.int64)


def test_each_argument_comes_back_in_the_form_it_was_given():
    models = [nn.Linear(1, 1), nn.Linear(1, 1)]
    optimizers = [SGD(parameters=each.parameters()) for each in models]
    assert decorate(models, optimizers[0], "O2") == (models, optimizers[0])
    assert decorate(models[0], optimizers, "O2") == (models[0], optimizers)
    assert dtypes(models[1]) == {paddle.float16}


def test_a_convolution_network_trains_with_default_arguments():
    model = nn.Sequential(
        nn.Conv2D(3, 4, 3),
        nn.BatchNorm2D(4),
        nn.ReLU(),
        nn.AdaptiveAvgPool2D(1),
        nn.Flatten(),
        nn.Linear(4, 2),
    )
    optimizer, scaler = SGD(0.1, model.parameters()), GradScaler()
    assert decorate(model, optimizer) == (model, optimizer) and dtypes(model) == {paddle.float32}
    before = model[0].weight.numpy()
    with auto_cast():
        output = model(paddle.randn([8, 3, 6, 6]))
        loss = nn.functional.mse_loss(output, paddle.zeros([8, 2])) / 4
    scaled_step(scaler, optimizer, loss)
    assert output.dtype == paddle.float16 and (model[0].weight.numpy() != before).any()


def test_an_excluded_instance_protects_its_subtree_and_a_class_only_its_own_weights():
    class Outer(nn.Layer):
        def __init__(self):
            super().__init__()
            self.own, self.inner = self.create_parameter([1]), nn.Linear(1, 1)

    by_class, by_instance = Outer(), Outer()
    decorate(by_class, level="O2", excluded_layers=Outer)
    decorate(nn.Sequential(by_instance), level="O2", excluded_layers=[by_instance])
    assert (by_class.own.dtype, dtypes(by_class.inner)) == (paddle.float32, {paddle.float16})
    assert dtypes(by_instance) == {paddle.float32}


def test_tied_weights_and_hooks_survive():
    first, second, seen = nn.Linear(2, 2), nn.Linear(2, 2), []
    weight = second.weight = first.weight
    weight.register_hook(lambda grad: seen.append(grad.dtype))
    model = decorate(nn.Sequential(first, second), level="O2")
    model(paddle.ones([1, 2], "float16")).sum().backward()
    assert first.weight is second.weight is weight and seen == [paddle.float16]


@pytest.mark.parametrize("optimizer_comes_later", [False, True])
def test_masters_start_from_the_float32_originals(optimizer_comes_later):
    layer, optimizer = one_weight(1.0001, rate=0.0)
    if optimizer_comes_later:
        layer = decorate(nn.Linear(1, 1, nn.initializer.Constant(1.0001), False), level="O2")
        optimizer = SGD(0.0, layer.parameters())
    layer.weight.sum().backward()
    optimizer.step()
    assert float(layer.weight) == 1 and master_of(optimizer, layer.weight) == np.float32(1.0001)


def test_master_weight_false_keeps_no_master():
    layer, optimizer = one_weight(1.0, Adam, master_weight=False)
    layer.weight.sum().backward()
    optimizer.step()
    assert "master_weights" not in optimizer.state_dict() and float(layer.weight) < 0.01


@pytest.mark.parametrize("master_grad, first", [(True, "float32"), (False, "float16")])
@pytest.mark.parametrize("copier", [lambda model: model, copy.deepcopy])
def test_master_grad_makes_even_the_first_gradient_float32(master_grad, first, copier):
    layer, optimizer = copier(one_weight(0.0, master_grad=master_grad))
    for _ in range(2):
        optimizer.clear_grad()
        loss_with_gradient(layer.weight, 2048).backward()
        assert layer.weight.grad.dtype is getattr(paddle, first)
        for _ in range(11):
            loss_with_gradient(layer.weight, 1).backward()
        assert float(layer.weight.grad) == 2059


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_save_dtype_gives_copies_that_load_again(level):
    layer = decorate(nn.Linear(2, 2), level=level, save_dtype="float32")
    layer = pickle.loads(pickle.dumps(decorate(layer, level=level, save_dtype="float64")))
    state = layer.state_dict()
    assert [(each.dtype, each.name) for each in state.values()] == [
        (paddle.float64, each.name) for each in layer.parameters()
    ]
    layer.set_state_dict({key: each * 0 + 3 for key, each in state.items()})
    assert (floats(layer.weight) == 3).all() and layer.weight.dtype != paddle.float64


class TestLoadingBehindMasters:
    @pytest.fixture
    def trained(self):
        layer, optimizer = one_weight(1.0, Momentum, 1e-4, save_dtype="float32")
        layer.weight.sum().backward()
        optimizer.step()
        optimizer.set_lr(0.0)
        return layer, optimizer

    @pytest.mark.parametrize("dtype", ["float16", "float32"])
    def test_weights_loaded_alone_outrank_the_old_masters(self, trained, dtype):
        layer, optimizer = trained
        layer.set_state_dict({"weight": paddle.full([1, 1], 7.0, dtype)})
        optimizer.step()
        assert float(layer.weight) == master_of(optimizer, layer.weight) == 7

    def test_so_does_any_other_write(self, trained):
        layer, optimizer = trained
        layer.weight.detach()[0] = 7.0
        optimizer.step()
        assert float(layer.weight) == 7

    def test_float32_weights_reach_the_masters_unrounded(self, trained):
        layer, optimizer = trained
        layer.set_state_dict({"weight": paddle.full([1, 1], 7.0001)})
        optimizer.step()
        assert master_of(optimizer, layer.weight) == np.float32(7.0001)

    @pytest.mark.parametrize("order", [1, -1])
    def test_a_full_restore_keeps_the_saved_masters_in_either_order(self, trained, order):
        states = [plain(each.state_dict()) for each in trained]
        layer, optimizer = fresh = one_weight(5.0, Momentum, 0.0)
        for part, state in list(zip(fresh, states, strict=True))[::order]:
            part.set_state_dict(state)
        layer.weight.sum().backward()
        optimizer.step()
        assert master_of(optimizer, layer.weight) == np.float32(1 - 1e-4)


@pytest.mark.parametrize("kind", [SGD, Momentum, Adam, AdamW])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("master_weight", [True, False])
def test_a_zero_gradient_moves_nothing(kind, dtype, master_weight):
    layer = nn.Linear(1, 1, nn.initializer.Constant(0.5))
    optimizer = kind(1.0, parameters=layer.parameters(), weight_decay=0.0)
    decorate(layer, optimizer, "O2", dtype, master_weight)
    loss_with_gradient(layer.weight, 0).backward()
    optimizer.step()
    assert float(layer.weight) == 0.5


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_an_overflowing_batch_does_not_poison_batch_norm(dtype):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2))
    model, optimizer = decorate(model, SGD(0.1, model.parameters()), "O2", dtype)
    scaler, skipped = GradScaler(init_loss_scaling=2.0), []
    for size in (1, np.inf, 1):
        with auto_cast(level="O2", dtype=dtype):
            scaled_step(scaler, optimizer, model(paddle.randn([4, 2]) * size).square().mean())
        skipped.append(scaler.last_step_skipped)
    assert skipped == [False, True, False]
    assert all(np.isfinite(floats(each)).all() for each in model.parameters())
    assert model[1]._mean.abs().sum() > 0


@pytest.mark.parametrize(
    "options, error",
    [
        ({"level": "OD"}, ValueError),
        ({"dtype": "float32"}, ValueError),
        ({"save_dtype": "int32"}, ValueError),
        ({"optimizers": "adam"}, TypeError),
        ({"excluded_layers": ["LayerNorm"]}, TypeError),
    ],
)
def test_bad_arguments_change_nothing(options, error):
    layer = nn.Linear(1, 1)
    with pytest.raises(error, match=next(iter(options))):
        decorate(layer, **{"level": "O2", **options})
    assert dtypes(layer) == {paddle.float32}
