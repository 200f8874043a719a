"""A request to a saved model, on each engine that can serve one."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.race import CORES

# The package of each. Those that read ONNX are given the file that `oarlock convert` writes.
PACKAGES = {
    "predictor": "oarlock",
    "onednn": "paddle",
    "ort": "onnxruntime",
    "openvino": "openvino",
}


def request(engine: str, model: str, dtype: str, shape: str) -> Callable[[], np.ndarray]:
    """It takes an array to an array, as a user's does."""
    package = importlib.import_module(PACKAGES[engine])
    image = np.random.default_rng(0).standard_normal([*map(int, shape.split("x"))], np.float32)
    if engine == "openvino":
        precision = {"float32": "f32", "bfloat16": "bf16"}[dtype]
        hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
        hints["INFERENCE_NUM_THREADS"] = str(CORES)
        served = package.Core().compile_model(model, "CPU", hints).create_infer_request()
        return lambda: served.infer([image], share_inputs=True)[0]
    if engine == "ort":
        options = package.SessionOptions()
        options.intra_op_num_threads = CORES
        session = package.InferenceSession(model, options)
        return lambda: session.run(None, {session.get_inputs()[0].name: image})[0]

    config = package.inference.Config(model, str(Path(model).with_suffix(".pdiparams")))
    config.disable_gpu()
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(CORES)
    config.enable_mkldnn()
    if dtype == "bfloat16":
        config.enable_mkldnn_bfloat16()
    predictor = package.inference.create_predictor(config)
    source = predictor.get_input_handle(predictor.get_input_names()[0])

    def run() -> np.ndarray:
        source.copy_from_cpu(image)
        predictor.run()
        return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()

    return run
