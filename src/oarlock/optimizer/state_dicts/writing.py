"""Makes a state dict.

A key is `<parameter>[_fp32_master_<n>]_<slot>_<n>`. Paddle counts each n across the process; we
write 0, which a new Paddle process expects, and read any.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from oarlock.core.access import master_of, unwrap
from oarlock.core.provenance import Paths, forget_weights, mark_state
from oarlock.core.spread import is_cut, place_of, spread_like
from oarlock.core.storage_scale import SCALE_SUFFIX, UNSCALED
from oarlock.core.tensor import Tensor, wrap
from oarlock.kernels.moment_formats import MOMENT_FORMATS, Stored
from oarlock.kernels.slots import decoded
from oarlock.nn.paths import paths_of
from oarlock.optimizer.lr import LRScheduler
from oarlock.optimizer.masters import format_of
from oarlock.optimizer.state import BLOCK_SCALES_SUFFIX, SEED, ParameterState, key_stem

if TYPE_CHECKING:
    from oarlock.optimizer.optimizer import Optimizer

SCHEDULER = "LR_Scheduler"
MASTER_TABLES = {"float32": "master_weights", "residual": "master_residuals"}
# Present only if some state is narrow: {"version": 1, "moments": {name: {"dtype", "shape"}}}.
FORMATS, FORMATS_VERSION = "oarlock_formats", 1


def write_state(optimizer: Optimizer, paths: Paths | None = None) -> dict[str, Any]:
    """The state dict. Before the first step it has only the masters and the schedule.

    One rank's part of an optimizer is given the `paths` of the whole.
    """
    # A checkpoint has to be told where a cut parameter's state lies, in order to load it.
    has_moments = bool(optimizer._state) or any(map(is_cut, optimizer._parameter_list))
    # Parameters that have had no gradient yet are included, so that positions stay meaningful.
    members = [
        (group, each)
        for group in optimizer._groups
        for each in group.parameters
        if (has_state(optimizer, each) if has_moments else master_of(each) is not None)
    ]
    _check_names_differ([each for _, each in members])
    result: dict[str, Any] = {}
    tables: dict[str, Any] = {}
    for group, parameter in members:
        optimizer._settle_master(parameter)
        if (master := master_of(parameter)) is not None:
            spread_like(master, parameter)
            tables.setdefault(MASTER_TABLES[format_of(master)], {})[parameter.name] = master
        if not has_moments:
            continue
        state = optimizer._state_of(group, parameter)
        result |= _entries(state)
        if state.seed is not None and not _is_saved_decoded(state):
            formats = tables.setdefault(FORMATS, {"version": FORMATS_VERSION, "moments": {}})
            described = {"dtype": state.blueprint.moments, "shape": list(place_of(parameter).shape)}
            formats["moments"][parameter.name] = described
    if optimizer._state:
        forget_weights(optimizer._parameter_list)
    mark_state(result | tables, paths_of(optimizer._parameter_list) if paths is None else paths)
    if isinstance(optimizer._learning_rate, LRScheduler):
        tables[SCHEDULER] = optimizer._learning_rate.state_dict()
    return result | tables


def has_state(optimizer: Optimizer, parameter: Tensor) -> bool:
    """Whether the parameter has state now, or will once it gets a gradient."""
    return not parameter.stop_gradient or optimizer._state.find(parameter) is not None


def _check_names_differ(parameters: list[Tensor]) -> None:
    seen = set()
    for each in parameters:
        if each.name in seen:
            raise ValueError(f"two parameters are named {each.name}, so cannot be saved")
        seen.add(each.name)


def _is_saved_decoded(state: ParameterState) -> bool:
    """A part's codes and scales are no slice of the whole's, so suit no other layout."""
    return bool(state.scales) and is_cut(state.parameter)


def _portable_slots(state: ParameterState) -> list[Tensor]:
    """The slots' real values: the live ones, or float32 copies of scaled or coded ones."""
    slots, blueprint = state.slots, state.blueprint
    if state.scales:
        stored = [Stored(*map(unwrap, each)) for each in zip(slots, state.scales, strict=True)]
        format_, shape = MOMENT_FORMATS[blueprint.moments], state.parameter.shape
        slots = [*map(wrap, decoded(format_, blueprint.rule, stored, shape))]
    for each in slots:
        spread_like(each, state.parameter)
    return slots


def _entries(state: ParameterState) -> dict[str, Any]:
    rule, stem = state.blueprint.rule, key_stem(state.parameter)
    keys = [f"{stem}_{each}_0" for each in rule.slots + rule.counters]
    entries: dict[str, Any] = dict(zip(keys, state.slots + state.counters, strict=True))
    if is_cut(state.parameter):
        entries.update(zip(keys, _portable_slots(state), strict=False))
    elif state.blueprint.moments == "float16":
        # As in Paddle, the counters have a scale too.
        entries |= {key + SCALE_SUFFIX: UNSCALED for key in keys}
        for key, slot, scale in zip(keys, state.slots, state.scales, strict=False):
            # A live moment would go on changing, and leave this number behind.
            entries[key], entries[key + SCALE_SUFFIX] = Tensor(slot), float(scale)
            entries[key].name = slot.name
            entries[key].get_tensor().set_xpu_scale_value(float(scale))
    else:
        for key, scales in zip(keys, state.scales, strict=False):
            entries[key + BLOCK_SCALES_SUFFIX] = scales
    if state.seed is not None:
        entries[f"{stem}_{SEED}_0"] = state.seed
    return entries
