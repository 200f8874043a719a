import copy
import random
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.amp import diagnose
from oarlock.distributed.fleet.utils import recompute
from support.failing_models import BoxAreas, built, diagnosed, tensors, trunk


class Around(nn.Layer):
    """A sound network, and then `function`."""

    def __init__(self, function):
        super().__init__()
        self.trunk, self.function = trunk(8), function
        self.x = paddle.randn([32, 16])

    def forward(self):
        return self.function(self.trunk(self.x))


def report_for(function, **options):
    model = Around(function)
    return diagnose(model, model, **options)


def summary(report):
    return [(each.kind, each.op) for each in report.findings]


def overflowing(h):
    return ((h + 300) * (h + 300)).mean()


def test_everything_is_left_as_it_was():
    class Restless(nn.Layer):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Dropout())
            self.register_buffer("last", paddle.zeros([1]))
            self.calls = 0

        def forward(self, x):
            self.calls, self.last, self.cache = self.calls + 1, x.mean(), x
            return self.body(x.scale_(2) + random.random() + np.random.rand())

    model, outside, x = Restless(), nn.BatchNorm1D(4), paddle.randn([16, 4])
    model.body(x).square().sum().backward()
    hooked = []
    model.body[0].weight.register_hook(hooked.append)
    pending = model.body[0](x.clone()).sum()

    def state():
        tensors = [x, *model.state_dict().values(), *outside.state_dict().values()]
        grads = [each.grad and each.grad.tolist() for each in outside.parameters()]
        grads += [each.grad.tolist() for each in model.parameters() if each.trainable]
        draws = (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3][1])
        values = [(id(each), each.dtype, each.data_ptr(), each.tolist()) for each in tensors]
        return values, grads, draws, model.calls, sorted(vars(model)), list(model._buffers)

    before = state()
    assert diagnose(model, lambda: overflowing(outside(model(x)))).findings
    with pytest.raises(ZeroDivisionError):
        diagnose(model, lambda: (model(x), 1 / 0))
    assert state() == before and not hooked
    pending.backward()


def test_another_thread_gets_no_number_twice():
    def draws():
        return [float(paddle.rand([], "float64")), np.random.rand(), random.random()]

    def noisy(h):
        theirs.append(pool.submit(draws).result())
        ours.append(draws() + draws())
        return overflowing(recompute(F.dropout, F.dropout(h)))

    ours, theirs = [], []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(draws).result()
        assert report_for(noisy).verified
    numbers = np.ravel([*theirs, draws()])
    assert len(theirs) > 2 and len(set(numbers)) == len(numbers)
    assert len(set(ours[0])) == 6 and ours == ours[:1] * len(ours)


def test_a_loss_that_seeds_itself_gets_those_numbers_beside_another_thread():
    def seeded():
        paddle.seed(5), np.random.seed(5), random.seed(5)
        return float(paddle.rand([])), np.random.rand(), random.random()

    found = set()
    with ThreadPoolExecutor(1) as pool:
        expected = pool.submit(seeded).result()
        report_for(lambda h: (found.add(seeded()), h.square().mean())[1])
    assert found == {expected}


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand([]).item()])
def test_direct_draws_repeat_beside_another_thread(draw):
    def noisy(h):
        drawn.append(draw())
        return (h * (1 + drawn[-1])).square().mean()

    drawn = []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        report = report_for(noisy)
    assert not report.findings and drawn[-1] == drawn[-2]


def test_a_pytorch_modules_draws_repeat_beside_another_thread():
    dropout, masks = paddle.interop.as_layer(torch.nn.Dropout()), []

    def noisy(h):
        masks.append([dropout(paddle.ones([64])).tolist() for _ in range(2)])
        return overflowing(h)

    with ThreadPoolExecutor(1) as pool:
        model = Around(noisy)
        before = pool.submit(torch.get_rng_state).result()
        diagnose(model, model)
    assert torch.equal(torch.get_rng_state(), before)
    assert len(masks) > 1 and masks == masks[:1] * len(masks) and masks[0][0] != masks[0][1]


def test_both_runs_draw_the_same_numbers():
    def noisy(h):
        h = F.dropout(h) + paddle.randn(h.shape, h.dtype) * paddle.rand([8], h.dtype)
        return (h * np.random.rand()).square().mean()

    report = report_for(noisy)
    assert not report.findings and report.errors.gradient < 0.01


@pytest.mark.parametrize(
    ("function", "op", "words"),
    [
        (lambda h: paddle.log(h).exp().mean(), "log", "Its result holds"),
        (lambda h: paddle.sqrt(h * 0).mean(), "sqrt", "Its backward gives"),
        (lambda h: (h + paddle.to_tensor(np.nan)).mean(), "add", "The data that it is given"),
    ],
)
def test_a_model_that_is_not_finite_in_float32(function, op, words):
    report = report_for(function)
    assert summary(report) == [("non_finite_in_float32", op)]
    assert words in report.findings[0].explanation and "even in float32" in str(report)
    assert not report.verified and not report.plan and report.loss_scale is None


def test_a_mask_that_overflows_harmlessly_is_not_blamed():
    def masked(h):
        return F.softmax(h + paddle.to_tensor([0.0] * 7 + [-1e9]).astype(h.dtype))

    assert not report_for(lambda h: masked(h).square().mean()).findings
    report = report_for(lambda h: (masked(h) * 2000).square().mean())
    assert summary(report) == [("forward_overflow", "square")] and len(report.plan) == 1


def test_a_cause_that_another_hides_is_found_too():
    def twice(h):
        area = (h + 300) * (h + 300)
        logits = (area / 3e3).astype(h.dtype) * h
        return -paddle.log(F.softmax(logits)).mean()

    report = report_for(twice)
    assert summary(report)[0] == ("forward_overflow", "multiply")
    assert ("precision_loss", "softmax") in summary(report)
    assert report.verified


def test_an_epsilon_that_spoils_only_backward():
    def length(h):
        padded = h * paddle.to_tensor([[0.0]] + [[1.0]] * 31).astype(h.dtype)
        guarded = padded.square().mean(1) + 1e-12
        return guarded.sqrt().mean()

    report = report_for(length)
    assert report.findings[0].code == "guarded = padded.square().mean(1) + 1e-12"
    assert summary(report)[0] == ("precision_loss", "add") and report.verified


def test_a_probability_that_rounds_to_one():
    def loss(h):
        p = F.sigmoid(h + 9)
        complement = 1 - p
        return -complement.log().mean()

    report = report_for(loss)
    assert report.findings[0].code == "complement = 1 - p" and report.verified


def test_what_a_py_layer_passes_on_is_not_a_second_cause():
    class Square(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensor()[0]

    report = report_for(lambda h: Square.apply(h * 400).mean())
    assert summary(report) == [("forward_overflow", "multiply")] and report.verified


def disturbed_by_any_rounding():
    blocks = ((nn.Linear(32, 32), nn.BatchNorm1D(32), nn.ReLU()) for _ in range(12))
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.Linear(32, 4))


def test_a_verdict_that_rests_on_a_widened_tolerance_says_so():
    model = disturbed_by_any_rounding()
    x, labels = paddle.randn([256, 32]), paddle.randint(4, shape=[256])
    arguments = (model, lambda: F.cross_entropy(model(x), labels), "bfloat16")
    report = diagnose(*arguments)
    assert report.verified and not report.findings and not report.plan
    assert 0.35 < report.errors.gradient < report.tolerance.widened[report.errors.layer]
    for text in (" ".join(str(report).split()), report._repr_html_()):
        assert "only with a widened tolerance" in text and "pass tolerance=0.35" in text
    strict = diagnose(*arguments, tolerance=0.35)
    assert strict.plan and strict.errors_with_plan.gradient < 0.35 and "widened" not in str(strict)


def test_one_parts_sensitivity_excuses_no_fault_in_another():
    model = nn.LayerDict({"deep": disturbed_by_any_rounding(), "side": nn.Linear(32, 4)})
    x, labels = paddle.randn([256, 32]), paddle.randint(4, shape=[256])

    def loss():
        h = model["side"](x) + 40
        logits = h * h - 1600 - 80 * (h - 40)
        return F.cross_entropy(model["deep"](x), labels) + F.cross_entropy(logits, labels) / 100

    report = diagnose(model, loss, "bfloat16")
    assert report.errors.layer == "side" and report.errors.gradient < report.tolerance.widest
    assert report.findings[0].code.startswith("logits =") and report.verified
    assert report.plan and "was widened" in " ".join(str(report).split())


def test_weights_whose_rounding_one_op_magnifies_are_a_finding_and_no_excuse():
    class Waves(nn.Layer):
        def __init__(self):
            super().__init__()
            uniform = nn.initializer.Uniform(200, 400)
            self.frequencies = self.create_parameter([64], default_initializer=uniform)
            self.head = nn.Linear(64, 3)

        def forward(self, times):
            phases = times * self.frequencies
            return self.head(phases.sin())

    model, times, labels = Waves(), paddle.rand([64, 1]) + 0.5, paddle.randint(3, shape=[64])
    report = diagnose(model, lambda: F.cross_entropy(model(times), labels), "bfloat16")
    assert report.errors.loss < report.tolerance.loss and 0.35 < report.errors.gradient < 0.75
    assert report.findings[0].code == "phases = times * self.frequencies"
    assert report.errors_with_plan.gradient < 0.05 and not report.tolerance.widened


def test_rounding_is_blamed_on_the_op_that_needs_float32_and_not_on_one_before_it():
    def angle(h):
        cosine = F.tanh(h + 4)
        return (paddle.acos(cosine) + h).square().mean()

    report = report_for(angle)
    assert report.findings[0].code == "cosine = F.tanh(h + 4)" and report.verified


def test_rounding_that_only_adds_up_is_found_by_trials():
    def total(h):
        running = h.square().mean() + 1
        for _ in range(300):
            running = running + 0.003
        return running

    report = report_for(total, dtype="bfloat16")
    assert report.findings[0].code == "running = running + 0.003" and report.verified
    assert len(report.plan) == 1


def test_data_beyond_the_range_is_blamed_on_the_layer_that_narrows_it():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), trunk(1, 4)), paddle.randn([9, 4])
    report = diagnose(model, lambda: model(x * 1e5).square().mean())
    assert [(each.op, each.layer) for each in report.findings] == [("linear", "0")]
    assert "Its input reaches" in report.findings[0].explanation and report.verified


def test_a_line_that_fails_in_each_block_is_one_finding():
    class Block(nn.Layer):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(16, 16)

        def forward(self, x):
            h = self.linear(x) * 500
            return (h * paddle.rsqrt(h.square().mean(-1, keepdim=True))).astype(x.dtype)

    model, x = nn.Sequential(*(Block() for _ in range(12))), paddle.randn([8, 16])
    report = diagnose(model, lambda: F.mse_loss(model(x), x))
    (finding,) = report.findings
    assert (finding.op, finding.layer, len(finding.other_layers)) == ("square", "0", 11)
    assert report.verified and {each.op for each in report.plan.sites} == {"square"}


def test_only_one_of_the_batches_need_fail():
    model = Around(lambda h: h)
    batches = [lambda at=at: (model() + at).square().mean() for at in (1, 300)]
    assert not diagnose(model, batches[0]).findings
    assert summary(diagnose(model, batches)) == [("forward_overflow", "square")]


@pytest.mark.parametrize("weight", [1.0, 1e-4, 100.0])
def test_the_range_of_loss_scales_is_true(weight):
    model = Around(lambda h: h.astype("float32").square().mean() * weight)
    low, high = diagnose(model, model).loss_scale
    half = paddle.amp.decorate(copy.deepcopy(model), level="O2")
    (expected,) = paddle.grad(model(), model.trunk[0].weight)

    def error(scale):
        with paddle.amp.auto_cast(level="O2"):
            loss = half()
        grads = paddle.grad(loss * scale, half.parameters())
        is_finite = all(each.isfinite().all() for each in grads)
        distance = (grads[0].astype("float32") / scale - expected).norm() / expected.norm()
        return distance.item() if is_finite else np.inf

    assert error(low) < 0.03 and error(high) < 0.03
    assert error(high * 8) == np.inf and (low == 1 or error(low / 64) > 0.1)


def test_gradients_that_need_more_than_the_usual_scale():
    report = report_for(lambda h: h.astype("float32").square().mean() * 1e-11)
    assert [each.kind for each in report.findings] == ["gradient_underflow"]
    assert report.verified and not report.plan and report.loss_scale.low > 2**16
    assert "init_loss_scaling=2**" in str(report)


def test_gradients_that_are_only_rounding_noise_are_not_judged():
    class Shift(nn.Layer):
        def __init__(self):
            super().__init__()
            self.bias = self.create_parameter([8], is_bias=True)

        def forward(self, x):
            return x + self.bias

    model = nn.Sequential(trunk(8), Shift(), nn.BatchNorm1D(8))
    x, labels = paddle.randn([32, 16]), paddle.randint(8, shape=[32])
    report = diagnose(model, lambda: F.cross_entropy(model(x), labels))
    assert report.verified and not report.findings and report.unjudged_layers == ["1"]
    assert "only checked to be finite" in " ".join(str(report).split())


def test_what_no_plan_can_reach_is_not_verified():
    def unreachable(h):
        with paddle.amp.auto_cast():
            return (h * 300) @ (h * 300).T

    report = report_for(lambda h: unreachable(h).astype("float32").mean())
    assert summary(report) == [("forward_overflow", "matmul")]
    assert not report.verified and report.loss_scale_with_plan is None
    assert "No plan was found" in str(report) and not report.plan


@pytest.mark.parametrize("how", ["to_static", "recompute", "sparse", "no_grad"])
def test_other_ways_to_run_a_model(how):
    model, batch = built(BoxAreas), tensors(BoxAreas, 0)
    model.table, ids = nn.Embedding(50, 16, sparse=True), paddle.arange(64) % 20
    loss_fn = {
        "to_static": lambda: model(*batch),
        "recompute": lambda: recompute(model, *batch),
        "sparse": lambda: model(model.table(ids) + model.table(ids[::-1] // 2), batch[1]),
        "no_grad": paddle.no_grad()(lambda: model(*batch)),
    }[how]
    if how == "to_static":
        paddle.jit.to_static(model, full_graph=True)
    report = diagnose(model, loss_fn)
    assert report.findings[0].line == BoxAreas.true_line() and report.verified


def test_the_settings_of_auto_cast_and_the_tolerance_are_honoured():
    assert not report_for(overflowing, custom_black_list=["multiply"]).findings
    assert report_for(lambda h: h.square().mean(), tolerance=1e-5).half_flops < 0.5
    report = report_for(overflowing, use_promote=False)
    assert report.verified and {each.op for each in report.plan.sites} == {"multiply", "mean"}


def test_the_share_of_flops_counts_products():
    model = nn.Sequential(nn.Conv2D(4, 8, 3, padding=1), nn.Flatten(), nn.Linear(8 * 36, 100))
    x = paddle.randn([5, 4, 6, 6])
    report = diagnose(model, lambda: model(x).square().mean(), custom_black_list=["linear"])
    convolution, linear = 8 * 36 * 4 * 9, 8 * 36 * 100
    assert report.half_flops == pytest.approx(convolution / (convolution + linear), rel=0.01)


@pytest.mark.parametrize(
    "product",
    [
        lambda h: paddle.matmul(h, h, transpose_y=True),
        lambda h: paddle.matmul(h.T, h.T, transpose_x=True),
        lambda h: paddle.einsum("...k,jk->...j", h, h),
        lambda h: paddle.inner(h, h),
        lambda h: paddle.tensordot(h, h.T, 1),
    ],
)
def test_each_way_to_write_a_product_counts_alike(product):
    report = report_for(lambda h: product(h).mean(), custom_black_list=["linear"])
    ours, linears = 32 * 32 * 8, 32 * 96 * (16 + 96 + 8)
    assert report.half_flops == pytest.approx(ours / (ours + linears), rel=0.1)


def test_bad_arguments():
    model = Around(overflowing)
    batches = iter(range(100))

    def cast():
        with paddle.amp.auto_cast():
            return model().mean()

    earlier = model()
    for arguments, message in [
        ((model.trunk.parameters(), model), "must be a Layer"),
        ((model, earlier), "must be a function"),
        ((model, []), "empty list"),
        ((model, lambda: 1.0), "floating Tensor, got float"),
        ((model, lambda: earlier), "ran no op"),
        ((copy.deepcopy(model), model), "read no parameter of the Around"),
        ((model, lambda: model().backward()), "leave backward"),
        ((model, lambda: model() * (1 + next(batches))), "same batch each time"),
        ((model, cast), "under its own auto_cast"),
        ((model, model, "float32"), "dtype must be"),
        ((model, model, "float16", "O0"), "level must be"),
        ((paddle.amp.decorate(copy.deepcopy(model), level="O2"), model), "before decorate"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            diagnose(*arguments)


def test_a_static_graph_is_refused(graph):
    with pytest.raises(RuntimeError, match="eager mode"):
        diagnose(nn.Linear(1, 1), lambda: None)


def test_the_printed_advice_can_be_run():
    model = built(BoxAreas)
    report = diagnosed(BoxAreas, model)
    text = str(report)
    assert f"failing_models.py:{BoxAreas.true_line()}\n" in text and len(text.splitlines()) < 22
    advice = "\n".join(line[4:] for line in text.rpartition("\n\n")[2].splitlines())
    optimizer = paddle.optimizer.SGD(parameters=model.parameters())
    scope = {"paddle": paddle, "model": model, "optimizer": optimizer, "report": report}
    exec(advice.replace("...", "model(*batch)"), scope | {"batch": tensors(BoxAreas, 0)}, scope)
    assert scope["loss"].item() == pytest.approx(0.24, abs=0.03)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_the_page_fetches_nothing_and_a_layers_name_stays_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "</style><script>alert(1)</script><img src=x onerror='y'>\x1b[2J&amp;层"
    inner = nn.Linear(4, 4)
    model, x = nn.Sequential((name, inner)), paddle.randn([8, 4]) * 1e5
    report = diagnose(model, lambda: model(x).abs().mean())
    report.save_html(tmp_path / "new" / "report.html")
    assert "\x1b" not in str(report) and report.findings[0].layer == name
    for text in ((tmp_path / "new" / "report.html").read_text("utf-8"), report._repr_html_()):
        page = Page(text)
        assert "test_diagnose.py:" in page.text and __file__ not in page.text
        assert not page.tags & {"script", "img", "link"} and page.text.count(name) >= 3
        assert not {key for key, _ in page.attributes} & {"src", "href", "onerror"}
        assert {("class", "marked"), ("class", "bar beyond")} <= set(page.attributes)
        peak = model(x).abs().max().item()
        assert any(f" to {peak:.3g};" in value for key, value in page.attributes if key == "title")


def test_the_scalers_warning_points_here():
    layer, scaler = nn.Linear(1, 1), paddle.amp.GradScaler(init_loss_scaling=1)
    optimizer = paddle.optimizer.SGD(parameters=layer.parameters())
    with pytest.warns(UserWarning, match=r"paddle\.amp\.diagnose"):
        for _ in range(5):
            scaler.scale(layer(paddle.full([1], np.nan))).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()


def test_the_advice_repeats_the_settings_that_were_verified():
    layer, x = nn.Linear(2, 2, nn.initializer.Constant(1.0)), paddle.full([4, 2], 500.0)
    settings = {"custom_black_list": ["tanh"], "use_promote": False}
    report = paddle.amp.diagnose(layer, lambda: (layer(x) * layer(x)).mean(), **settings)
    assert "plan=report.plan, custom_black_list=['tanh'], use_promote=False):" in str(report)
