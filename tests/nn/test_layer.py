import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.core.errors import OarlockWarning


def small_model():
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1D(3), nn.Linear(3, 1))


def values(layer):
    return {key: each.tolist() for key, each in layer.state_dict().items()}


def test_generated_names(same_as_paddle):
    def run(paddle):
        classes = ["MyNet2D", "GPTModel", "ReLU6", "BCEWithLogitsLoss", "_Foo", "A_B", "x2Y", "x2Y"]
        names = [type(name, (paddle.nn.Layer,), {})().full_name() for name in classes]
        layer = paddle.nn.Layer("Scope")
        made = [layer.create_parameter([1], is_bias=bias) for bias in (False, True, False)]
        made += [layer.create_parameter([1], "given"), paddle.create_parameter([1], "float32")]
        made += [paddle.create_parameter([1], "float32", name="other")]
        return names, [each.name for each in made]

    same_as_paddle(run)


def test_walking_a_tree_with_shared_members(same_as_paddle):
    def run(paddle):
        nn = paddle.nn
        shared, top = nn.Linear(2, 2), nn.Layer()
        top.body = nn.Sequential(shared, nn.Sequential(nn.ReLU(), shared))
        top.head = nn.Linear(2, 2)
        top.head.weight = shared.weight
        top.again = top.head
        top.scale = top.create_parameter([1])
        top.cache = paddle.to_tensor(1.0)
        top.register_buffer("steps", paddle.to_tensor(0))
        shared.register_buffer("scratch", paddle.to_tensor(0), persistable=False)
        top.add_sublayer("absent", None)
        visited = []
        top.apply(lambda layer: visited.append(layer.full_name()))
        walks = [
            top.named_parameters(),
            top.named_parameters("p", include_sublayers=False),
            top.named_parameters(remove_duplicate=False),
            top.named_sublayers(),
            top.named_sublayers("p", include_self=True),
            top.named_children(),
            top.named_buffers(),
            top.state_dict().items(),
            top.state_dict(include_sublayers=False, structured_name_prefix="p.").items(),
        ]
        return visited, [[name for name, _ in walk] for walk in walks]

    same_as_paddle(run)


def test_assignment_and_deletion(same_as_paddle):
    def run(paddle):
        makers = [
            lambda: None,
            lambda: 3,
            lambda: paddle.to_tensor(1.0),
            lambda: paddle.create_parameter([1], "float32"),
            paddle.nn.ReLU,
        ]
        outcomes = []
        for first in makers:
            for second in makers:
                layer, value = paddle.nn.Layer(), second()
                layer.x = first()
                try:
                    layer.x = value
                except TypeError:
                    outcomes.append("refused")
                    continue
                stores = (layer._parameters, layer._sub_layers, layer._buffers)
                outcomes.append([layer.x is value, [list(each) for each in stores]])
                del layer.x
                outcomes.append([hasattr(layer, "x"), [list(each) for each in stores]])
        return outcomes

    same_as_paddle(run)


def test_attributes_follow_direct_edits_of_the_stores():
    layer, other = nn.Linear(1, 1), nn.Linear(1, 1)
    layer._parameters["weight"] = other.weight
    layer._parameters.pop("bias")
    layer._sub_layers.update(inner=other)
    assert layer.weight is other.weight and layer.inner is other and not hasattr(layer, "bias")
    layer._sub_layers = {"renamed": other}
    assert layer.renamed is other and not hasattr(layer, "inner")


def test_a_key_never_hides_a_method_or_the_mode():
    layers = nn.LayerDict({"train": nn.ReLU(), "keys": nn.Tanh()})
    assert list(layers.keys()) == ["train", "keys"]
    assert layers.eval().training is False
    assert isinstance(copy.deepcopy(layers)["keys"], nn.Tanh)
    with pytest.raises(KeyError, match="already has"):
        layers["training"] = nn.ELU()


def test_a_dropped_model_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        model = small_model()
        probe = weakref.ref(model[0].weight)
        del model
        assert probe() is None
    finally:
        gc.enable()


def test_mistakes_are_named():
    class Forgetful(nn.Layer):
        def __init__(self):
            self.inner = nn.ReLU()

    class Broken(nn.Layer):
        @property
        def width(self):
            return self.misspelt

    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        Forgetful()
    with pytest.raises(AttributeError, match="misspelt"):
        _ = Broken().width
    with pytest.raises(NotImplementedError, match="Broken"):
        Broken()()
    with pytest.raises(KeyError, match="already has"):
        nn.Linear(1, 1).register_buffer("weight", paddle.to_tensor(1.0))
    with pytest.raises(TypeError, match="Parameter"):
        nn.Layer().add_parameter("w", paddle.to_tensor(1.0))
    nn.Linear(1, 1, "taken")
    with pytest.raises(ValueError, match="taken"):
        nn.Linear(1, 1, "taken")


def test_forward_hooks(same_as_paddle):
    def run(paddle):
        class Affine(paddle.nn.Layer):
            def forward(self, x, shift=0):
                return 2 * x + shift

        layer, seen = Affine(), []
        handles = [
            layer.register_forward_pre_hook(lambda _, args: args[0] + 1),
            layer.register_forward_pre_hook(lambda _, args: (args[0] * 10,), prepend=True),
            layer.register_forward_pre_hook(lambda _, a, k: (a, {"shift": 5}), with_kwargs=True),
            layer.register_forward_post_hook(lambda _, args, out: out - args[0]),
            layer.register_forward_post_hook(lambda _, *rest: seen.append(rest), with_kwargs=True),
        ]
        results = []
        for handle in handles:
            results.append(layer(1))
            handle.remove()
        return results, layer(1), seen

    same_as_paddle(run)


def test_only_always_call_hooks_run_after_an_error():
    layer, seen = nn.Layer(), []
    layer.register_forward_post_hook(lambda *_: seen.append("plain"))
    layer.register_forward_post_hook(lambda *_: seen.append("always"), always_call=True)
    with pytest.raises(NotImplementedError):
        layer()
    assert seen == ["always"]


def test_state_dict_hooks(same_as_paddle):
    def run(paddle):
        model, seen = paddle.nn.Sequential(*(paddle.nn.Linear(1, 1) for _ in range(3))), []

        def edit(state):
            seen.append(list(state))
            del state["1.bias"]

        model[1].register_state_dict_hook(edit)
        model[2].register_state_dict_hook(lambda state: {})
        handle = model.register_state_dict_hook(lambda s: {f"m.{k}": v for k, v in s.items()})
        keys = [list(model.state_dict()), list(model.state_dict(use_hook=False))]
        handle.remove()
        return keys, list(model.state_dict()), seen

    same_as_paddle(run)


def test_loading_writes_the_live_tensors_and_converts_floats():
    source, model = small_model(), small_model()
    weight = model[0].weight
    model.register_state_dict_hook(lambda state: {k: v.clone() for k, v in state.items()})
    state = {key: each.numpy().astype("float64") for key, each in source.state_dict().items()}
    assert model.set_state_dict(state | {"extra": 1}) == ([], ["extra"])
    assert values(model) == values(source)
    assert model[0].weight is weight and weight.dtype == paddle.float32 and weight.trainable


@pytest.mark.parametrize(
    ("bad", "error"), [([0.0, 0.0], ValueError), (np.zeros(1, "int64"), TypeError)]
)
def test_a_failed_load_changes_nothing(bad, error):
    model = small_model()
    before = values(model)
    with pytest.raises(error, match=r"2\.bias"):
        model.set_state_dict(small_model().state_dict() | {"2.bias": bad})
    assert values(model) == before


def test_an_old_head_is_skipped_with_a_warning_unless_the_load_is_strict():
    layer, state = nn.Linear(2, 1), {"weight": paddle.ones([3, 1]), "bias": paddle.ones([1])}
    weight = layer.weight.tolist()
    with pytest.raises(RuntimeError, match="'weight' has shape"):
        layer.load_state_dict(state)
    assert layer.bias.item() == 0
    with pytest.warns(OarlockWarning, match=r"'weight' has shape \[2, 1\].*\[3, 1\]"):
        assert layer.set_state_dict(state) == (["weight"], ["weight"])
    assert layer.bias.item() == 1 and layer.weight.tolist() == weight


def test_missing_keys_warn_and_names_can_be_keys():
    layer = nn.Linear(1, 1)
    with pytest.warns(OarlockWarning, match="bias"):
        result = layer.set_dict({layer.weight.name: [[7.0]]}, use_structured_name=False)
    assert result == (["bias"], []) and layer.weight.item() == 7


def test_loading_can_swap_a_layers_own_tensors():
    layer = nn.LayerNorm(1)
    layer.set_state_dict({"weight": layer.bias, "bias": layer.weight})
    assert values(layer) == {"weight": [0.0], "bias": [1.0]}


@pytest.mark.parametrize(
    ("convert", "dtype"),
    [
        (lambda model: model.to(dtype="float64"), paddle.float64),
        (lambda model: model.to("float16"), paddle.float16),
        (lambda model: model.to("cpu", paddle.bfloat16), paddle.bfloat16),
        (lambda model: model.astype("float64"), paddle.float64),
        (lambda model: model.half().float(), paddle.float32),
        (lambda model: model.bfloat16(), paddle.bfloat16),
    ],
)
def test_conversion_keeps_identity_gradients_and_integers(convert, dtype):
    model = small_model()
    model.register_buffer("steps", paddle.to_tensor(3))
    model.register_buffer("table", paddle.to_tensor([0.5]))
    model(paddle.randn([4, 2])).backward()
    before = model.parameters()
    assert convert(model) is model
    assert all(old is new for old, new in zip(before, model.parameters(), strict=True))
    assert {each.dtype for each in [*before, model.table, model[0].weight.grad]} == {dtype}
    assert model.steps.dtype == paddle.int64 and not model[1]._mean.trainable
    model(paddle.randn([4, 2]).astype(dtype)).backward()
    model.clear_gradients()
    assert not model[0].weight.grad.astype("float32").numpy().any()


def test_conversion_can_exclude_layers_and_refuses_bad_targets():
    model = small_model().float16(excluded_layers=nn.BatchNorm1D)
    assert (model[0].weight.dtype, model[1].weight.dtype) == (paddle.float16, paddle.float32)
    with pytest.raises(TypeError, match="floating"):
        model.astype("int32")
    with pytest.raises(ValueError, match="device"):
        model.to("abacus")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_and_keep_ties(duplicate):
    model = nn.Sequential(nn.Linear(2, 2), nn.GELU(), nn.Linear(2, 2)).eval()
    model[2].weight = model[0].weight
    twin, x = duplicate(model), paddle.randn([3, 2])
    assert twin(x).tolist() == model(x).tolist() and not twin[1].training
    assert twin[0].weight is twin[2].weight is twin.parameters()[0] is not model[0].weight
    twin[0].bias = None
    assert twin[0].bias is None and len(twin.parameters()) == len(model.parameters()) - 1


def test_repr(same_as_paddle):
    def run(paddle):
        nn = paddle.nn
        head = nn.Sequential(nn.Linear(2, 3), nn.LayerNorm(3), nn.Dropout(), nn.Softmax())
        return repr(nn.Sequential(nn.Conv2D(2, 4, 3, 2, 1), nn.BatchNorm2D(4), nn.ReLU(), head))

    same_as_paddle(run)


def test_containers(same_as_paddle):
    def run(paddle):
        nn, log = paddle.nn, []

        def note(layer):
            log.append([(name, each.full_name()) for name, each in layer.named_sublayers()])

        for layers in (nn.LayerList([nn.ReLU(), nn.Tanh()]), nn.Sequential(nn.ReLU(), nn.Tanh())):
            layers.append(nn.ELU()).extend([nn.GELU()])
            layers.insert(1, nn.Mish())
            layers[2] = nn.Sigmoid()
            note(layers)
            note(layers[1:4:2])
            del layers[0]
            note(layers)
            log.append([len(layers), layers[-1].full_name()])
        note(nn.Sequential(("a", nn.ReLU()), ("b", nn.Tanh())))
        keyed = nn.LayerDict({"a": nn.ReLU()})
        keyed.update([("c", nn.Tanh()), ("b", nn.ELU())])
        keyed.pop("c")
        note(keyed)
        first, second = nn.Linear(1, 1).parameters()
        listed = nn.ParameterList([first]).append(second)
        named = nn.ParameterDict({"w": first})
        named["b"] = second
        return log, list(listed.state_dict()), listed[1].name, list(named), named["w"].name

    same_as_paddle(run)


def test_appending_after_a_deletion_overwrites_nothing():
    model = nn.Sequential(nn.ReLU(), nn.Tanh())
    del model[0]
    assert [type(each) for each in model.append(nn.ELU())] == [nn.Tanh, nn.ELU]
    with pytest.raises(IndexError):
        model[2]
    with pytest.raises(TypeError, match="Layer"):
        model.extend([nn.ReLU(), abs])
    assert len(model) == 2


def test_a_sublayer_may_share_its_name_with_an_attribute(same_as_paddle):
    def run(paddle):
        model = paddle.nn.Layer()
        model.head = [1]
        model.add_sublayer("head", paddle.nn.Linear(1, 1))
        model.add_sublayer("", paddle.nn.Linear(1, 1))
        return model.head, list(model.state_dict())

    same_as_paddle(run)


def test_a_layer_can_opt_out_of_decoration():
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    model[0]._cast_to_low_precision = False
    paddle.amp.decorate(model, level="O2", dtype="bfloat16")
    assert [each.weight.dtype for each in model] == [paddle.float32, paddle.bfloat16]


def test_a_parameter_that_takes_a_dropped_buffers_name_is_saved():
    layer = paddle.nn.Layer()
    layer.gain = paddle.ones([2])
    del layer._buffers["gain"]
    layer.gain = layer.create_parameter([2])
    assert list(layer.state_dict()) == ["gain"]
