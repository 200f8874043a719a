"""The tensor checker, which looks at every op's results and gradients."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

import torch

from oarlock.amp.casting import op_names, warn_of_unknown
from oarlock.amp.debugging.checks import checked_mode
from oarlock.amp.debugging.dumps import Dump
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_integer
from oarlock.core.inspection import Sighting, set_inspector
from oarlock.core.numerics import DebugMode, is_notable, makes_numbers, place_of, report


class TensorCheckerConfig:
    """What `enable_tensor_checker` looks for.

    With `output_dir`, reports go to a file there, for `compare_accuracy`, and are not printed. The
    lists take current or legacy op names. A name covers the op's backward too, and `<name>_grad`
    only that. `debug_step=[start, end]` checks from step `start` up to but not including `end`,
    where each call of `enable_tensor_checker` is a step, and the first is 0.
    `stack_height_limit=0` leaves your line out of the reports.
    """

    def __init__(
        self,
        enable: bool,
        debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT,
        output_dir: str | os.PathLike[str] | None = None,
        checked_op_list: Iterable[str] | None = None,
        skipped_op_list: Iterable[str] | None = None,
        debug_step: Sequence[int] | None = None,
        stack_height_limit: int = 1,
    ) -> None:
        self.enable, self.debug_mode = bool(enable), checked_mode(debug_mode)
        self.output_dir = None if output_dir is None else os.fspath(output_dir)
        self.checked_op_list = op_names(checked_op_list)
        self.skipped_op_list = op_names(skipped_op_list)
        listed = self.checked_op_list | self.skipped_op_list
        warn_of_unknown(frozenset(each.removesuffix("_grad") for each in listed))
        self.debug_step = None if debug_step is None else _checked_steps(debug_step)
        if stack_height_limit not in (0, 1):
            raise ValueError(f"stack_height_limit must be 0 or 1, got {stack_height_limit!r}")
        self.stack_height_limit = stack_height_limit
        self.current_step_id = 0
        self._dump: Dump | None = None

    def _covers(self, sighting: Sighting) -> bool:
        if not (self.checked_op_list or self.skipped_op_list):
            return True
        ops = filter(None, (sighting.op, sighting.op.listed_with))
        names = {name for op in ops for name in op.spellings}
        if sighting.is_gradient:
            names |= {f"{each}_grad" for each in names}
        is_chosen = not self.checked_op_list or not names.isdisjoint(self.checked_op_list)
        return is_chosen and names.isdisjoint(self.skipped_op_list)

    def _inspect(self, sighting: Sighting, tensor: torch.Tensor) -> None:
        if not (makes_numbers(sighting) and self._covers(sighting)):
            return
        if self._dump is not None:
            self._dump.note(sighting, tensor, is_notable(tensor, self.debug_mode))
        if self._dump is None or self.debug_mode is DebugMode.CHECK_NAN_INF_AND_ABORT:
            place = place_of(sighting.location if self.stack_height_limit else None, sighting.layer)
            report(tensor, sighting.op_name, sighting.tensor, place, self.debug_mode)


def _checked_steps(debug_step: Sequence[int]) -> list[int]:
    if not isinstance(debug_step, list | tuple) or len(debug_step) != 2:
        raise ValueError(f"debug_step must be [start, end], got {debug_step!r}")
    start = checked_integer("the start of debug_step", debug_step[0], at_least=0)
    return [start, checked_integer("the end of debug_step", debug_step[1], at_least=start + 1)]


def enable_tensor_checker(checker_config: TensorCheckerConfig) -> None:
    """Checks each op that runs from now on, in any mode and any thread, forward and backward."""
    config = checker_config
    if not isinstance(config, TensorCheckerConfig):
        raise TypeError(f"checker_config must be a TensorCheckerConfig, got {config!r}")
    active_mode().frozen("turning the tensor checker on")
    is_due = config.debug_step is None or config.current_step_id in range(*config.debug_step)
    is_on = config.enable and is_due
    if is_on and config.output_dir is not None and config._dump is None:
        config._dump = Dump(config.output_dir)
    config.current_step_id += 1
    set_inspector("checker", config._inspect if is_on else None)


def disable_tensor_checker() -> None:
    """Ends the checks, and all of their cost."""
    active_mode().frozen("turning the tensor checker off")
    set_inspector("checker", None)
