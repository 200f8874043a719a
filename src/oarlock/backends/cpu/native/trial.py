"""A first, small kernel, which shows whether this process can build, load and run any."""

from __future__ import annotations

import array

from oarlock.backends.cpu.native import workspace
from oarlock.backends.cpu.native.emitter import WORD, Emitter
from oarlock.backends.cpu.native.jit import compiled


def run() -> None:
    """Raises `OSError` or `RuntimeError` if it cannot."""
    job = array.array("q", (0, 1, workspace.SOURCE, 0))
    compiled(_report_workspace).worker(job.buffer_info()[0])
    if not job[-1]:
        raise RuntimeError("a trial kernel did nothing")


def _report_workspace(k: Emitter) -> None:
    k.set_word(k.arguments, 1, *workspace.claim(k, k.word(k.arguments), WORD))
