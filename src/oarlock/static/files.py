"""Saving and loading programs with their state."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.checkpoint.atomic import reading_together
from oarlock.checkpoint.files import read_state, save_together
from oarlock.compiler.recorder import Recorder
from oarlock.core.access import read_contents, unwrap
from oarlock.core.errors import warn
from oarlock.core.parameter import Parameter
from oarlock.core.storage_scale import SCALE_SUFFIX
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Operation, Program, Value, builtin, serial
from oarlock.ir.copying import Copier
from oarlock.ir.operation import Outcome
from oarlock.ir.scope import global_scope
from oarlock.ir.slicing import ops_behind
from oarlock.ops.conversion import checked_value, host_tensor
from oarlock.optimizer.state import BLOCK_SCALES_SUFFIX
from oarlock.static.executor import Executor
from oarlock.static.loaded_models import add_to_scope
from oarlock.static.mode import overwrite_in_scope

if TYPE_CHECKING:
    from oarlock.exchange import Model

Prefix = str | os.PathLike[str]


def save(program: Program, model_path: Prefix, protocol: int = 4) -> None:
    """Writes the parameters to `<model_path>.pdparams`, other state to `.pdopt`, and the program to
    `.json`. State is read from the global scope."""
    prefix, text = checked_prefix(model_path), serial.to_json(_checked_program(program))
    files: dict[str, Any] = {".pdparams": {}, ".pdopt": {}, ".json": text.encode()}
    for each in program.states():
        files[".pdparams" if isinstance(each, Parameter) else ".pdopt"][each.name] = each
    save_together(prefix, files, protocol)


def load(
    program: Program,
    model_path: Prefix,
    executor: Executor | None = None,
    var_list: Sequence[Value] | None = None,
) -> None:
    """Puts what `save` wrote into the global scope: all of `program`'s state, or `var_list`.

    If anything is missing or does not fit, nothing changes.
    """
    state = load_program_state(model_path)
    wanted = _checked_program(program).states() if var_list is None else list(var_list)
    if missing := [each.name for each in wanted if each.name not in state]:
        raise ValueError(
            f"the files at {os.fspath(model_path)} lack {missing}; to load less, pass var_list"
        )
    _fill_scope(wanted, state)


def load_program_state(
    model_path: Prefix, var_list: Sequence[Value] | None = None
) -> dict[str, Any]:
    """What `save` wrote, as arrays by name."""
    prefix = checked_prefix(model_path)
    for suffix in (".pdparams", ".pdopt", ".json"):
        prefix = prefix.removesuffix(suffix)
    paths = [prefix + ".pdparams", prefix + ".pdopt"]
    with reading_together(paths) as (parameters, rest):
        state = read_state(parameters, paths[0], return_numpy=True)
        if rest is not None:
            state |= read_state(rest, paths[1], return_numpy=True)
    return state if var_list is None else {each.name: state[each.name] for each in var_list}


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Puts arrays into the global scope, for those names that are `program`'s state."""
    wanted = [each for each in _checked_program(program).states() if each.name in state_dict]
    if unused := sorted(state_dict.keys() - {each.name for each in wanted}):
        warn(f"the program has no state named {unused}")
    _fill_scope(wanted, state_dict)


def save_inference_model(
    path_prefix: Prefix,
    feed_vars: Value | Sequence[Value],
    fetch_vars: Value | Sequence[Value],
    executor: Executor | None = None,
    program: Program | None = None,
    *,
    clip_extra: bool = True,
    legacy_format: bool = False,
    skip_prune_program: bool = False,
    readable: bool = False,
    trainable: bool = True,
    separate_parameters: bool = False,
) -> None:
    """Writes what computes `fetch_vars` from `feed_vars`, in eval mode, to `<path_prefix>.json`,
    and its state to `.pdiparams`. `program` defaults to the one that the fetches belong to.

    `separate_parameters` writes `__model__.json` and a file for each weight, in the prefix's
    folder. The other keywords are hints that change no result.
    """
    prefix = checked_prefix(path_prefix)
    feeds, fetches = (
        [each] if isinstance(each, Value) else list(each) for each in (feed_vars, fetch_vars)
    )
    if not fetches or not all(isinstance(each, Value) for each in (*feeds, *fetches)):
        raise TypeError("feed_vars and fetch_vars must be values, with at least one to fetch")
    source = fetches[0].program if program is None else _checked_program(program)
    from oarlock import exchange

    pruned = _pruned(source, feeds, fetches)
    state = {each: wrap(read_contents(each)) for each in pruned.states()}
    exchange.write_model(prefix, exchange.Model(pruned, state), separate_parameters)


def load_inference_model(
    path_prefix: Prefix,
    executor: Executor | None = None,
    *,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> list[Any]:
    """[program, the names to feed, the values to fetch]. Its state goes into the global scope.

    With either file's name, `path_prefix` is the folder that holds them.
    """
    model = read_inference_model(path_prefix, model_filename, params_filename)
    add_to_scope(model.program, model.state, os.path.join(path_prefix, model_filename or ""))
    fetches, block = model.outputs, model.program.global_block()
    block.remove_op(block.ops[-1])
    model.program.lacks_backward = bool(model.notes.get("py_layer"))
    return [model.program, [each.name for each in model.inputs], fetches]


def read_inference_model(
    path: Prefix, model_filename: str | None = None, params_filename: str | None = None
) -> Model:
    from oarlock import exchange  # It is slow to import, and training does not need it.

    return exchange.read_model(*inference_paths(path, model_filename, params_filename))


def inference_paths(
    path: Prefix, model_filename: str | None, params_filename: str | None
) -> tuple[str, str]:
    """The program's file and the weights'. With either one's name, `path` is their folder."""
    from oarlock import exchange

    if model_filename is None and params_filename is None:
        return exchange.model_paths(checked_prefix(path))
    program = os.path.join(path, model_filename or "__model__")
    paths = (
        (program, os.path.splitext(program)[0] + ".pdiparams")
        if os.path.isfile(program)
        else exchange.model_paths(program)
    )
    weights = paths[1] if params_filename is None else os.path.join(path, params_filename)
    return paths[0], weights


def _pruned(source: Program, feeds: list[Value], fetches: list[Value]) -> Program:
    test = source.clone(for_test=True)
    recorder = Recorder(test)
    with recorder.using():
        wanted = [recorder.current(each) for each in fetches]
        inputs = {recorder.adopt(each): each.name for each in feeds}
    pruned, copier = Program(), Copier()
    block = pruned.global_block()
    for value, name in inputs.items():
        feed = Operation(
            builtin.DATA, [name], Outcome((value.ir_type,), (True,)), recorder.origin()
        )
        copier.copies[value] = block.insert(feed).returned[0]
    needed = set(ops_behind(wanted, stop_at=inputs.__contains__))
    for op in filter(needed.__contains__, test.global_block().ops):
        if op.definition is builtin.DATA or not all(each in copier.copies for each in op.inputs):
            name = op.attrs().get("name", "a keyword argument")
            raise ValueError(f"the fetches depend on {name!r}, which is not in feed_vars")
        fed = {each: copier.copies[each] for each in op.returned if each in inputs}
        copier.copy_op(op, block)
        copier.copies |= fed
    for op in block.walk():  # Whoever loads it may run it under `auto_cast`.
        op.origin = op.origin._replace(in_fp16_guard=True)
    block.insert(
        Operation(
            builtin.FETCH, [[copier.copies[each] for each in wanted]], Outcome(), recorder.origin()
        )
    )
    return pruned


def _checked_contents(wanted: Sequence[Value], state: Mapping[str, Any]) -> dict[Value, Tensor]:
    names = {each.name for each in wanted}
    for key in (name + suffix for name in names for suffix in (SCALE_SUFFIX, BLOCK_SCALES_SUFFIX)):
        if key in state and key not in names:
            raise ValueError(
                f"the saved state has {key}, and the program has no use for it: its optimizer has "
                "another moment_dtype. The optimizer's own set_state_dict converts between formats"
            )
    return {each: checked_value(each, host_tensor(state[each.name])) for each in wanted}


def _fill_scope(wanted: Sequence[Value], state: Mapping[str, Any]) -> None:
    scope = global_scope()
    for value, contents in _checked_contents(wanted, state).items():
        stored = scope.tensors.get(value.name)
        if stored is not None and (stored.dtype, stored.shape) == (
            value.dtype.torch_type,
            value.ir_type.shape,
        ):
            overwrite_in_scope(value, contents)
        else:
            scope.write(value.name, unwrap(contents).to(value.dtype.torch_type))


def checked_prefix(prefix: Prefix) -> str:
    """The path that a suffix is added to, as text. It must not name only a folder."""
    text = os.fspath(prefix)
    if not os.path.basename(text):
        raise ValueError(f"{text!r} must end in the files' common name, such as 'folder/model'")
    return text


def _checked_program(program: Program) -> Program:
    if not isinstance(program, Program):
        raise TypeError(f"expected a Program, got {type(program).__name__}")
    return program
