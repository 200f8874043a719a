"""Passes models between the frameworks as files. `python -m compat.exporter STAGE KEY...`

write      real Paddle saves the model, its weights, and its eager results
exchange   Oarlock runs that model, saves its own, and runs that as ONNX in ONNX Runtime
read       real Paddle runs Oarlock's model
"""

import gc
import json
import shutil
import sys
import traceback

import numpy as np
import paddle

from compat.catalogue import MODELS
from compat.offline import CACHE, go_offline
from compat.worker import TOLERANCE, built

# Real Paddle cannot export these with an unknown size.
_FIXED_IN_PADDLE = ("paddleclas.MobileViTV2_x0_5", "paddlenlp.LlamaForCausalLM")
# Their batch norms see four values, whose variance is so small that rounding decides the result.
_ILL_CONDITIONED = ("paddleclas.ResNeSt50_fast_1s1x64d",)


def folder_of(key):
    return CACHE / f"{key}.models"


def trial_input(key):
    """It has three rows, and a text has 13 tokens. Both are unknown when a model is saved."""
    (x,), _ = MODELS[key].batch()
    return x[:3, :13] if x.ndim == 2 else np.concatenate([x, x * 0.9])[:3]


def save(model, key, name, is_fixed=False):
    x = trial_input(key)
    shape = [None, None] if x.ndim == 2 else [None, *x.shape[1:]]
    model.eval()
    spec = paddle.static.InputSpec(x.shape if is_fixed else shape, x.dtype.name, "x")
    paddle.jit.save(model, str(folder_of(key) / name), [spec])


def first_of(results):
    while isinstance(results, list | tuple):
        results = results[0]
    return results if isinstance(results, np.ndarray) else results.numpy()


def compared(results, key):
    found, wanted = first_of(results), np.load(folder_of(key) / "wanted.npy")
    if found.shape != wanted.shape:
        return False, f"the shape is {found.shape}, and not {wanted.shape}"
    error = float(np.abs(found - wanted).max() / np.ptp(wanted))
    return error <= TOLERANCE, f"{error:.0e} of the spread"


def judge(key, check, compute):
    try:
        verdict = compared(compute(), key)
    except Exception as error:
        traceback.print_exc()
        verdict = False, " ".join(f"{type(error).__name__}: {error}".split())[:300]
    path = CACHE / f"{key}.exchanged"
    earlier = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(earlier | {check: verdict}))
    gc.collect()


def predicted(key, name):
    prefix = folder_of(key) / name
    config = paddle.inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    config.disable_gpu()
    config.disable_mkldnn()
    config.disable_glog_info()
    return paddle.inference.create_predictor(config).run([paddle.to_tensor(trial_input(key))])


def write(key):
    folder, model = folder_of(key), built(key)
    folder.mkdir(exist_ok=True)
    # With their first statistics, batch norms let the input fade, and any result would look right.
    for layer in model.sublayers():
        if hasattr(layer, "_momentum"):
            layer._momentum = 0.0
    with paddle.no_grad():
        model(*map(paddle.to_tensor, MODELS[key].batch()[0]))
        model.eval()
        for layer in model.sublayers() if key in _ILL_CONDITIONED else ():
            if hasattr(layer, "_variance"):
                layer._variance.set_value(layer._variance + 0.01)
        np.save(folder / "wanted.npy", first_of(model(paddle.to_tensor(trial_input(key)))))
    paddle.save(model.state_dict(), str(folder / "weights.pdparams"))
    save(model, key, "paddles", key in _FIXED_IN_PADDLE)


def exchange(key):
    import onnxruntime

    folder, x = folder_of(key), trial_input(key)

    def loaded(name):
        if not (folder / f"{name}.json").exists():
            raise FileNotFoundError("real Paddle could not export it")
        with paddle.no_grad():
            return paddle.jit.load(str(folder / name))(paddle.to_tensor(x))

    def saved_and_loaded():
        save(built(key, paddle.load(str(folder / "weights.pdparams"))), key, "ours")
        return loaded("ours")

    def as_onnx():
        paddle.onnx.convert(folder / "ours", folder / "ours.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(folder / "ours.onnx", options).run(None, {"x": x})

    judge(key, "from Paddle", lambda: loaded("paddles"))
    judge(key, "reloaded", saved_and_loaded)
    judge(key, "to ONNX", as_onnx)
    for each in ("ours.onnx", "paddles.pdiparams", "weights.pdparams"):
        (folder / each).unlink(missing_ok=True)


def read(key):
    judge(key, "to Paddle", lambda: predicted(key, "ours"))
    shutil.rmtree(folder_of(key))


if __name__ == "__main__":
    go_offline()
    stage = {"write": write, "exchange": exchange, "read": read}[sys.argv[1]]
    for each in sys.argv[2:]:
        print(f"== {stage.__name__} {each}", flush=True)
        try:
            stage(each)
        except Exception:
            traceback.print_exc()
