"""A function's program before its first call, for scripts that look at it and then save it."""

from __future__ import annotations

from typing import Any

from oarlock.core.dispatch import casting
from oarlock.core.tensor import Tensor
from oarlock.ir import builtin
from oarlock.ir.operation import Outcome
from oarlock.jit.guards import Guards
from oarlock.jit.nests import flattened
from oarlock.jit.recording import Recording


class Preview:
    """No pass has changed `program`, and its arguments are `data` ops. It is never run, so the code
    may change Python objects, as when it is saved."""

    def __init__(self, recording: Recording, key: Any) -> None:
        recording.allows_changes = True
        recording.record()
        capture, self._arguments, self._key = recording.capture, recording.arguments, key
        self._guards, self.program = Guards(recording, False), capture.program
        results = [each for _, each in flattened(recording.result) if isinstance(each, Tensor)]
        with capture.using(), casting(None):
            self.outputs = [*map(capture.current, results)]
            capture.append(builtin.FETCH, [self.outputs], Outcome())
        capture.feed_arguments()

    def holds(self, key: Any) -> bool:
        return key == self._key and self._guards.change(self._arguments) is None
