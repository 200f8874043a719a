"""`jit.save` and `jit.load`, used as Paddle's toolkits use them."""

import copy
import dataclasses
import io
import json

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.jit import to_static
from oarlock.jit.errors import NotCapturable
from oarlock.nn import functional as F
from oarlock.static import InputSpec as Spec

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reloaded(layer, *args, **options):
    paddle.jit.save(layer, "m/net", *args, **options)
    return paddle.jit.load("m/net")


def close(found, wanted):
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), 1e-4, 1e-5)


def inputs(loaded):
    return [(each.name, list(each.shape)) for each in loaded._input_spec()]


class Plain(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 2)

    def forward(self, x):
        return self.fc(x)


# What can be saved


@pytest.mark.parametrize("how", ["layer", "method", "sublayer", "Model", "twice"])
def test_what_was_given_to_to_static_is_saved(how):
    net, spec, x = Plain(), [Spec([None, 4], name="rows")], paddle.randn([3, 4])
    if how == "method":
        net.forward = to_static(net.forward, input_spec=spec)
    else:
        to_static(to_static(net, spec) if how == "twice" else net, spec, full_graph=True)
    if how == "Model":
        paddle.Model(net, spec).save("m/net", training=False)
    else:
        paddle.jit.save(
            *((nn.Sequential(net), "m/net", spec) if how == "sublayer" else (net, "m/net"))
        )
    close(paddle.jit.load("m/net")(rows=x), net.fc(x))
    close(to_static(nn.Sequential(net), full_graph=True)(x), net.fc(x))


def test_the_last_call_is_saved_even_if_it_needed_no_recording():
    static, x = to_static(lambda x, gain: x * gain), paddle.ones([2])
    for gain in (2, 3, 2):
        static(x, gain)
    close(reloaded(static)(x), x * 2)


class Keeper(Plain):
    def __init__(self, before):
        super().__init__()
        if before != "missing":
            self.inputs = before

    def forward(self, batch):
        self.inputs = batch
        self.seen = {"scores": self.scores()}
        print("scored")
        return self.seen["scores"]

    def scores(self):
        return self.fc(self.inputs["image"] if isinstance(self.inputs, dict) else self.inputs)


@pytest.mark.parametrize("before", [{}, None, "missing", "called"])
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"image": x}])
def test_a_layer_may_keep_its_input_in_an_attribute(before, wrap):
    net, x = Keeper(before), paddle.randn([3, 4])
    if before == "called":
        net(wrap(paddle.randn([5, 4])))
    held = getattr(net, "inputs", None)
    loaded = reloaded(to_static(net, [wrap(Spec([None, 4]))], full_graph=True))
    close(loaded(x), net.fc(x))
    assert getattr(net, "inputs", None) is held
    assert len(loaded.state_dict()) == 2
    assert hasattr(copy.deepcopy(net), "inputs") == (before != "missing")


class Remembering(Plain):
    def __init__(self):
        super().__init__()
        self.total = paddle.zeros([2])

    def forward(self, x):
        self.total = self.total + self.fc(x).sum(0)
        return self.total


def test_an_attribute_that_carries_a_tensor_from_call_to_call_is_not_frozen():
    net, x = Remembering(), paddle.randn([3, 4])
    loaded = reloaded(net, [Spec([None, 4])])
    for _ in range(3):
        close(loaded(x), net(x))


class Counting(Plain):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return self.fc(x) * self.calls


class Differencing(Plain):
    previous = None

    def forward(self, x):
        previous = x if self.previous is None else self.previous[0]
        self.previous = [x]
        return x - previous


@pytest.mark.parametrize("kind", [Counting, Differencing])
def test_anything_else_that_affects_the_next_call_is_refused(kind):
    with pytest.raises(NotCapturable, match=r"test_export\.py.*next call"):
        reloaded(kind(), [Spec([None, 4])])


def test_a_program_goes_through_save_and_load(graph):
    x = paddle.static.data("x", [None, 4])
    (x * 2).name = "twice"
    buffer = io.BytesIO()
    for place in ("net.pdmodel", buffer):
        paddle.save(paddle.static.default_main_program(), place)
        buffer.seek(0)
        feed = {"x": np.ones([1, 4], "float32")}
        assert paddle.static.Executor().run(paddle.load(place), feed, ["twice"])[0].sum() == 8


# Several methods


class Methods(Plain):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", paddle.ones([1]))
        self.register_buffer("total", paddle.ones([1]))

    @to_static(input_spec=[Spec([None, 4])])
    def forward(self, x):
        return self.fc(x) * self.scale + self.total

    @to_static(input_spec=[Spec([None, 4])])
    def embed(self, x):
        self.total.add_(1)
        return self.fc(x) * 2

    @to_static
    def never_called(self, x):
        return x


def test_every_captured_method_is_saved_and_they_share_their_state(tmp_path):
    net, x = Methods(), paddle.randn([3, 4])
    loaded = reloaded(net, combine_params=True)
    files = sorted(each.name for each in (tmp_path / "m").iterdir())
    assert files == ["net.embed.json", "net.embed.pdiparams", "net.json", "net.pdiparams"]
    for model in (copy.deepcopy(loaded), reloaded(loaded), loaded):
        twin = copy.deepcopy(net)
        close(model.embed(x), twin.embed(x))
        close(model(x), twin(x))
        assert len(model.parameters()) == 2
    close(to_static(loaded.embed, full_graph=True)(x), net.embed(x))


def test_files_that_only_lie_beside_a_model_are_not_its_methods(tmp_path):
    reloaded(Methods())
    (tmp_path / "m/net.config.json").write_text("{}")
    assert not hasattr(reloaded(Plain(), [Spec([None, 4])]), "embed")


class Training(Plain):
    @to_static(input_spec=[Spec([None, 4])])
    def step(self, x):
        loss = self.fc(x).sum()
        loss.backward()
        return loss


def test_a_method_that_trains_is_left_out_with_a_warning():
    net, x = Training(), paddle.randn([3, 4])
    with pytest.warns(UserWarning, match="the method step is not saved"):
        close(reloaded(net, [x])(x), net(x))


def test_paddle_loads_our_methods_with_the_same_parameters(real_paddle, tmp_path):
    def loading(paddle, prefix):
        loaded = paddle.jit.load(prefix)
        return dict(loaded.state_dict()), loaded.embed(paddle.ones([2, 4]))

    net = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1D(3), nn.Linear(3, 2))
    net.embed = to_static(net[0].forward, [Spec([None, 4])])
    reloaded(net, [Spec([None, 4])])
    prefix = str(tmp_path / "m/net")
    (state, result), (their_state, theirs) = loading(paddle, prefix), real_paddle(loading, prefix)
    np.testing.assert_allclose(result, theirs, 1e-5)
    assert [*state] == [*their_state]
    assert sorted(x.numpy().tobytes() for x in state.values()) == sorted(
        x.tobytes() for x in their_state.values()
    )


def test_a_model_without_weights_leaves_no_file_of_them(tmp_path):
    reloaded(Plain(), [Spec([None, 4])])
    reloaded(lambda x: x * 2, [Spec([None, 4])])
    assert [each.name for each in (tmp_path / "m").iterdir()] == ["net.json"]


def test_forward_may_be_skipped():
    net, x = Methods(), paddle.randn([3, 4])
    loaded = reloaded(net, skip_forward=True)
    close(loaded.embed(x), net.embed(x))
    with pytest.raises(ValueError, match=r"saved methods are \['embed'\]"):
        loaded(x)


def test_files_may_be_named():
    net, x = Plain(), paddle.randn([3, 4])
    reloaded(net, [x])
    close(
        paddle.jit.load("m", model_filename="net.json", params_filename="net.pdiparams")(x), net(x)
    )


# Inputs and outputs


class Labelled(Plain):
    def forward(self, label, x):
        paddle.ops.require(label >= 0, "ValueError", "a label is negative")
        scores = self.fc(x)
        return {"scores": scores, "loss": F.cross_entropy(scores, label)}


BOTH = [Spec([None, 1], "int64", "label"), Spec([None, 4], name="x")]


@pytest.mark.parametrize("how", ["spec", "names", "value"])
def test_an_input_that_is_not_needed_may_be_left_out(how):
    net, x = to_static(Labelled(), BOTH), paddle.randn([3, 4])
    options = {"input_names_after_prune": ["x"]} if how == "names" else {"input_spec": BOTH[1:]}
    loaded = reloaded(net, output_spec=[net.forward.outputs[1] if how == "value" else 1], **options)
    close(loaded(x), net.fc(x))


def test_an_input_that_is_needed_cannot_be_left_out():
    net = to_static(Labelled(), BOTH)
    with pytest.raises(ValueError, match=r"depend on the inputs \['label'\]"):
        reloaded(net, BOTH[1:])
    with pytest.raises(ValueError, match="output_spec must hold positions"):
        reloaded(net, output_spec=[2])
    with pytest.raises(ValueError, match="no entry for x"):
        reloaded(Labelled(), BOTH[:1])


def nested(batch, gain, pair):
    return {"z": batch["b"] * gain, "a": (batch["a"] - pair[0], [pair[1] + 1]), "gain": gain}


def test_nests_are_flattened_and_named_as_in_paddle():
    spec = [{"b": Spec([None, 1]), "a": Spec([None, 2])}, 0.5, [Spec([None, 2]), Spec([None, 3])]]
    loaded = reloaded(to_static(nested, spec))
    assert [name for name, _ in inputs(loaded)] == ["a", "b", "pair_0", "pair_1"]
    assert [each.shape[1] for each in loaded._output_spec()] == [2, 3, 1]
    a, b, c, d = (paddle.randn([2, n]) for n in (2, 1, 2, 3))
    for found in (loaded(a, b, c, d), loaded({"b": b, "a": a}, [c, d])):
        assert list(found) == ["z", "a", "gain"] and found["gain"] == 0.5
        close(found["z"], b * 0.5)
        close(found["a"][0], a - c)
        close(found["a"][1][0], d + 1)


@dataclasses.dataclass
class Batch:
    image: object


def test_a_dataclass_in_the_last_call_is_an_input():
    static = to_static(lambda batch: batch.image * 2)
    static(Batch(paddle.zeros([2])))
    close(reloaded(static)(paddle.ones([2])), paddle.full([2], 2.0))


def test_a_split_by_sizes_in_a_tensor_is_saved():
    def split(x):
        return x.split([h * w for h, w in paddle.to_tensor([[3, 3], [2, 2]])], axis=1)

    x = paddle.randn([2, 13])
    for found, wanted in zip(reloaded(split, [Spec([None, 13])])(x), split(x), strict=True):
        close(found, wanted)


def test_resizing_many_channels_to_an_unknown_size_is_saved():
    def resize(x):
        return F.interpolate(F.max_pool2d(x, 2), x.shape[2:], mode="bilinear")

    x = paddle.randn([1, 512, 4, 6])
    close(reloaded(resize, [Spec([None, 512, None, None])])(x), resize(x))


# Other sizes


@pytest.mark.parametrize("how", ["call", "tensor", "spec"])
def test_a_model_saved_for_one_batch_size_takes_another(how):
    net, x = to_static(Plain()), paddle.randn([3, 4])
    net(x)
    loaded = reloaded(net, {"tensor": [x], "spec": [Spec([3, 4])]}.get(how))
    for rows in (5, 1, 3):
        x = paddle.randn([rows, 4])
        close(loaded(x), net.fc(x))
    assert inputs(loaded) == [("x", [3, 4])]
    predictor = paddle.inference.create_predictor(paddle.inference.Config("m/net"))
    x = paddle.randn([7, 4])
    close(predictor.run([x])[0], net.fc(x))


def by_case(x):
    return x + 1 if x.shape[0] == 3 else x * x.shape[0]


def by_rows(x):
    return paddle.stack([row * at for at, row in enumerate(x)])


def by_table(x):
    return x * {3: 1.0, 5: 2.0, 1: 3.0}[x.shape[0]]


def by_type(x):
    return x * (x.shape[0] if isinstance(x.shape[0], int) else 7)


def by_handler(x):
    try:
        return x * np.ones(x.shape).sum().item()
    except Exception:
        return x


@paddle.jit.not_to_static
def unrewritten(x):
    return x * x.shape[0]


SIZED = {
    "mean": (lambda x: x / x.shape[0], True),
    "reshape": (lambda x: x.reshape([x.shape[0], -1]), True),
    "len": (lambda x: x * len(x), True),
    "case": (by_case, True),
    "baked": (lambda x: x + paddle.ones([3, 1, 1]), False),
    "rows": (by_rows, False),
    "table": (by_table, False),
    "type": (by_type, False),
    "handler": (by_handler, False),
    "unrewritten": (lambda x: unrewritten(x), False),
    "squeeze": (lambda x: x.squeeze().sum(0), False),
    "squeeze first": (lambda x: x.squeeze(0).sum(0), False),
    "unbind": (lambda x: x.unbind(0)[-1], False),
    "var": (lambda x: x.var([1, 2]) + x.mean() + x[-1].sum(), True),
    "pool": (lambda x: F.adaptive_avg_pool1d(x, 2), True),
    "resize": (lambda x: F.interpolate(x[:, None], scale_factor=1.5, mode="bilinear"), True),
}


@pytest.mark.parametrize("name", SIZED)
def test_another_size_gives_eagers_result_or_is_refused(name):
    function, takes_any_batch = SIZED[name]
    loaded = reloaded(function, [Spec([3, 2, 4])])
    for shape in ([3, 2, 4], [5, 2, 4], [1, 2, 4], [3, 3, 4], [3, 1, 4], [3, 2, 7], [3, 2, 4]):
        x = paddle.randn(shape)
        try:
            found = loaded(x)
        except (ValueError, RuntimeError):
            assert shape != [3, 2, 4] and not (takes_any_batch and shape[1:] == [2, 4])
        else:
            close(found, function(x))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "area"])
def test_a_scale_factor_may_come_from_unknown_sizes(mode):
    def resize(x):
        return F.interpolate(x, scale_factor=[20 / x.shape[2], x.shape[3] / 10], mode=mode)

    loaded = reloaded(resize, [Spec([1, 2, None, None])])
    for side in range(4, 31):  # At many of these, float32 would give another size or other cells.
        x = paddle.randn([1, 2, side, side])
        np.testing.assert_allclose(loaded(x).numpy(), resize(x).numpy(), atol=1e-4, strict=True)


def test_images_and_sequences_may_change_size_where_the_ops_are_the_same():
    images = nn.Sequential(
        *(nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4), nn.MaxPool2D(2), nn.AdaptiveAvgPool2D(1)),
        *(nn.Flatten(), nn.Linear(4, 2)),
    ).eval()
    x = paddle.randn([2, 3, 12, 9])
    close(reloaded(images, [Spec([1, 3, 8, 8])])(x), images(x))
    words, ids = nn.Sequential(nn.Embedding(9, 4), nn.LayerNorm(4)), paddle.randint(9, shape=[2, 7])
    close(reloaded(words, [Spec([1, 5], "int64")])(ids), words(ids))


def test_a_squeeze_of_an_unknown_size_is_never_silently_wrong():
    spec, one, two = [Spec([None, 1, 3])], paddle.randn([1, 1, 3]), paddle.randn([2, 1, 3])
    last = reloaded(lambda x: x.squeeze(), spec)
    assert (last(one).shape, last(two).shape) == ([3], [2, 3])
    for axis, right, wrong in ((None, two, one), (0, one, two)):
        loaded = reloaded(lambda x, axis: x.squeeze(axis).sum(-1), [*spec, axis])
        close(loaded(right), right.squeeze(axis).sum(-1))
        with pytest.raises(ValueError, match=r"squeeze at test_export\.py"):
            loaded(wrong)


def test_capturing_a_loaded_model_keeps_its_sizes_binding():
    x, spec = paddle.randn([5, 2]), [Spec([None, 2])]
    with pytest.raises(ValueError, match=r"shape \[3, 2\]"):
        to_static(reloaded(by_table, [Spec([3, 2])]), spec, full_graph=True)(x)
    close(to_static(reloaded(lambda x: x * 2, [Spec([3, 2])]), spec, full_graph=True)(x), x * 2)


def test_a_damaged_note_of_free_axes_is_named(tmp_path):
    reloaded(Plain(), [Spec([3, 4])])
    file = tmp_path / "m/net.json"
    for axes in (1, [[0], [0]], [["a"]]):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"oarlock": {"free_axes": axes}}))
        with pytest.raises(ValueError, match=r"net\.json"):
            paddle.jit.load("m/net")


class Choosy(Plain):
    def forward(self, batch):
        self.last = batch["spare"] * 2
        return {"scores": self.fc(batch["image"]), "sizes": batch["size"][:, 0] + self.training}


def test_a_program_is_pruned_to_find_the_inputs_that_its_results_need():
    specs = {name: Spec([None, 4], name=name) for name in ("image", "spare", "size")}
    layer = to_static(Choosy(), [specs], full_graph=True)

    def needed(targets):
        block = layer.forward.main_program.clone()._prune(targets=targets).global_block()
        fed = {op.attrs()["name"] for op in block.ops if op.name() == "pd_op.data"}
        assert fed == set(filter(block.has_var, specs))
        assert all(block.var(name).shape == [-1, 4] for name in fed)
        return fed

    stale = layer.forward.outputs
    assert needed(stale) == {"image", "size"} and needed(stale[1]) == {"size"}
    layer.eval()
    with pytest.raises(ValueError, match="not a value of this program"):
        needed(stale)
    kept = {name: specs[name] for name in sorted(needed(layer.forward.outputs))}
    assert inputs(reloaded(layer, [kept])) == [("image", [-1, 4]), ("size", [-1, 4])]


def test_the_older_ir_can_be_asked_for():
    paddle.set_flags({"FLAGS_enable_pir_api": False})
    try:
        assert not paddle.framework.use_pir_api()
        with pytest.warns(UserWarning, match="always saved as .json"):
            loaded = reloaded(layer := Plain(), [Spec([None, 4])])
    finally:
        paddle.set_flags({"FLAGS_enable_pir_api": True})
    close(loaded(paddle.ones([1, 4])), layer(paddle.ones([1, 4])))


def test_a_size_may_be_a_slice_of_a_tensor():
    def repeated(rows, counts):
        parts = []
        for at in range(counts.shape[0]):
            parts.append(rows[at : at + 1].expand([counts[at : at + 1], 2]))
        return paddle.concat(parts)

    loaded = reloaded(repeated, [Spec([None, 2]), Spec([None], "int32")])
    given = paddle.rand([3, 2]), paddle.to_tensor([2, 1, 3], "int32")
    close(loaded(*given), repeated(*given))
