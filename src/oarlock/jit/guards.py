"""Everything besides a call's key that a recording depends on."""

from __future__ import annotations

import operator

import torch

from oarlock.core.access import outline_of, unwrap
from oarlock.core.row_major import settled
from oarlock.core.tensor import Tensor
from oarlock.ir import Value
from oarlock.jit.arguments import Arguments
from oarlock.jit.gradients import gradient_status
from oarlock.jit.recording import Recording

# What an optimizer or a clip reads of a parameter.
_OPTIONS = (
    *("optimize_attr", "regularizer", "need_clip", "gradient_clip_attr"),
    *("_master", "_master_grad", "_reducer"),
)
_data_of = operator.attrgetter("_data")
_attributes_of = operator.attrgetter("dtype", "shape", "requires_grad", "device")


class Guards:
    """Made after recording. The recording serves a call for which `change` finds nothing."""

    def __init__(self, recording: Recording, has_failed: bool) -> None:
        capture, arguments = recording.capture, recording.arguments
        reach = recording.observer.reach
        reach.read_library_names()
        things = [each for _, each in reach.things.values()]
        for each in things if capture.leaf_gradients.statuses else ():
            if isinstance(each, Tensor) and not isinstance(each, Value):
                reach.read_options(each, _OPTIONS)
        things = [each for _, each in reach.things.values()]
        reached = [x for x in things if isinstance(x, Tensor) and not isinstance(x, Value)]
        self.watch = reach.watch
        if has_failed:  # Running eagerly is right whatever they hold, and they may be large.
            self.watch.buffers.clear()
        count, sources = capture.argument_count, capture.sources
        fixed = capture.fixed_tensors().values()
        self._tensors = list(dict.fromkeys(map(outline_of, [*fixed, *reached])))
        self._signatures = self._settled_signatures()
        self._shapes = None if recording.has_open_sizes else _open_shapes(arguments)
        served = {at: slot.statuses_served() for at, slot in capture.leaf_gradients.of_sources()}
        self._gradients = [
            (at, sources[at] if at >= count else None, served.get(at, (status,)))
            for at, status in capture.leaf_gradients.statuses.items()
        ]
        self._conditions = capture.conditions

    def _present_signatures(self) -> list[object]:
        """Each tensor's attributes, and then each one's strides. Both are read at C speed."""
        data = [*map(_data_of, self._tensors)]
        return [*map(_attributes_of, data), *map(torch.Tensor.stride, data)]

    def _settled_signatures(self) -> list[object]:
        for each in self._tensors:
            settled(_data_of(each))
        return self._present_signatures()

    def change(self, arguments: Arguments) -> str | None:
        """The first thing that is not as it was, if there is one."""
        if self._shapes and self._shapes != _open_shapes(arguments):
            return "a size that the code needs to know"
        if (changed := self.watch.change()) is not None:
            return changed
        if self._present_signatures() != self._signatures and (
            (signatures := self._settled_signatures()) != self._signatures
        ):
            triples = zip(self._tensors * 2, signatures, self._signatures, strict=True)
            name = next(tensor.name for tensor, new, old in triples if new != old)
            return f"the dtype, shape or stop_gradient of {name}"
        for position, fixed, statuses in self._gradients:
            leaf = arguments.tensors[position] if fixed is None else fixed
            if gradient_status(leaf) not in statuses:  # type: ignore[arg-type]
                return "which gradients exist on entry"
        for reason, holds in self._conditions:
            if not holds():
                return reason
        return None


def _open_shapes(arguments: Arguments) -> list[object]:
    return [unwrap(arguments.tensors[each]).shape for each in arguments.shapes]
