import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.static import InputSpec
from oarlock.utils import flatten


def exercise(paddle, build, call):
    rng = np.random.default_rng(0)
    layer = eval(build, vars(paddle.nn))
    for each in layer.parameters():
        if not each.stop_gradient:
            each.set_value(np.float32(rng.normal(0, 0.5, list(each.shape))))
    x, h, c = (
        paddle.to_tensor(np.float32(rng.normal(size=shape)), stop_gradient=False)
        for shape in ([3, 3, 5], [4, 3, 4], [4, 3, 4])
    )
    results = eval(call, {"f": layer, "x": x, "h": h, "c": c, "n": paddle.to_tensor([2, 3, 1])})
    sum(
        (each * paddle.to_tensor(np.float32(rng.normal(size=list(each.shape))))).sum()
        for each in paddle.utils.flatten(results)
    ).backward()
    state = {key: [each.name, each, each.grad] for key, each in layer.state_dict().items()}
    return results, [each.grad for each in (x, h, c)], state


@pytest.mark.parametrize(
    ("build", "call"),
    [
        ("SimpleRNNCell(5, 4, 'relu')", "f(x[0], h[0])"),
        ("LSTMCell(5, 4, bias_ih_attr=False)", "f(x[0])"),
        ("GRUCell(5, 4, weight_hh_attr=False)", "f(x[0], h[0])"),
        ("RNN(GRUCell(5, 4), True, True)", "f(x, h[0], n)"),
        ("BiRNN(LSTMCell(5, 4), LSTMCell(5, 4))", "f(x, None, n)"),
        ("SimpleRNN(5, 4, 2, activation='relu')", "f(x, h[:2])"),
        ("SimpleRNN(5, 4, direction='bidirect')", "f(x, None, n)"),
        ("GRU(5, 4, 2, 'bidirectional', True)", "f(x, h)"),
        ("LSTM(5, 4)", "f(x, (h[:1], c[:1]), n)"),
        ("LSTM(5, 4, 2, 'bidirect')", "f(x, None, n)"),
        ("LSTM(5, 4, 2, 'bidirect', proj_size=2)", "f(x, (h[..., :2], c), n)"),
    ],
)
def test_matches_paddle(same_as_paddle, build, call):
    same_as_paddle(exercise, build, call, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_the_whole_sequence_op_equals_its_cells(kind):
    """Paddle's CPU kernel is no reference for this: its gradient differs from its own cells'."""
    layer, x, lengths = (
        kind(5, 4, 1, "bidirect"),
        paddle.randn([3, 4, 5]),
        paddle.to_tensor([2, 4, 0]),
    )
    first = paddle.randn([2, 3, 4])
    mask = nn.functional.sequence_mask(lengths, 4, "float32")[..., None]

    def states(h):
        return (h, -h) if kind is nn.LSTM else h

    def by_steps(x, lengths):
        outputs, last = layer[0](x, [states(each) for each in first], lengths)
        return outputs * mask, [
            paddle.stack(each) for each in zip(*map(flatten, last), strict=True)
        ]

    whole = results_and_gradients(layer, lambda x, n: layer(x, states(first), n), x, lengths)
    for pair in zip(whole, results_and_gradients(layer, by_steps, x, lengths), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


LAYERS = {
    "whole": lambda: nn.LSTM(5, 4, 2, "bidirect"),
    "projected": lambda: nn.LSTM(5, 4, proj_size=2),
    "by steps": lambda: nn.RNN(nn.GRUCell(5, 4), is_reverse=True),
}


def results_and_gradients(layer, run, x, lengths):
    layer.clear_gradients(set_to_zero=False)
    results = flatten(run(x, lengths))
    sum(each.astype("float32").square().sum() for each in results).backward()
    return [
        each.astype("float32").numpy() for each in results + [p.grad for p in layer.parameters()]
    ]


@pytest.mark.parametrize("kind", LAYERS)
def test_one_capture_takes_any_batch_and_length(kind):
    layer = LAYERS[kind]()

    def run(x, lengths):
        return layer(x, None, lengths)

    specs = [InputSpec([None, None, 5]), InputSpec([None], "int64")]
    captured = paddle.jit.to_static(run, specs, full_graph=True)
    for lengths in ([4, 0, 2], [1]):
        inputs = paddle.randn([len(lengths), max(lengths), 5]), paddle.to_tensor(lengths)
        ours, eager = (results_and_gradients(layer, each, *inputs) for each in (captured, run))
        for pair in zip(ours, eager, strict=True):
            np.testing.assert_allclose(*pair, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", LAYERS)
def test_half_layers_stay_half(kind, dtype):
    layer, x, lengths = LAYERS[kind](), paddle.randn([2, 3, 5]), paddle.to_tensor([3, 2])

    def run(x, lengths):
        return layer(x, None, lengths)

    wide = results_and_gradients(layer, run, x, lengths)
    layer.to(dtype=dtype)
    assert {each.dtype for each in flatten(layer(x.astype(dtype)))} == {getattr(paddle, dtype)}
    for pair in zip(results_and_gradients(layer, run, x.astype(dtype), lengths), wide, strict=True):
        np.testing.assert_allclose(*pair, rtol=0.05, atol=0.05)


@pytest.mark.parametrize("kind", LAYERS)
def test_a_program_trains(graph, rng, kind):
    x = graph.input(np.float32(rng.normal(size=(2, 3, 5))), shape=[None, None, 5])
    with paddle.amp.auto_cast(dtype="bfloat16"):
        loss = (LAYERS[kind]()(x)[0].astype("float32") - 0.5).square().mean()
    paddle.optimizer.SGD(0.5).minimize(loss)
    graph.start()
    losses = [graph.run(loss)[0] for _ in range(10)]
    assert losses[-1] < 0.9 * losses[0]


def test_dropout_is_between_layers_and_only_while_training():
    x = paddle.randn([2, 3, 5])
    one, two = (nn.GRU(5, 4, layers, dropout=0.5) for layers in (1, 2))
    assert paddle.equal_all(one(x)[0], one(x)[0])
    assert not paddle.equal_all(two(x)[0], two(x)[0])
    assert paddle.equal_all(two.eval()(x)[0], two(x)[0])


def beam_search(paddle, capture=False):
    nn, rng = paddle.nn, np.random.default_rng(3)
    parts = nn.LayerList([nn.LSTMCell(4, 4), nn.Embedding(6, 4), nn.Linear(4, 6)])
    for each in parts.parameters():
        each.set_value(np.float32(rng.normal(size=list(each.shape))))

    def search(h):
        decoder = nn.BeamSearchDecoder(parts[0], 0, 1, 3, parts[1], parts[2])
        return nn.dynamic_decode(decoder, (h, -h), 5, return_length=True)

    if capture:
        search = paddle.jit.to_static(search, [paddle.static.InputSpec([None, 4])])
    ids, states, lengths = search(paddle.to_tensor(np.float32(rng.normal(0, 2, size=(4, 4)))))
    assert lengths.min() < lengths.max()
    return ids, states, lengths


def test_beam_search_matches_paddle(same_as_paddle):
    same_as_paddle(beam_search, atol=1e-5)


def test_beam_search_is_captured_as_a_loop():
    for pair in zip(flatten(beam_search(paddle, True)), flatten(beam_search(paddle)), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_a_custom_decoder_matches_paddle(same_as_paddle):
    def run(paddle):
        class Countdown(paddle.nn.decode.Decoder):
            def initialize(self, inits):
                return inits, inits, inits[:, 0] < 0

            def step(self, time, inputs, states):
                return states + time.astype("float32") * 10, states - 1, inputs, states[:, 0] == 1

        starts = paddle.to_tensor([[1.0], [3.0]])
        return paddle.nn.dynamic_decode(Countdown(), starts, None, True, True, return_length=True)

    same_as_paddle(run)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.GRU(5, 4, direction="backward"), "direction must be"),
        (lambda x: nn.LSTM(5, 4, proj_size=4), "less than hidden_size"),
        (lambda x: nn.GRU(6, 4)(x), "6 features"),
        (lambda x: nn.GRU(5, 4)(x, paddle.ones([1, 1, 4])), r"must be \[1, 2, 4\]"),
        (lambda x: nn.LSTM(5, 4)(x, paddle.ones([1, 2, 4])), "initial_states must be 2"),
        (lambda x: nn.GRU(5, 4)(x, None, paddle.to_tensor([4, 1])), "from 0 to 3"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(paddle.ones([2, 3, 5]))
