"""A small classifier trained in float64, with PyTorch's gradients and textbook update rules."""

import itertools
from collections import defaultdict

import numpy as np
import torch
from torch.nn import functional

from support import float8_model

ROWS, WIDTH, CLASSES, BATCH, LENGTH = 64, 64, 8, 12, 3
# The table and the hidden weight are just large enough for int8 and int4 moments.
SHAPES = [(ROWS, WIDTH), (WIDTH, WIDTH), (WIDTH,), (WIDTH,), (WIDTH,), (WIDTH, CLASSES), (CLASSES,)]
# Near a gradient's size. With a tiny one, most rules would not notice a wrong scale or clip.
EPSILON = 0.02
FIRST, SECOND, DECAY, RATE_DECAY = 0.8, 0.9, 0.5, 0.8
HISTORY = 2
LIMITS = {"value": 0.008, "norm": 0.2, "global norm": 0.6}
RATES = {
    **dict.fromkeys(["SGD", "ASGD"], 1.2),
    "Adadelta": 0.5,
    "Momentum": 0.7,
    "Lamb": 0.2,
    **dict.fromkeys(["Adam", "AdamW", "lazy Adam", "Adagrad", "Adamax"], 0.03),
    "RMSProp": 0.025,
}


def first_weights(seed):
    """Both half dtypes hold these exactly."""
    random = np.random.default_rng(seed)
    weights = [random.integers(-32, 33, shape) / 256 for shape in SHAPES]
    weights[0], weights[3] = weights[0] / 2, np.ones(WIDTH)
    return weights


def batch(random, shape=(BATCH, LENGTH)):
    return random.integers(ROWS, size=shape), random.integers(CLASSES, size=shape[0])


class Float8Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, recipe):
        ctx.operands = recipe, x.detach().numpy(), weight.detach().numpy(), 0
        return torch.from_numpy(float8_model.linear(*ctx.operands, np.zeros([len(x), WIDTH]))[0])

    @staticmethod
    def backward(ctx, seed):
        return *map(torch.from_numpy, float8_model.linear(*ctx.operands, seed.numpy())[1:3]), None


def logits_of(weights, ids, float8):
    table, hidden, bias, gain, shift, head, head_bias = weights
    x = table[torch.from_numpy(ids)].mean(1)
    product = Float8Product.apply(x, hidden, float8) if float8 else x @ hidden
    x = x + functional.layer_norm(product + bias, [WIDTH], gain, shift).tanh()
    return x @ head + head_bias


def loss_of(weights, ids, labels, float8):
    return functional.cross_entropy(logits_of(weights, ids, float8), torch.from_numpy(labels))


def clipped(grads, clip):
    if clip is None:
        return grads
    limit = LIMITS[clip]
    if clip == "value":
        return [each.clip(-limit, limit) for each in grads]
    norms = np.array([np.linalg.norm(each) for each in grads])
    if clip == "global norm":
        norms[:] = np.linalg.norm(norms)
    return [each * limit / max(norm, limit) for each, norm in zip(grads, norms, strict=True)]


def direction(optimizer, weight, grad, state, count):
    """What a rate of 1 subtracts from the weight. It updates `state`."""

    def mean(name, value, memory):
        state[name] = memory * state[name] + (1 - memory) * value
        return state[name]

    match optimizer:
        case "SGD":
            return grad
        case "ASGD":
            state["last"] = [*state.get("last", []), grad][-HISTORY:]
            return np.mean(state["last"], axis=0)
        case "Momentum":
            state["velocity"] = FIRST * state["velocity"] + grad
            return state["velocity"]
        case "Adagrad":
            state["sum"] = state["sum"] + grad**2
            return grad / (np.sqrt(state["sum"]) + EPSILON)
        case "RMSProp":
            return grad / np.sqrt(mean("square", grad**2, SECOND) + EPSILON**2)
        case "Adadelta":
            square = mean("square", grad**2, SECOND)
            change = grad * np.sqrt((state["change"] + EPSILON**2) / (square + EPSILON**2))
            mean("change", change**2, SECOND)
            return change
    first = mean("first", grad, FIRST) / (1 - FIRST**count)
    if optimizer == "Adamax":
        state["largest"] = np.maximum(abs(grad), SECOND * state["largest"] + EPSILON)
        return first / state["largest"]
    change = first / (np.sqrt(mean("square", grad**2, SECOND) / (1 - SECOND**count)) + EPSILON)
    if optimizer in ("AdamW", "Lamb"):
        change = change + DECAY * weight
    if optimizer == "Lamb":
        return change * np.linalg.norm(weight) / np.linalg.norm(change)
    return change


def trained(weights, steps, optimizer, clip, is_sparse, float8=None):
    """Each step's loss, and the last weights. A step is its batches, or None if it is skipped."""
    states, losses, counts = [defaultdict(float) for _ in weights], [], itertools.count(1)
    weights = list(weights)
    for index, batches in enumerate(steps):
        if batches is None:
            continue
        leaves = [torch.tensor(each, requires_grad=True) for each in weights]
        loss = sum(loss_of(leaves, *each, float8) for each in batches) / len(batches)
        losses.append(loss.item())
        grads = clipped([each.numpy() for each in torch.autograd.grad(loss, leaves)], clip)
        rate, count = RATES[optimizer] * RATE_DECAY**index, next(counts)
        for at, (weight, grad, state) in enumerate(zip(weights, grads, states, strict=True)):
            before = state.copy()
            change = direction(optimizer, weight, grad, state, count)
            if optimizer == "lazy Adam" and is_sparse and at == 0:
                read = np.concatenate([ids for ids, _ in batches], axis=None)
                is_read = np.isin(np.arange(ROWS), read)[:, None]
                state |= {name: np.where(is_read, state[name], before[name]) for name in state}
                change = change * is_read
            weights[at] = weight - rate * change
    return losses, weights
