"""What clients ask before they choose an engine."""

from __future__ import annotations

from oarlock import version


def get_version() -> str:
    """The release of Paddle whose API this is, in the three lines that clients parse."""
    return f"version: {version.full_version}\ncommit: {version.commit}\nbranch: Unknown\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros, as in a Paddle without TensorRT."""
    return 0, 0, 0


get_trt_runtime_version = get_trt_compile_version
