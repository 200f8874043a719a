"""Runs a training script for three steps that do not depend on the framework's random numbers.

usage: python -m compat.toolkits.pinned FOLDER SCRIPT [ARGUMENT...]

The first run leaves its weights and batches in FOLDER, and later ones take them from there. Dropout
is off, other draws come from NumPy, and each loss is printed in full.
"""

import os
import pickle
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import paddle

STEPS = 3
_RATES = ("dropout", "dropout_rate", "drop_prob", "drop_rate")


def _mapped(tree, kind, change):
    if isinstance(tree, dict):
        return {key: _mapped(each, kind, change) for key, each in tree.items()}
    if isinstance(tree, list | tuple):
        return [_mapped(each, kind, change) for each in tree]
    return change(tree) if isinstance(tree, kind) else tree


def _first_seen(path, tree):
    """What the first run had in the place of `tree`."""
    if not path.exists():
        # No class of this file will do: the script takes its place as `__main__`.
        arrays = _mapped(tree, paddle.Tensor, lambda each: SimpleNamespace(array=each.numpy()))
        path.write_bytes(pickle.dumps(arrays))
    stored = pickle.loads(path.read_bytes())
    return _mapped(stored, SimpleNamespace, lambda each: paddle.to_tensor(each.array))


def _pin_batches(folder):
    iterate, count = paddle.io.DataLoader.__iter__, 0

    def batches(loader):
        nonlocal count
        for batch in iterate(loader):
            count += 1
            yield _first_seen(folder / f"batch-{count}.pickle", batch)

    paddle.io.DataLoader.__iter__ = batches
    return lambda: count > 0


def _pin_model(folder, is_training):
    """The model is the first layer that is called once a batch has been read."""
    call, is_pinned = paddle.nn.Layer.__call__, False

    def pinning_call(layer, *args, **kwargs):
        nonlocal is_pinned
        if not is_pinned and is_training():
            is_pinned = True
            layer.set_state_dict(_first_seen(folder / "weights.pickle", layer.state_dict()))
            _switch_dropout_off(layer)
            _draw_from_numpy()
        return call(layer, *args, **kwargs)

    paddle.nn.Layer.__call__ = pinning_call


def _switch_dropout_off(model):
    paddle.nn.functional.dropout = lambda x, *args, **kwargs: x
    for layer in model.sublayers():
        is_dropout = isinstance(layer, paddle.nn.Dropout | paddle.nn.Dropout2D)
        for name in ("p",) if is_dropout else _RATES:
            if isinstance(vars(layer).get(name), float):
                setattr(layer, name, 0.0)


def _draw_from_numpy():
    """For what is random besides dropout, such as a detector's choice of anchors."""
    rng = np.random.default_rng(0)

    def uniform(shape, dtype=None, min=-1.0, max=1.0):
        return paddle.to_tensor(rng.uniform(min, max, [int(x) for x in shape]), dtype or "float32")

    paddle.uniform = uniform
    paddle.rand = lambda shape, dtype=None: uniform(shape, dtype, 0.0)
    paddle.randperm = lambda n, dtype="int64": paddle.to_tensor(rng.permutation(int(n)), dtype)
    paddle.randint_like = lambda x, low, high, dtype=None: paddle.to_tensor(
        rng.integers(low, high, x.shape), dtype or x.dtype
    )


def _print_losses():
    backward, count = paddle.Tensor.backward, 0

    def printing_backward(loss, *args, **kwargs):
        nonlocal count
        print(f"pinned loss: {float(loss)!r}", flush=True)
        if (count := count + 1) == STEPS:
            os._exit(0)  # A script may catch SystemExit, or wait for its loader.
        return backward(loss, *args, **kwargs)

    paddle.Tensor.backward = printing_backward


if __name__ == "__main__":
    _, folder, *sys.argv = sys.argv
    _pin_model(Path(folder), _pin_batches(Path(folder)))
    _print_losses()
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
