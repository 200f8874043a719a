import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn


def exercise(paddle, build, call):
    rng = np.random.default_rng(0)
    layer = eval(build, vars(paddle.nn) | {"paddle": paddle})
    for each in layer.parameters():
        each.set_value(np.float32(rng.normal(0, 0.4, list(each.shape))))
    x, y, bias = (
        paddle.to_tensor(np.float32(rng.normal(size=shape)), stop_gradient=False)
        for shape in ([2, 3, 8], [2, 4, 8], [2, 3, 4])
    )
    keep = paddle.to_tensor([[[[True, True, False, True]]], [[[False] * 4]]])
    results = eval(call, {"f": layer, "x": x, "y": y, "bias": bias, "keep": keep})
    first = results[0] if isinstance(results, tuple) else results
    first.backward(paddle.to_tensor(np.float32(rng.normal(size=list(first.shape)))))
    state = {key: [each.name, each.grad] for key, each in layer.state_dict().items()}
    return results, x.grad, bias.grad, state, [name for name, _ in layer.named_sublayers()]


ENCODER = "TransformerEncoderLayer(8, 2, 6, 0.0, 'gelu', layer_norm_eps=1e-3)"
DECODER = "TransformerDecoderLayer(8, 2, 6, 0.0, normalize_before=True, weight_attr=None)"


@pytest.mark.parametrize(
    ("build", "call"),
    [
        ("MultiHeadAttention(8, 2)", "f(x)"),
        ("MultiHeadAttention(8, 2)", "f(x, y, y, keep)"),
        ("MultiHeadAttention(8, 2)", "f(x, y, y, bias[0, 0])"),
        ("MultiHeadAttention(8, 2, need_weights=True)", "f(x, y, y, keep.astype('int64'))"),
        ("MultiHeadAttention(8, 2, 0.0, 3, 5, False, None, False)", "f(x, y[..., :3], y[..., 3:])"),
        ("MultiHeadAttention(8, 2, need_weights=True)", "f(x, cache=f.gen_cache(x))"),
        ("MultiHeadAttention(8, 2)", "f(x, cache=f.gen_cache(*f.compute_kv(y, y)))"),
        ("MultiHeadAttention(8, 2)", "f(x, None, None, bias, f.gen_cache(y, y, f.StaticCache))"),
        (f"TransformerEncoder({ENCODER}, 2, LayerNorm(8))", "f(x, bias[..., :3])"),
        (f"TransformerEncoder({ENCODER}, 2)", "f(x, cache=f(y, cache=f.gen_cache(y))[1])"),
        (f"TransformerDecoder({DECODER}, 2)", "f(x, y, None, keep, f.gen_cache(y))"),
        (f"TransformerDecoder({DECODER}, 2)", "f(x, y), f.gen_cache(y, do_zip=True)"),
        (
            "Transformer(8, 2, 1, 2, 6, 0.0, bias_attr=[False, True, False])",
            "f(y, x, keep, f.generate_square_subsequent_mask(3), bias)",
        ),
        ("Transformer(8, 2, 1, 1, 6, 0.0, bias_attr=[True, False])", "f(y, x)"),
    ],
)
def test_matches_paddle(same_as_paddle, build, call):
    same_as_paddle(exercise, build, call, rtol=1e-4, atol=5e-5)


def decode_by_steps(decoder, target, memory):
    cache, steps = decoder.gen_cache(memory), []
    for position in range(3):
        step, cache = decoder(target[:, position : position + 1], memory, cache=cache)
        steps.append(step)
    return paddle.concat(steps, axis=1)


@pytest.mark.parametrize("dtype", [None, "float16", "bfloat16"])
@pytest.mark.parametrize("captured", [False, True])
def test_decoding_with_a_cache_equals_a_causal_mask(dtype, captured):
    decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 6), 1).eval()
    target, memory = paddle.randn([2, 3, 8]), paddle.randn([2, 4, 8])
    whole = decoder(target, memory, paddle.tril(paddle.ones([3, 3], "bool")))
    decode = paddle.jit.to_static(decode_by_steps) if captured else decode_by_steps
    with paddle.amp.auto_cast(dtype is not None, dtype=dtype or "float16"):
        steps = decode(decoder, target, memory)
    np.testing.assert_allclose(steps.astype("float32"), whole, atol=0.06 if dtype else 1e-5)


def test_a_program_takes_any_batch_size(graph, rng):
    attention = nn.MultiHeadAttention(8, 2)
    x = graph.input(np.float32(rng.normal(size=(3, 5, 8))), shape=[None, None, 8])
    cached, cache = attention(x, cache=attention.gen_cache(x))
    plain, cached, keys = graph.start().run(attention(x), cached, cache.k)
    assert keys.shape == (3, 2, 5, 4)
    np.testing.assert_allclose(cached, plain, atol=1e-6)


@pytest.mark.parametrize("mask", [[[True, False], [False, False]], [[0, -1e9], [-1e9, -1e9]]])
def test_a_mask_is_finite_in_float16(mask):
    attention = nn.MultiHeadAttention(8, 2, need_weights=True).float16()
    _, weights = attention(paddle.randn([1, 2, 8], "float16"), attn_mask=paddle.to_tensor(mask))
    assert weights[0, 0].tolist() == [[1, 0], [0.5, 0.5]]


def test_attention_drops_only_while_training():
    attention, x = nn.MultiHeadAttention(8, 2, 0.5), paddle.randn([2, 3, 8])
    assert not paddle.equal_all(attention(x), attention(x))
    assert paddle.equal_all(attention.eval()(x), attention(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.MultiHeadAttention(8, 3), "not divisible"),
        (lambda: nn.MultiHeadAttention(8, 2)(paddle.ones([3, 8])), "got a tensor of 2 axes"),
        (lambda: nn.TransformerEncoderLayer(8, 2, 4, activation="rule"), "'rule'"),
        (lambda: nn.TransformerDecoderLayer(8, 2, 4, bias_attr=[True] * 2), "list of 3"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
