"""These also run in real Paddle's process, so each uses only its arguments and `np`."""

import numpy as np


def export_call(paddle, call, arrays, prefix, chosen, is_pir=True, shapes=None):
    """Saves the `chosen` slice of a case's outputs, as a static graph."""
    static, guards, shapes = paddle.static, paddle.pir_utils, shapes or {}
    with guards.IrGuard() if is_pir else guards.OldIrGuard():
        paddle.enable_static()
        main, startup = static.Program(), static.Program()
        try:
            with static.program_guard(main, startup), static.scope_guard(static.Scope()):
                inputs = {
                    k: static.data(k, shapes.get(k, list(v.shape)), v.dtype)
                    for k, v in arrays.items()
                }
                scope = {"paddle": paddle, "np": np, "ops": getattr(paddle, "ops", None)}
                result = eval(call, scope | {"F": paddle.nn.functional} | inputs)
                outputs = list(result) if isinstance(result, list | tuple) else [result]
                static.Executor().run(startup)
                static.save_inference_model(
                    prefix, list(inputs.values()), outputs[chosen], static.Executor()
                )
        finally:
            paddle.disable_static()


def run_model(paddle, prefix, arrays, is_pir=True):
    """Each output as (dtype, array), with halves widened."""
    static, guards = paddle.static, paddle.pir_utils
    with guards.IrGuard() if is_pir else guards.OldIrGuard():
        paddle.enable_static()
        try:
            with static.scope_guard(static.Scope()):
                program, names, fetches = static.load_inference_model(prefix, static.Executor())
                feed = {name: arrays[name] for name in names}
                results = static.Executor().run(program, feed, fetches, return_numpy=False)
                # Paddle's executor will not convert a result that has a LoD, as detections do.
                results = [x.numpy() if hasattr(x, "numpy") else np.array(x) for x in results]
        finally:
            paddle.disable_static()
    return [
        ("bfloat16", (x.astype("uint32") << 16).view("float32"))
        if x.dtype == "uint16"
        else (x.dtype.name, x)
        for x in results
    ]
