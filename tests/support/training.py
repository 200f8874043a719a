"""Small pieces for tests of optimizers, clipping and loss scaling."""

import numpy as np

import oarlock as paddle


def parameter(values, dtype="float32", grad=None, **attributes):
    weight = paddle.create_parameter(np.shape(values), dtype, attr=paddle.ParamAttr(**attributes))
    weight.set_value(paddle.to_tensor(values, dtype))
    if grad is not None:
        weight.grad = paddle.to_tensor(grad, dtype)
    return weight


def loss_with_gradient(weight, gradient):
    """A float32 loss whose gradient with respect to `weight` is `gradient`."""
    return (weight.astype("float32") * paddle.to_tensor(gradient, "float32")).sum()


def scaled_step(scaler, optimizer, loss):
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.clear_grad()


def scale_of(scaler):
    return scaler.state_dict()["scale"].item()


def master_of(optimizer, weight):
    return optimizer.state_dict()["master_weights"][weight.name].numpy()


def floats(tensor):
    return tensor.astype("float64").numpy()
