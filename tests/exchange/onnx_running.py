"""Runs an ONNX file in ONNX Runtime."""

import onnxruntime


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def run_onnx(path, arrays):
    session = session_of(path)
    return session.run(None, {each.name: arrays[each.name] for each in session.get_inputs()})
