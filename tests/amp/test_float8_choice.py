"""Which products `auto_cast(float8=...)` takes, and that every mode takes the same ones."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.amp.casting import amp_state
from oarlock.core.dispatch import running_in
from oarlock.core.mode import Mode
from oarlock.distributed.fleet.utils import recompute
from oarlock.incubate import nn as fused

WIDTH = 16


def in_float8(recipe="tensor", **options):
    return paddle.amp.auto_cast(dtype="bfloat16", float8=recipe, **options)


def chosen(model, call, **options):
    """The paths of the weights whose products are in float8. One that is no parameter is '?'."""
    paths, found = {id(each): path for path, each in model.named_parameters()}, []

    class Listening(Mode):
        def apply(self, op, args):
            if op.name == "float8_linear":
                found.append(paths.get(id(args[1]), "?").removesuffix(".weight"))
            return Mode.apply(op, args)

    with running_in(Listening()), in_float8(**options):
        call()
    return found


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        query, key, value = self.qkv(x).chunk(3, -1)
        return x + self.out(F.softmax(query @ key.T) @ value)


class Model(nn.Layer):
    def __init__(self, head="last", recomputes=False):
        super().__init__()
        if head == "first":
            self.head = nn.Linear(WIDTH, 11)
        self.embedding, self.blocks = nn.Embedding(11, WIDTH), nn.LayerList([Block(), Block()])
        self.norm, self.recomputes = nn.LayerNorm(WIDTH), recomputes
        if head == "last":
            self.head = nn.Linear(WIDTH, 11)

    def forward(self, ids):
        x = self.embedding(ids)
        for block in self.blocks:
            x = recompute(block, x) if self.recomputes else block(x)
        x = self.norm(x)
        return self.head(x) if hasattr(self, "head") else x @ self.embedding.weight.T


BODY = ["blocks.0.qkv", "blocks.0.out", "blocks.1.qkv", "blocks.1.out"]
IDS = np.arange(9)


def run(model):
    return lambda: model(paddle.to_tensor(IDS))


@pytest.mark.parametrize("head", ["last", "first", "tied"])
def test_the_body_is_taken_and_not_attention_or_the_head(head):
    model = Model(head)
    assert chosen(model, run(model)) == BODY
    assert chosen(model, lambda: model.forward(paddle.to_tensor(IDS))) == BODY
    # A block that is run alone, as a PyLayer's backward may run it, is still the model's.
    assert chosen(model, lambda: model.blocks[1](paddle.ones([2, WIDTH]))) == BODY[2:]
    pair = nn.LayerList([model, copy.deepcopy(model)])
    assert chosen(pair, run(model)) == [f"0.{each}" for each in BODY]


def test_a_lone_layer_is_no_head_and_the_last_of_several_is():
    x, layer = paddle.ones([2, 4]), nn.Linear(4, 4)
    assert chosen(layer, lambda: layer(x)) == ["weight"]
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
    assert chosen(model, lambda: model(x)) == ["0"]
    nn.utils.weight_norm(model[0]), nn.utils.weight_norm(model[2])
    assert chosen(model, lambda: model(x)) == ["?"]


def test_heads_may_share_a_width_and_so_may_keys_and_values():
    def linears(*widths):
        return nn.LayerList(nn.Linear(WIDTH, each) for each in widths)

    parts = {"scores": linears(7, 7), "attention": linears(4, 4, WIDTH), "spans": linears(1, 1, 5)}
    model, x = nn.LayerDict(parts), paddle.ones([2, WIDTH])
    found = chosen(model, lambda: [layer(x) for part in parts.values() for layer in part])
    assert found == ["attention.0", "attention.1", "attention.2"]


def test_layers_made_inside_the_block_are_known():
    def call():
        for _ in range(2):
            run(Model())()

    assert len(chosen(nn.Layer(), call)) == 2 * len(BODY)


@pytest.mark.parametrize(
    "product",
    [
        lambda x, w, b: paddle.matmul(x, w) + b,
        lambda x, w, b: paddle.matmul(x, w.T, transpose_y=True) + b,
        lambda x, w, b: x @ w.astype("bfloat16").reshape([8, 6]) + b,
        lambda x, w, b: fused.functional.fused_linear(x, w, b),
        lambda x, w, b: fused.functional.fused_linear(x, w.T, b, transpose_weight=True),
    ],
)
def test_other_spellings_of_a_linear_layer(product):
    layer, x = nn.Linear(8, 6), paddle.randn([2, 3, 8])
    layer.weight.set_value(layer.weight.astype("bfloat16"))
    with in_float8("block"):
        expected = layer(x).astype("float32").numpy()
        for each in (product, paddle.jit.to_static(product, full_graph=True)):
            found = each(x, layer.weight, layer.bias).astype("float32").numpy()
            np.testing.assert_array_equal(found, expected)


def test_a_view_of_a_weight_may_be_a_captured_functions_argument():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)), paddle.randn([3, 8])
    captured = paddle.jit.to_static(lambda x, weight: x @ weight, full_graph=True)
    for _ in range(2):
        with in_float8():
            for weight in (model[0].weight, model[1].weight, model[0].weight * 1):
                assert paddle.equal_all(captured(x, weight.T), x @ weight.T)
    assert captured.get_traced_count() == 3


def test_fused_layers_take_float8_for_their_products():
    layer = fused.FusedTransformerEncoderLayer(WIDTH, 2, 24, dropout_rate=0.0)
    x = paddle.randn([2, 5, WIDTH])
    assert len(chosen(layer, lambda: layer(x))) == 4
    assert len(chosen(layer, lambda: layer(x), float8_exclude=layer.ffn)) == 2
    with in_float8():
        found = layer(x)
        captured = paddle.jit.to_static(layer.forward, full_graph=True)(x)
    assert paddle.equal_all(found, captured)
    assert 1e-3 < float((found - layer(x)).abs().mean()) < 0.1


def test_lists_move_layers_either_way():
    model = Model()

    def under(**options):
        return chosen(model, run(model), **options)

    assert under(float8_include=model.head) == [*BODY, "head"]
    assert under(float8_exclude=[model.blocks[0]]) == BODY[2:]
    assert under(float8_exclude=Block, float8_include=[model.blocks[1].out]) == BODY[3:]
    assert under(float8_exclude=nn.Linear, float8_include=model.blocks[1].out) == BODY[3:]
    assert under(custom_white_list=["matmul"]) == BODY
    assert under(custom_black_list=["matmul"]) == []
    tied = Model("tied")
    assert chosen(tied, run(tied), float8_include=tied.embedding) == [*BODY, "?"]
    with in_float8(float8_exclude=model.blocks):
        state = amp_state()
    assert (state["float8"], state["float8_exclude"]) == ("tensor", [model.blocks])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"recipe": "rows"}, ValueError, "float8 must be None or one of"),
        ({"recipe": True}, ValueError, "float8 must be"),
        ({"float8_exclude": ["head"]}, TypeError, "takes layers and their classes"),
        ({"float8_include": Block, "float8_exclude": Block}, ValueError, "Block cannot be in both"),
    ],
)
def test_bad_settings(options, error, message):
    with pytest.raises(error, match=message):
        in_float8(**options)


def test_the_setting_can_be_copied_and_pickled():
    with in_float8("block"):  # It now remembers its decisions.
        run(Model())()
    for each in (copy.deepcopy(in_float8("block")), pickle.loads(pickle.dumps(in_float8("block")))):
        with each:
            assert amp_state()["float8"] == "block"


def test_sizes_that_do_not_fit_are_named():
    with in_float8(), pytest.raises(ValueError, match=r"\[2, 3\] and \[4, 5\] cannot be"):
        nn.Linear(4, 5)(paddle.ones([2, 3]))


def loss_of(model, ids, recipe):
    with in_float8(recipe):
        logits = model(ids)
    return F.cross_entropy(logits.astype("float32"), ids)


def gradients(mode, head, recipe, recomputes):
    paddle.seed(3)
    model, ids = Model(head, recomputes), paddle.to_tensor(IDS)
    if mode == "static":
        weights = [each.numpy() for each in model.parameters()]
        paddle.enable_static()
        try:
            with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
                model = Model(head, recomputes)
                loss = loss_of(model, paddle.static.data("ids", [-1], "int64"), recipe)
                fetched = paddle.static.gradients(loss, model.parameters())
                executor = paddle.static.Executor()
                executor.run(paddle.static.default_startup_program())
                for each, values in zip(model.parameters(), weights, strict=True):
                    paddle.static.global_scope().var(each.name).get_tensor().set(values, None)
                return executor.run(feed={"ids": IDS}, fetch_list=fetched)
        finally:
            paddle.disable_static()

    def step(ids):
        loss_of(model, ids, recipe).backward()

    if mode == "captured model":
        paddle.jit.to_static(model, full_graph=True)
    (paddle.jit.to_static(step, full_graph=True) if mode == "captured step" else step)(ids)
    return [each.grad.numpy() for each in model.parameters()]


@pytest.mark.parametrize("recomputes", [False, True])
@pytest.mark.parametrize(("head", "recipe"), [("last", "tensor"), ("tied", "block")])
def test_every_mode_gives_eager_modes_gradients(head, recipe, recomputes):
    def flat(*settings):
        return np.concatenate([each.ravel() for each in gradients(*settings)])

    expected = flat("eager", head, recipe, False)
    effect = np.linalg.norm(expected - flat("eager", head, None, False))
    for mode in ("eager", "captured model", "captured step", "static"):
        assert np.linalg.norm(flat(mode, head, recipe, recomputes) - expected) < 0.2 * effect, mode


def test_a_captured_function_follows_the_setting_and_keeps_no_other_layer():
    layer, other, x = nn.Linear(8, 8), nn.Linear(2, 2), paddle.randn([4, 8])
    captured = paddle.jit.to_static(lambda x: layer(x), full_graph=True)
    settings = [{}, {"recipe": None}, {"recipe": "block"}, {"float8_exclude": layer}, {}]
    for options in settings:
        with in_float8(**options):
            assert paddle.equal_all(captured(x), layer(x))
    probe = weakref.ref(other)
    del other
    gc.collect()
    assert probe() is None


def test_a_captured_function_follows_what_holds_its_model():
    body, x = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)), paddle.randn([4, 8])
    captured = paddle.jit.to_static(lambda x: body(x), full_graph=True)

    def check(float8_layers):
        assert chosen(body, lambda: body(x)) == float8_layers
        with in_float8():
            assert paddle.equal_all(captured(x), body(x))

    check(["0"])
    whole = nn.Sequential(body)
    check(["0"])
    assert captured.get_traced_count() == 1
    whole.append(nn.Linear(8, 3))
    check(["0", "1"])
    check(["0", "1"])
    del whole
    check(["0"])
    assert captured.get_traced_count() == 2


def test_a_model_that_grows_inside_a_block_has_its_new_head():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)), paddle.ones([2, 8])
    found = chosen(model, lambda: [model(x), model.append(nn.Linear(8, 8)), model(x)])
    assert found == ["0", "0", "1"]


def test_a_recording_does_not_keep_its_float8_model_alive():
    captured = paddle.jit.to_static(lambda model, x: model(x), full_graph=True)
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    for _ in range(2):
        with in_float8():
            captured(model, paddle.ones([2, 8]))
    probe = weakref.ref(model[0].weight)
    del model
    gc.collect()
    assert probe() is None


@pytest.mark.parametrize("is_captured", [False, True])
@pytest.mark.parametrize("recipe", ["tensor", "block"])
def test_the_scaler_skips_a_step_that_overflowed(recipe, is_captured):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    optimizer = paddle.optimizer.SGD(0.1, model.parameters())
    scaler = paddle.amp.GradScaler(init_loss_scaling=2.0**20, decr_every_n_nan_or_inf=1)

    def step(x, factor):
        # The seed overflows float16, and the only way to a gradient is through float8.
        with paddle.amp.auto_cast(float8=recipe):
            hidden = model[0](x).astype("float32")
        scaler.scale((hidden * factor).mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()

    step = paddle.jit.to_static(step, full_graph=True) if is_captured else step
    before = model[0].weight.numpy()
    model[0].bias.stop_gradient = True
    step(paddle.ones([2, 8]), paddle.to_tensor(100.0))
    assert scaler.last_step_skipped
    np.testing.assert_array_equal(model[0].weight.numpy(), before)
    step(paddle.ones([2, 8]), paddle.to_tensor(0.01))
    assert not scaler.last_step_skipped
    assert (model[0].weight.numpy() < before).all()
