"""Finds the parameters that saved names stand for, although generated names depend on the order in
which layers were built."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from oarlock.core.errors import warn
from oarlock.core.provenance import Paths, loaded_weight
from oarlock.core.tensor import Tensor
from oarlock.nn.paths import paths_of

Owners: TypeAlias = dict[str, Tensor]
Shapes: TypeAlias = Mapping[str, tuple[int, ...] | None]


def owners_of(
    shapes: Shapes, paths: Paths | None, parameters: Sequence[Tensor], expected: Sequence[Tensor]
) -> Owners:
    """The parameter for each saved name in `shapes`: the known one, or else the best guess.

    `expected` are the parameters that usually have state.
    """
    known = known_owners(list(shapes), paths, parameters)
    taken = set(map(id, known.values()))
    rest = {name: shape for name, shape in shapes.items() if name not in known}
    free, usual = ([x for x in each if id(x) not in taken] for each in (parameters, expected))
    owners = known | (_guessed(rest, free, usual) if rest else {})
    return {name: owners[name] for name in shapes}


def known_owners(names: Sequence[str], paths: Paths | None, parameters: Sequence[Tensor]) -> Owners:
    """Those that the state's `paths` show, or the names that the weights were saved under."""
    loaded = [(weight, each) for each in parameters if (weight := loaded_weight(each))]
    by_weights = {weight.name: each for weight, each in loaded}
    if len(by_weights) < len(loaded) or not by_weights.keys() >= set(names):
        return _by_paths(names, paths, parameters)
    owners = {name: by_weights[name] for name in names}
    # Another process, with other names, may have written the weights again. So paths count for
    # more, unless the user has moved the weights to other paths.
    if not any(weight.was_moved for weight, _ in loaded):
        by_paths = _by_paths(names, paths, parameters)
        if any(owners[name] is not each for name, each in by_paths.items()):
            return by_paths
    return owners


def _by_paths(names: Sequence[str], paths: Paths | None, parameters: Sequence[Tensor]) -> Owners:
    """Empty if a path is gone: the model has changed, and the others may have changed meaning."""
    wanted = {name: path for name in names if paths and (path := paths.get(name))}
    if not wanted:
        return {}
    present = paths_of(parameters)
    at = {present[each.name]: each for each in parameters}
    if len(set(wanted.values()) & at.keys()) < len(wanted):
        return {}
    return {name: at[path] for name, path in wanted.items()}


def _guessed(shapes: Shapes, parameters: Sequence[Tensor], expected: Sequence[Tensor]) -> Owners:
    """By the present names, or else by position, or else by shape."""
    by_name = {each.name: each for each in parameters}
    if by_name.keys() >= shapes.keys():
        owners = {name: by_name[name] for name in shapes}
        in_order = [each for each in parameters if each.name in owners]
        pairs = list(zip(owners.values(), in_order, strict=True))
        if any(a is not b for a, b in pairs) and all(a.shape == b.shape for a, b in pairs):
            _warn_of_guess("the state's names are in another order than the parameters'", "name")
        return _by_shapes(shapes, in_order) if _is_shuffled(shapes, owners) else owners

    unknown = next(name for name in shapes if name not in by_name)
    candidates = next((each for each in (expected, parameters) if len(each) == len(shapes)), None)
    if candidates is None:
        raise ValueError(
            f"the state dict is for {len(shapes)} parameters, but there are {len(expected)} here, "
            f"and none of them is named {unknown}"
        )
    saved_as = [weight.name for each in parameters if (weight := loaded_weight(each))]
    if len(saved_as) == len(parameters):
        warn(
            f"the state is for {unknown}, but these parameters were saved as {saved_as[0]} and so "
            "on: it may be another model's. It goes by position"
        )
    owners = dict(zip(shapes, candidates, strict=True))
    return _by_shapes(shapes, candidates) if _is_shuffled(shapes, owners) else owners


def _is_shuffled(shapes: Shapes, owners: Owners) -> bool:
    """Whether the shapes are the owners', in another order."""
    saved, present = [shapes[x] for x in owners], [tuple(x.shape) for x in owners.values()]
    return saved != present and Counter(saved) == Counter(present)


def _by_shapes(shapes: Shapes, parameters: Sequence[Tensor]) -> Owners:
    alike: defaultdict[object, list[Tensor]] = defaultdict(list)
    for each in reversed(parameters):
        alike[tuple(each.shape)].append(each)
    if len(alike) < len(parameters):
        _warn_of_guess("the state's shapes are in another order than the parameters'", "shape")
    return {name: alike[shape].pop() for name, shape in shapes.items()}


def _warn_of_guess(reason: str, clue: str) -> None:
    warn(
        f"{reason}, and it does not say which layers it is for, so it goes by {clue}. If the "
        "layers were built in another order, load the weights saved with it before training"
    )
