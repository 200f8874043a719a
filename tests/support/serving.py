"""Saves models, and runs them through a predictor."""

import oarlock as paddle
from oarlock import nn
from oarlock.inference import Config, create_predictor
from oarlock.static import InputSpec


def saved(layer, folder, *specs):
    """Saves in eval mode, and returns the two files. A spec may be just a shape."""
    specs = [InputSpec(x, name="x") if isinstance(x, list) else x for x in specs]
    layer.eval()
    paddle.jit.save(layer, str(folder / "model"), specs)
    return str(folder / "model.json"), str(folder / "model.pdiparams")


def predictor_of(files):
    return create_predictor(Config(*files))


def served(predictor, *arrays):
    """The first output, by way of the handles."""
    for name, array in zip(predictor.get_input_names(), arrays, strict=True):
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


def eager(layer, *arrays):
    return layer(*map(paddle.to_tensor, arrays)).numpy()


def small_convnet():
    norm = nn.BatchNorm2D(16)
    norm._mean.set_value(paddle.randn([16]))
    norm._variance.set_value(paddle.rand([16]) + 0.5)
    return nn.Sequential(nn.Conv2D(3, 16, 3, padding=1), norm, nn.ReLU(), nn.Conv2D(16, 4, 1))
