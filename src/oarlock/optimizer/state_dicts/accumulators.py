"""The state that a subclass made with `_add_accumulator`, which follows its layer as ours does."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from oarlock.core.provenance import mark_state, paths_in
from oarlock.core.tensor import Tensor
from oarlock.nn.paths import paths_of
from oarlock.optimizer.state_dicts.matching import Owners, known_owners

if TYPE_CHECKING:
    from oarlock.optimizer.optimizer import Optimizer

_MASTER = re.compile(r"_fp32_master_\d+$")


def own_entries(optimizer: Optimizer) -> dict[str, Tensor]:
    """The live accumulators, under Paddle's keys."""
    own = optimizer._own_accumulators.items()
    entries = {f"{stem}_{name}_0": each for name, table in own for stem, each in table.items()}
    if entries:
        mark_state(entries, paths_of(optimizer._parameter_list))
    return entries


def own_tables(optimizer: Optimizer) -> dict[str, dict[str, Tensor]]:
    """By an accumulator's name and then by its parameter's, even if it was made for the master."""
    return {
        name: {_MASTER.sub("", stem): each for stem, each in table.items()}
        for name, table in optimizer._own_accumulators.items()
    }


def own_writes(
    optimizer: Optimizer, state_dict: Mapping[str, Any]
) -> tuple[dict[str, Tensor], Owners]:
    """The accumulator for each saved key, and the parameter for each saved name."""
    tables, parameters = own_tables(optimizer), optimizer._parameter_list
    writes: dict[str, Tensor] = {}
    present: dict[str, str] = {}
    # The longest first, as one name may end in another.
    for name in sorted(tables, key=len, reverse=True):
        pattern, own = re.compile(rf"(.*)_{re.escape(name)}_\d+"), tables[name]
        found = (pattern.fullmatch(key) for key in state_dict if key not in writes)
        keys = {_MASTER.sub("", each[1]): each[0] for each in found if each}
        known = known_owners(list(keys), paths_in(state_dict), parameters)
        if len(known) == len(keys) and all(each.name in own for each in known.values()):
            present |= {saved: each.name for saved, each in known.items()}
        elif keys.keys() <= own.keys():
            present |= {saved: saved for saved in keys}
        elif len(keys) == len(own):
            present |= zip(keys, own, strict=True)
        else:
            raise ValueError(f"the state dict has {name} for {len(keys)} of {len(own)} weights")
        writes |= {key: own[present[saved]] for saved, key in keys.items()}
    for key, each in writes.items():
        if list(state_dict[key].shape) != list(each.shape):
            raise ValueError(f"{key} has shape {list(state_dict[key].shape)}, not {each.shape}")
    named = {each.name: each for each in parameters}
    return writes, {saved: named[name] for saved, name in present.items() if name in named}
