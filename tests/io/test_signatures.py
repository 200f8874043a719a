"""The data and sequence classes take Paddle's arguments, in its order and with its defaults."""

from operator import attrgetter

import pytest

import oarlock


def signatures(paddle, path, names):
    import inspect

    def described(call):
        def default(value):
            return value.__name__ if isinstance(value, type) else value

        arguments = inspect.signature(call).parameters.values()
        return [(each.name, default(each.default)) for each in arguments]

    module = eval(f"paddle.{path}".rstrip("."))
    return {name: described(eval(f"module.{name}", {"module": module})) for name in names}


LAYERS = """
    MultiHeadAttention Transformer TransformerEncoder TransformerDecoder TransformerEncoderLayer
    TransformerDecoderLayer SimpleRNNCell LSTMCell GRUCell RNN BiRNN SimpleRNN LSTM GRU
""".split()  # noqa: SIM905
METHODS = [
    "fit",
    "evaluate",
    "predict",
    "prepare",
    "save",
    "load",
    "train_batch",
    "eval_batch",
    "summary",
]
NAMES = {
    "": ["batch", "flops", "summary", "Model", *(f"Model.{each}" for each in METHODS)],
    "nn": [*LAYERS, *(f"{each}.forward" for each in LAYERS), "BeamSearchDecoder", "dynamic_decode"],
}


@pytest.mark.parametrize(
    "path",
    [
        *NAMES,
        "callbacks",
        "io",
        "metric",
        "text",
        "vision.datasets",
        "vision.ops",
        "vision.transforms",
    ],
)
def test_signatures_match_paddle(same_as_paddle, path):
    same_as_paddle(signatures, path, NAMES.get(path) or attrgetter(path)(oarlock).__all__)
