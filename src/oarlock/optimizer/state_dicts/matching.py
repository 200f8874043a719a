"""Finds the parameters that saved names stand for, although generated names depend on the order in
which layers were built."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core.errors import warn
from oarlock.core.parameter import Parameter
from oarlock.core.tensor import Tensor


def owners_of(
    names: Sequence[str], parameters: Sequence[Tensor], expected: Sequence[Tensor]
) -> dict[str, Tensor]:
    """For each name: the parameter whose values were saved under it, or else the one that has it
    now, or else the one in its position. `expected` are the parameters that usually have state."""
    saved_as = [getattr(each, "_values_saved_as", None) for each in parameters]
    by_saved = {name: each for name, each in zip(saved_as, parameters, strict=True) if name}
    is_unambiguous = len(by_saved) == len(parameters) - saved_as.count(None)
    if is_unambiguous and by_saved.keys() >= set(names):
        return {name: by_saved[name] for name in names}

    by_name = {each.name: each for each in parameters}
    if by_name.keys() >= set(names):
        owners = {name: by_name[name] for name in names}
        in_order = [each for each in parameters if each.name in owners]
        pairs = list(zip(owners.values(), in_order, strict=True))
        if any(a is not b for a, b in pairs) and all(a.shape == b.shape for a, b in pairs):
            warn(
                "the state's names are in another order than the parameters', and it goes by name. "
                "If the layers were built in another order, load the model's tensors first"
            )
        return owners

    unknown = next(name for name in names if name not in by_name)
    candidates = next((each for each in (expected, parameters) if len(each) == len(names)), None)
    if candidates is None:
        raise ValueError(
            f"the state dict is for {len(names)} parameters, but there are {len(expected)} here, "
            f"and none of them is named {unknown}"
        )
    if None not in saved_as:
        warn(
            f"the state is for {unknown}, but these parameters were saved as {saved_as[0]} and so "
            "on: it may be another model's. It goes by position"
        )
    return dict(zip(names, candidates, strict=True))


def forget_saved_names(parameters: Sequence[Tensor]) -> None:
    """A new state dict uses the present names, and outdates the file that was loaded."""
    for each in parameters:
        if isinstance(each, Parameter):
            each._values_saved_as = each._state_saved_as = None
