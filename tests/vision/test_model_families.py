import numpy as np
import pytest

import oarlock as paddle
from oarlock.core.errors import OarlockWarning

models = paddle.vision.models


def layout(paddle, source):
    with paddle.LazyGuard():
        model = eval(source, vars(paddle.vision.models).copy())
    shapes = [f"{key} {list(each.shape)}" for key, each in model.state_dict().items()]
    # These act only in training, so no test of outputs sees them.
    momenta = {float(x._momentum) for x in model.sublayers() if hasattr(x, "_momentum")}
    shares = {float(x.p) for x in model.sublayers() if isinstance(x, paddle.nn.Dropout)}
    return shapes, sorted(momenta), sorted(shares)


@pytest.mark.parametrize(
    "source",
    [
        *(f"{name}()" for name in models.__all__ if name.islower()),
        *(f"mobilenet_{name}(scale=0.35)" for name in ("v1", "v2", "v3_small", "v3_large")),
        "mobilenet_v2(scale=1.4, num_classes=0)",
        "vgg13(batch_norm=True, num_classes=0)",
    ],
)
def test_keys_shapes_and_training_settings_are_paddles(source, same_as_paddle):
    same_as_paddle(layout, source)


def outputs(paddle, source, size):
    """With weights that keep the signal's size, so that every layer shows in the result."""
    from unittest import mock

    def narrowed(self, in_features, out_features, *args, **kwargs):
        # The hidden layers of VGG and AlexNet would take most of the time, and a gigabyte.
        sizes = [32 if each == 4096 else each for each in (in_features, out_features)]
        build(self, *sizes, *args, **kwargs)

    build = paddle.nn.Linear.__init__
    with mock.patch.object(paddle.nn.Linear, "__init__", narrowed):
        model = eval(source, vars(paddle.vision.models).copy())
    random = np.random.default_rng(0)
    pool = random.standard_normal(100_003, np.float32)
    for key, each in model.state_dict().items():
        shape, values = list(each.shape), np.roll(pool, random.integers(len(pool)))
        if len(shape) > 1:
            values *= (1.5 / (shape[0] if len(shape) == 2 else np.prod(shape[1:]))) ** 0.5
        else:
            values = 0.1 * values + key.endswith(("weight", "_variance"))
        each.set_value(np.resize(values, shape))
    model.eval()
    results = model(paddle.to_tensor(random.standard_normal((1, 3, size, size), np.float32)))
    results = [each.numpy() for each in (results if isinstance(results, tuple) else [results])]
    return [(each / np.abs(each).max(), float(np.log(np.abs(each).max()))) for each in results]


@pytest.mark.parametrize(
    ("source", "size"),
    [
        ("alexnet(num_classes=9)", 224),
        ("vgg11(batch_norm=True, num_classes=9)", 32),
        ("mobilenet_v1(scale=0.25, num_classes=9)", 64),
        ("mobilenet_v2(scale=0.35, num_classes=9)", 64),
        ("mobilenet_v3_small(scale=0.5, num_classes=9)", 64),
        ("mobilenet_v3_large(scale=0.5, num_classes=0, with_pool=False)", 64),
        ("DenseNet(121, 1, 0.1, 9)", 64),
        ("squeezenet1_0(num_classes=9)", 64),
        ("squeezenet1_1(num_classes=9, with_pool=False)", 64),
        ("shufflenet_v2_x0_25(num_classes=9)", 64),
        ("ShuffleNetV2(0.25, 'swish', 0)", 64),
        ("googlenet(num_classes=9)", 224),
        ("inception_v3(num_classes=9)", 107),
    ],
)
def test_the_same_weights_give_paddles_outputs(source, size, same_as_paddle):
    same_as_paddle(outputs, source, size, rtol=0, atol=3e-5)


def test_pretrained_weights_come_from_the_cache_or_are_said_not_to_exist(tmp_path, monkeypatch):
    monkeypatch.setattr("oarlock.utils.download.WEIGHTS_HOME", str(tmp_path))
    monkeypatch.setattr("oarlock.utils.download._download", None)
    saved = models.mobilenet_v3_small()
    paddle.save(saved.state_dict(), tmp_path / "mobilenet_v3_small_x1.0.pdparams")
    with pytest.warns(OarlockWarning, match="classifier.3.weight"):
        model = models.mobilenet_v3_small(pretrained=True, num_classes=2)
    assert model.classifier[0].weight.equal_all(saved.classifier[0].weight)
    with pytest.raises(ValueError, match=r"no weights are published for .* at scale 0\.5"):
        models.mobilenet_v3_small(pretrained=True, scale=0.5)
