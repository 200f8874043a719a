"""Trains models on whichever framework `paddle` is.

Under real Paddle it writes each model's first weights and its run into the cache. Under `oarlock
run` it starts from those weights, and writes a verdict on each check.
"""

import json
import pickle
import sys
import traceback
from itertools import zip_longest

import numpy as np
import paddle

from compat.catalogue import MODELS
from compat.offline import CACHE, go_offline

TOLERANCE = 1e-3
# Gradients are compared too. Through a deep stack of batch norms and ReLUs, rounding alone changes
# them by a few percent.
GRADIENT_TOLERANCE = 0.1
_FIRST_FALL = 0.05
_SAMPLES_PER_TENSOR = 256


def built(key, weights=None):
    with paddle.utils.unique_name.guard():
        paddle.seed(0)
        model = MODELS[key].build()
    if weights is not None:
        model.set_state_dict(weights)
    model.train()
    # The frameworks draw different random numbers.
    for layer in model.sublayers():
        if "drop" in type(layer).__name__.lower():
            layer.eval()
    return model


def loss_of(model, key):
    inputs, labels = MODELS[key].batch()
    logits = model(*map(paddle.to_tensor, inputs))
    while isinstance(logits, list | tuple):
        logits = logits[0]
    return paddle.nn.functional.cross_entropy(logits.astype("float32"), paddle.to_tensor(labels))


def sampled(tensors):
    """Evenly spaced elements of each tensor."""
    flat = {name: each.numpy().ravel() for name, each in tensors.items() if each is not None}
    return {name: each[:: each.size // _SAMPLES_PER_TENSOR + 1] for name, each in flat.items()}


def layout(model):
    return [(name, list(each.shape)) for name, each in model.state_dict().items()]


def fitting_rate(model, key):
    """The rate at which the first clipped step lowers the loss by about `_FIRST_FALL`.

    Gradient norms run from 1 to 1,000. One rate for all would leave some losses within the
    tolerance of where they began, and throw others where rounding decides the result.
    """
    loss_of(model, key).backward()
    grads = [each.grad for each in model.parameters() if each.grad is not None]
    norm = sum(float(np.square(each.numpy(), dtype=np.float64).sum()) for each in grads) ** 0.5
    return _FIRST_FALL / (norm * min(norm, 1.0))


def two_steps(model, key, rate):
    """The loss before, between and after the steps, the first gradients, and the last state."""
    clip = paddle.nn.ClipGradByGlobalNorm(1.0)
    optimizer = paddle.optimizer.Momentum(rate, parameters=model.parameters(), grad_clip=clip)
    losses = []
    for step in range(2):
        loss = loss_of(model, key)
        loss.backward()
        if step == 0:
            trained = [(name, p) for name, p in model.named_parameters() if not p.stop_gradient]
            gradients = sampled({name: each.grad for name, each in trained})
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    state = sampled(model.state_dict())
    with paddle.no_grad():
        losses.append(loss_of(model, key).item())
    return {"losses": np.array(losses), "gradients": gradients, "state": state}


def record(key):
    model = built(key)
    paddle.save(model.state_dict(), str(CACHE / f"{key}.pdparams"))
    rate = fitting_rate(built(key, model.state_dict()), key)
    reference = {"layout": layout(model), "rate": rate} | two_steps(model, key, rate)
    (CACHE / f"{key}.reference").write_bytes(pickle.dumps(reference))


def largest_error(ours, theirs):
    """Absolute for values below 1, and relative above."""
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    return float(np.max(np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1), initial=0))


def compared(run, reference):
    def joined(found, part):
        # A parameter that the loss does not reach has no gradient, or a zero one.
        wanted = reference[part].items()
        return np.concatenate([found[part].get(name, np.zeros_like(x)) for name, x in wanted])

    ours, theirs = joined(run, "gradients"), joined(reference, "gradients")
    errors = {
        "loss": largest_error(run["losses"], reference["losses"]),
        "state": largest_error(joined(run, "state"), joined(reference, "state")),
        "gradient": float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)),
    }
    limits = (TOLERANCE, TOLERANCE, GRADIENT_TOLERANCE)
    is_close = all(error <= limit for error, limit in zip(errors.values(), limits, strict=True))
    return is_close, ", ".join(f"{name} {error:.0e}" for name, error in errors.items())


def check_keys(key, weights, reference):
    ours = layout(built(key))
    differing = [pair for pair in zip_longest(ours, reference["layout"]) if pair[0] != pair[1]]
    return not differing, f"{differing[0] if differing else len(ours)}"


def check_steps(key, weights, reference):
    return compared(two_steps(built(key, weights), key, reference["rate"]), reference)


def check_captured(key, weights, reference):
    model = paddle.jit.to_static(built(key, weights), full_graph=True)
    return compared(two_steps(model, key, reference["rate"]), reference)


def check_bfloat16(key, weights, reference):
    """From near the float32 loss, five steps on one batch must lower it."""
    model = built(key, weights)
    optimizer = paddle.optimizer.AdamW(2e-5, parameters=model.parameters())
    model, optimizer = paddle.amp.decorate(model, optimizer, level="O2", dtype="bfloat16")
    losses = []
    for _ in range(6):
        with paddle.amp.auto_cast(level="O2", dtype="bfloat16"):
            loss = loss_of(model, key)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    is_half = any(each.dtype == paddle.bfloat16 for each in model.parameters())
    is_near = abs(losses[0] / reference["losses"][0] - 1) < 0.25
    is_learning = np.isfinite(losses).all() and losses[-1] < losses[0]
    detail = f"float32 {reference['losses'][0]:.3f}, then " + " ".join(f"{x:.3f}" for x in losses)
    return bool(is_half and is_near and is_learning), detail


CHECKS = {
    "keys": check_keys,
    "steps": check_steps,
    "bfloat16": check_bfloat16,
    "captured": check_captured,
}


def judge(key):
    weights = paddle.load(str(CACHE / f"{key}.pdparams"))
    reference = pickle.loads((CACHE / f"{key}.reference").read_bytes())
    verdicts = {}
    for name, check in CHECKS.items():
        try:
            verdicts[name] = check(key, weights, reference)
        except Exception as error:
            traceback.print_exc()
            verdicts[name] = False, f"{type(error).__name__}: {error}".splitlines()[0]
    (CACHE / f"{key}.verdicts").write_text(json.dumps(verdicts))


if __name__ == "__main__":
    go_offline()
    for each in sys.argv[1:]:
        print(f"== {each}", flush=True)
        try:
            (judge if paddle.__name__ == "oarlock" else record)(each)
        except Exception:
            traceback.print_exc()
