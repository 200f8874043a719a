"""Works out what a function is recorded with for saving, and which inputs the file keeps."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock.ir.types import UNKNOWN
from oarlock.jit.nests import children_of, flattened, mapped_leaves, rebuilt
from oarlock.jit.static_function import StaticFunction, spec_of
from oarlock.static.input_spec import InputSpec

# Some axes of each input, by its name.
Axes = Mapping[str, Collection[int]]
Path = tuple[Any, ...]


class Inputs(NamedTuple):
    """`arguments` has each parameter's value, with a named `InputSpec` for each tensor."""

    arguments: dict[str, Any]
    kept: list[str]
    # The axes that `to_static` was told may vary.
    varying: Axes

    @property
    def specs(self) -> dict[str, InputSpec]:
        """Those of the inputs that are kept, in the file's order."""
        by_name = {each.name: each for each in _specs_in(self.arguments).values()}
        return {name: by_name[name] for name in self.kept}

    def opened(self, axes: Axes) -> Inputs:
        """These inputs, with the sizes of `axes` unknown."""

        def opened(spec: Any) -> Any:
            if not isinstance(spec, InputSpec):
                return spec
            chosen = axes.get(str(spec.name), ())
            shape = [UNKNOWN if at in chosen else size for at, size in enumerate(spec.shape)]
            return InputSpec(shape, spec.dtype, spec.name, spec.stop_gradient)

        return self._replace(arguments=mapped_leaves(self.arguments, opened))


def inputs_of(
    static: StaticFunction, input_spec: Sequence[Any] | None, names: Sequence[str] | None = None
) -> Inputs:
    """An `input_spec` that is shorter than `to_static`'s chooses among that one's inputs, by name
    or else by position. So do `names`."""
    own = {} if static._input_spec is None else static._example_specs(None)
    declared = _specs_in(own)
    leaves = [spec_of(each) for _, each in flattened(input_spec or [])]
    is_choice = input_spec is not None and len(leaves) < len([*flattened(static._input_spec or [])])
    arguments = own if is_choice else static._example_specs(input_spec)
    arguments = _with_names(arguments, declared)
    specs = _specs_in(arguments)
    kept = [str(each.name) for each in specs.values()]
    if input_spec is not None:
        given = [each.name for each in leaves if isinstance(each, InputSpec)]
        kept = [*map(str, given)] if is_choice and set(given) <= set(kept) else kept[: len(given)]
    if names is not None:
        if unknown := [each for each in names if each not in kept]:
            raise ValueError(f"input_names_after_prune has {unknown}, but the inputs are {kept}")
        kept = [each for each in kept if each in names]
    varying = {
        str(specs[path].name): [at for at, size in enumerate(spec.shape) if size == UNKNOWN]
        for path, spec in declared.items()
        if path in specs and len(specs[path].shape) == len(spec.shape)
    }
    return Inputs(arguments, kept, varying)


def _specs_in(arguments: dict[str, Any]) -> dict[Path, InputSpec]:
    found = (pair for name, each in arguments.items() for pair in flattened(each, (name,)))
    return {path: each for path, each in found if isinstance(each, InputSpec)}


def _with_names(arguments: dict[str, Any], declared: dict[Path, InputSpec]) -> dict[str, Any]:
    """As in Paddle, a tensor without a name gets its parameter's or its key, and then its index."""
    specs, names = _specs_in(arguments), dict[Path, str]()
    chosen = [each.name for each in specs.values() if each.name]
    if repeated := [each for each in chosen if chosen.count(each) > 1]:
        raise ValueError(f"input_spec has the name {repeated[0]!r} more than once")
    for path, spec in specs.items():
        start = max(at for at, key in enumerate(path) if isinstance(key, str))
        wanted = declared.get(path, spec).name or "_".join(map(str, path[start:]))
        names[path] = spec.name or unused_name(wanted, [*chosen, *names.values()])

    def named(part: Any, path: Path) -> Any:
        if isinstance(part, InputSpec):
            return InputSpec(part.shape, part.dtype, names[path], part.stop_gradient)
        if (children := children_of(part)) is None:
            return part
        return rebuilt(part, {key: named(each, (*path, key)) for key, each in children.items()})

    return named(arguments, ())


def unused_name(wanted: str, taken: Collection[str]) -> str:
    name, count = wanted, 0
    while name in taken:
        count += 1
        name = f"{wanted}_{count}"
    return name
