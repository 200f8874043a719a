"""Gives `core.heap` its pool, which is native code and so lies above it."""

from __future__ import annotations

import os
import platform

from oarlock.core import heap
from oarlock.kernels import host


def _start() -> heap.Pool | None:
    is_tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        name in os.environ for name in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_MAX_")
    )
    is_known = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    if is_tuned or not is_known or not host.runs_native_kernels():
        return None
    from oarlock.backends.cpu.kernels.pool import Pool

    return Pool()


heap.start_pool = _start
