"""Writes models as ONNX. Importing this needs the `onnx` package.

    program -> lowering -> graph -> translating -> ONNX model -> writing, checking

`rules/` states, for each of Paddle's ops, its ONNX nodes or how it is made of simpler ops.
"""

try:
    import onnx  # noqa: F401
except ImportError as error:
    raise ImportError("ONNX needs an extra: pip install 'oarlock[onnx]'") from error
