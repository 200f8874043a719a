"""Takes a state dict apart by parameter, and checks each part against its owner."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from oarlock.checkpoint.layouts import NAME_TABLE
from oarlock.core.access import read_contents
from oarlock.core.contents import checked_scale
from oarlock.core.dtypes import dtype_label
from oarlock.core.storage_scale import SCALE_SUFFIX, UNSCALED
from oarlock.core.tensor import Tensor
from oarlock.kernels.moment_formats import MOMENT_FORMATS, Array, Blocks, Stored, slot_arrays
from oarlock.kernels.rules import RULES, Rule
from oarlock.ops.conversion import host_tensor
from oarlock.optimizer.state import BLOCK_SCALES_SUFFIX, SEED
from oarlock.optimizer.state_dicts.writing import (
    FORMATS,
    FORMATS_VERSION,
    MASTER_TABLES,
    SCHEDULER,
)

_SUFFIXES = "|".join(map(re.escape, (SCALE_SUFFIX, BLOCK_SCALES_SUFFIX)))


@dataclass
class Saved:
    """One parameter's share of a state dict. `parts` are keyed by slot, with any suffix."""

    name: str = ""
    parts: dict[str, Any] = field(default_factory=dict)
    master: Any = None
    master_format: str = "float32"
    # What Oarlock recorded, if it saved narrow state.
    moments: str | None = None
    shape: Sequence[int] | None = None

    def owners_shape(self, rule: Rule) -> tuple[int, ...] | None:
        """The shape of the parameter that it was saved for, if anything shows that."""
        alike = self.parts.get(rule.slots[0], self.master) if rule.slots else self.master
        shape = getattr(alike, "shape", None) if self.shape is None else self.shape
        return None if shape is None else tuple(shape)


@dataclass
class Checked:
    """The same, as tensors that fit the parameter."""

    moments: str
    slots: list[Stored]
    counters: list[torch.Tensor]
    seed: torch.Tensor | None
    master: torch.Tensor | None


def taken_apart(state_dict: Mapping[str, Any], rule: Rule, owner: str) -> dict[str, Saved]:
    """By saved name, in the order that the names first appear."""
    parts = "|".join((*rule.slots, *rule.counters, SEED))
    pattern = re.compile(rf"(.+?)(?:_fp32_master_\d+)?_({parts})_\d+({_SUFFIXES})?")
    saved: defaultdict[str, Saved] = defaultdict(Saved)
    is_all_notes = bool(rule.slots) and all(map(_is_note, state_dict.values()))
    for key, value in state_dict.items():
        if key not in (*MASTER_TABLES.values(), FORMATS, SCHEDULER, NAME_TABLE):
            if (match := pattern.fullmatch(str(key))) is not None:
                saved[match[1]].parts[match[2] + (match[3] or "")] = value
            # Trainers add notes, such as the epoch. An array is another optimizer's state.
            elif is_all_notes or not _is_note(value):
                raise ValueError(f"the key {key!r} is not part of {owner}'s state")
    has_moments = bool(rule.slots and saved)
    for format_, table in MASTER_TABLES.items():
        for name, master in _table(state_dict, table).items():
            if has_moments and name not in saved:
                raise ValueError(f"the state dict has master weights but no moments for {name}")
            saved[name].master, saved[name].master_format = master, format_
    for name, described in _described_moments(state_dict).items():
        if name in saved:
            saved[name].moments, saved[name].shape = described["dtype"], described["shape"]
    for name, each in saved.items():
        each.name = name
    return dict(saved)


def _is_note(value: Any) -> bool:
    return isinstance(value, int | float | str | None)


def _table(within: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    table = within.get(key, {})
    if not isinstance(table, Mapping):
        raise ValueError(f"the state dict's {key!r} must be a dict, not {type(table).__name__}")
    return table


def _described_moments(state_dict: Mapping[str, Any]) -> Mapping[str, Any]:
    formats = _table(state_dict, FORMATS)
    if formats and formats.get("version") != FORMATS_VERSION:
        raise ValueError(
            f"the state is in format version {formats.get('version')!r}, and this release of "
            f"Oarlock reads version {FORMATS_VERSION}"
        )
    moments = _table(formats, "moments")
    for name in moments:
        described = _table(moments, name)
        is_known = described.get("dtype") in list(MOMENT_FORMATS)
        if not (is_known and isinstance(described.get("shape"), list | tuple)):
            raise ValueError(f"the format of {name}'s moments is not understood: {described}")
    return moments


def checked(saved: Saved, owner: Tensor, rule: Rule, history_length: int = 1) -> Checked:
    """Raises ValueError if anything is missing, or does not fit `owner`."""
    shape, parts = tuple(owner.shape), saved.parts
    if not parts:
        rule = RULES["sgd"]  # Saved before the first step, so there is only a master.
    if missing := [each for each in rule.slots + rule.counters if each not in parts]:
        raise ValueError(f"the state dict lacks {missing} for {saved.name}")
    if saved.shape is not None and tuple(saved.shape) != shape:
        raise ValueError(
            f"{saved.name} had shape {list(saved.shape)}, but {owner.name} has {list(shape)}"
        )

    def fitted(
        value: Any, what: str, sizes: Sequence[int], dtype: torch.dtype | None = None
    ) -> Any:
        if value is None:
            raise ValueError(f"the state dict lacks {what} for {saved.name}")
        data = _data(value)
        fits = data.is_floating_point() if dtype is None else data.dtype is dtype
        if tuple(data.shape) != tuple(sizes) or not fits:
            raise ValueError(
                f"{what} of {saved.name} is {dtype_label(data.dtype)} of shape {list(data.shape)}, "
                f"but {owner.name} needs {'floats' if dtype is None else dtype_label(dtype)} of "
                f"shape {list(sizes)}"
            )
        return data

    moments, slots = saved.moments or "float32", []
    for slot, sizes in rule.slot_shapes(shape, history_length).items():
        if isinstance(MOMENT_FORMATS[moments], Blocks):
            codes, scales = _block_arrays(moments, shape, _data(parts[rule.slots[0]]))
            key = slot + BLOCK_SCALES_SUFFIX
            stored = Stored(fitted(parts[slot], slot, *codes), fitted(parts.get(key), key, *scales))
        else:
            stored = Stored(fitted(parts[slot], slot, sizes), _whole_scale(saved, slot))
        slots.append(stored)
    master_type = torch.int8 if saved.master_format == "residual" else None
    counter_type = torch.int64 if rule.histories else None
    needs_seed = SEED in parts or saved.moments is not None
    return Checked(
        moments,
        slots,
        [fitted(parts[each], each, [1], counter_type) for each in rule.counters],
        fitted(parts.get(SEED), SEED, [1], torch.int32) if needs_seed else None,
        None if saved.master is None else fitted(saved.master, "the master", shape, master_type),
    )


def _data(value: Any) -> torch.Tensor:
    return read_contents(value if isinstance(value, Tensor) else host_tensor(value)).detach()


def _block_arrays(moments: str, shape: tuple[int, ...], codes: torch.Tensor) -> Sequence[Array]:
    return slot_arrays(moments, shape, is_by_rows(shape, codes))


def is_by_rows(shape: tuple[int, ...], codes: torch.Tensor) -> bool:
    """Whether each row of a parameter of this shape has blocks of its own."""
    return len(shape) == 2 and codes.shape[:1] == shape[:1]


def _whole_scale(saved: Saved, slot: str) -> torch.Tensor:
    key = slot + SCALE_SUFFIX
    if key not in saved.parts and saved.moments == "float16":
        raise ValueError(f"{slot} of {saved.name} was saved scaled, but its {key} is missing")
    scale = saved.parts.get(key, UNSCALED)
    if hasattr(scale, "item"):
        scale = scale.item()
    scale = checked_scale(f"{key} of {saved.name}", scale)
    return torch.tensor([scale], dtype=torch.float32, device="cpu")
