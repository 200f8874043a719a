"""Which rows of each parameter a rank keeps optimizer state for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.core.access import (
    master_of,
    set_data,
    set_master,
    set_own_part,
    set_wants_master,
    unwrap,
    wants_master,
)
from oarlock.core.parameter import Parameter
from oarlock.core.processes import Group
from oarlock.core.spread import spread_like
from oarlock.core.tensor import Tensor, wrap
from oarlock.distributed.sharding.partition import Load, cuts_for
from oarlock.kernels.moment_formats import MOMENT_FORMATS, Blocks
from oarlock.optimizer import Optimizer
from oarlock.optimizer.state import Blueprint
from oarlock.optimizer.storage import _FEWEST_CODED_ELEMENTS

# A cut at a multiple of this many elements splits no block of any format.
_BLOCK = math.lcm(*(x.size for x in MOMENT_FORMATS.values() if isinstance(x, Blocks)))


class Holdings:
    """State is kept for *holders*: a parameter that this rank owns whole, or a stand-in that views
    the rows that it owns. Cuts fall where they change no bit of any result."""

    def __init__(self, optimizer: Optimizer, group: Group, others: Sequence[Tensor] = ()) -> None:
        """`others` are frozen parameters that the optimizer does not have, to be cut as well."""
        self.optimizer, self.group = optimizer, group
        self.cuts: dict[Tensor, list[int]] = {}
        groups = optimizer._groups
        loads = {
            x: _load_of(x, optimizer._blueprint(at, x)) for at in groups for x in at.parameters
        }
        loads |= {x: _load_of(x, None) for x in others}
        # Frozen parameters have no state yet, so they are shared out on their own.
        for is_frozen in (False, True):
            alike = [x for x in loads if x.stop_gradient is is_frozen]
            cuts = cuts_for([loads[x] for x in alike], group.nranks)
            self.cuts.update(zip(alike, cuts, strict=True))
        self._holders: dict[Tensor, Tensor] = {}

    def rows_of(self, parameter: Tensor) -> range:
        return range(*self.cuts[parameter][self.group.rank : self.group.rank + 2])

    def _holder_for(self, parameter: Tensor) -> Tensor:
        if len(self.rows_of(parameter)) == self.cuts[parameter][-1]:
            return parameter
        holder = Parameter(wrap(unwrap(parameter)[:0]), name=parameter.name)
        spread_like(holder, parameter)
        return holder

    def holders(self, parameters: Sequence[Tensor]) -> dict[Tensor, Tensor]:
        """The holder of each parameter that has one on this rank, brought up to date: `decorate`,
        `to` and loading may have given the parameter new memory, or a whole master."""
        for each in parameters:
            if each not in self._holders and len(self.rows_of(each)):
                self._holders[each] = self._holder_for(each)
            holder = self._holders.get(each)
            if holder is not each:
                if holder is not None:
                    self._follow(each, holder)
                set_master(each, None)
        return {each: self._holders[each] for each in parameters if each in self._holders}

    def _follow(self, parameter: Tensor, holder: Tensor) -> None:
        rows, positions = self.rows_of(parameter), self.optimizer._positions
        own = slice(rows.start, rows.stop) if parameter.ndim else ...
        self._follow_values(parameter, holder, own)
        set_wants_master(holder, wants_master(parameter))
        if master_of(parameter) is not None:
            set_master(holder, wrap(unwrap(master_of(parameter))[own].clone()))
        if isinstance(parameter, Parameter) and isinstance(holder, Parameter):
            set_own_part(parameter, (own, holder))
        if parameter in positions:
            positions[holder] = positions[parameter]

    def _follow_values(self, parameter: Tensor, holder: Tensor, own: Any) -> None:
        data = unwrap(parameter)
        set_data(holder, data.detach()[own].requires_grad_(data.requires_grad))


def _load_of(parameter: Tensor, blueprint: Blueprint | None) -> Load:
    rows, width = parameter.shape[0] if parameter.ndim else 1, math.prod(parameter.shape[1:])
    if blueprint is None:
        return Load(max(rows, 1), max(width, 1) * 8, 1, 1)
    slot_bytes = sum(math.prod(x.shape) * x.dtype.itemsize for x in blueprint.arrays(parameter))
    size: float = slot_bytes * len(blueprint.rule.slots)
    if (master := master_of(parameter)) is not None:
        size += unwrap(master).nbytes
    # A rule without state still has work to share out.
    size += rows * width / 8
    # These two need a number that depends on the whole tensor.
    stays_whole = blueprint.rule.has_trust_ratio or MOMENT_FORMATS[blueprint.moments].needs_peaks
    fewest = rows + 1 if stays_whole or not width else -(-_FEWEST_CODED_ELEMENTS // width)
    return Load(max(rows, 1), size / max(rows, 1), _BLOCK // math.gcd(_BLOCK, width), fewest)
