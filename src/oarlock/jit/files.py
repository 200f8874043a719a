"""`jit.save` and `jit.load`.

The files are `static.save_inference_model`'s: a pair for `forward`, and one for each other method.
"""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec

from oarlock.core.dispatch import active_mode, running_in
from oarlock.core.errors import warn
from oarlock.core.mode import EAGER
from oarlock.ir import Value
from oarlock.jit.errors import NotCapturable
from oarlock.jit.saved_inputs import inputs_of
from oarlock.jit.static_function import StaticFunction
from oarlock.jit.translated_layer import FORWARD, SavedMethod, TranslatedLayer
from oarlock.nn import Layer
from oarlock.static.files import Prefix, checked_prefix, inference_paths
from oarlock.static.mode import STATIC

if TYPE_CHECKING:
    from oarlock.exchange import Model

# The note of which methods were saved together. An earlier save may have left the files of others.
_METHODS = "methods"
_Arguments = ParamSpec("_Arguments")


def _leaves_static_mode(function: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        with running_in(EAGER if active_mode() is STATIC else active_mode()):
            function(*args, **kwargs)

    return call


@_leaves_static_mode
def save(
    layer: Any,
    path: Prefix,
    input_spec: Sequence[Any] | None = None,
    *,
    output_spec: Sequence[Any] | None = None,
    input_names_after_prune: Sequence[str] | None = None,
    skip_forward: bool = False,
    skip_prune_program: bool = False,
    combine_params: bool = False,
    with_hook: bool = True,
    clip_extra: bool = True,
    separate_parameters: bool = False,
) -> None:
    """Writes a layer, in eval mode, or a function to `<path>.json` and `<path>.pdiparams`. Each
    other method that was given to `to_static` goes to `<path>.<method>.json` and `.pdiparams`.

    `input_spec` has an `InputSpec`, an example tensor or a fixed value for each argument. It
    defaults to the one that `to_static` was given, or else to the latest call's arguments.
    `output_spec` has the positions of the results to keep, and `input_names_after_prune` the names
    of the inputs. `combine_params`, `with_hook` and `clip_extra` change nothing.
    `separate_parameters` writes `__model__.json` and a file for each weight, in `path`'s folder.
    """
    # These are slow to import, and training does not need them.
    from oarlock.exchange.files import FOLDER_STEM, folder_of, model_files, write_files
    from oarlock.jit.exporting import Export
    from oarlock.jit.other_sizes import most_general

    prefix = checked_prefix(path)
    weights = layer.parameters() if isinstance(layer, Layer) else ()
    if active_mode().is_recording or any(isinstance(each, Value) for each in weights):
        raise RuntimeError("jit.save needs eager mode; in a graph, use static.save_inference_model")
    if not callable(layer):
        raise TypeError(f"jit.save takes a Layer or a function, got {type(layer).__name__}")
    for name, given in (("input_spec", input_spec), ("output_spec", output_spec)):
        if not isinstance(given, list | tuple | None):
            raise TypeError(f"{name} must be a list, got {type(given).__name__}")
    layer, names, models = _unwrapped(layer), dict[Any, str](), {}
    for name, static in _methods_of(layer, skip_forward).items():
        if name == FORWARD:
            owner = layer if isinstance(layer, Layer) else None
            export = Export(static, owner, output_spec, skip_prune_program, names)
            inputs = inputs_of(static, input_spec, input_names_after_prune)
            models[name] = most_general(export, inputs)
            continue
        try:
            if not _is_method_name(name):
                raise ValueError("a loaded layer has an attribute of that name")
            export = Export(static, None, None, skip_prune_program, names)
            models[name] = most_general(export, inputs_of(static, None))
        except (NotCapturable, ValueError) as error:  # It may be a training step.
            warn(f"the method {name} is not saved: {error}")
    if not models:
        raise ValueError("skip_forward leaves no method to save")
    files: dict[str, Any] = {}
    for name, (model, free_axes) in models.items():
        noted = model._replace(notes={**model.notes, _METHODS: [*models]})
        if separate_parameters and name == FORWARD:
            files |= model_files(noted, free_axes, separately=True)
        else:
            stem = (FOLDER_STEM if separate_parameters else "") + _infix(name)
            files |= {stem + k: v for k, v in model_files(noted, free_axes).items()}
    write_files(folder_of(prefix) if separate_parameters else prefix, files)


def load(
    path: Prefix, *, model_filename: str | None = None, params_filename: str | None = None
) -> TranslatedLayer:
    """A layer, in eval mode, that does what `jit.save` or `static.save_inference_model` wrote, here
    or in Paddle. With either file's name, `path` is the folder that holds them."""
    from oarlock import exchange

    main = inference_paths(path, model_filename, params_filename)
    prefix = os.path.splitext(main[0])[0]
    paths = {name: exchange.model_paths(prefix + _infix(name)) for name in _methods_beside(prefix)}
    models: dict[str, Model] = {}
    if os.path.exists(main[0]) or not paths:
        models[FORWARD] = forward = exchange.read_model(*main)
        if not forward.is_paddles:
            listed = forward.notes.get(_METHODS)
            listed = listed if isinstance(listed, list) else []
            names = [x for x in listed if isinstance(x, str) and _is_method_name(x)]
            paths = {name: exchange.model_paths(prefix + _infix(name)) for name in names}
    models |= {name: exchange.read_model(*each) for name, each in paths.items()}
    paths[FORWARD] = main
    # Files from before the note of methods keep their order, which their state dicts' keys follow.
    sorts = all(each.is_paddles or _METHODS in each.notes for each in models.values())
    return TranslatedLayer({k: SavedMethod(v, paths[k][0]) for k, v in models.items()}, sorts)


def _infix(method: str) -> str:
    return "" if method == FORWARD else f".{method}"


def _is_method_name(name: str) -> bool:
    return name.isidentifier() and not hasattr(TranslatedLayer, name)


def _methods_beside(prefix: str) -> list[str]:
    folder, stem = os.path.split(prefix)
    files = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    found = set()
    for file in (each for each in files if each.startswith(stem + ".")):
        name, suffix = os.path.splitext(file[len(stem) + 1 :])
        if _is_method_name(name) and _is_program(os.path.join(folder, file), suffix):
            found.add(name)
    return sorted(found)


def _is_program(path: str, suffix: str) -> bool:
    """Settings, such as `model.config.json`, are often kept beside a model."""
    if suffix != ".json" or not os.path.isfile(path):
        return suffix == ".pdmodel"
    with open(path, "rb") as file:
        start = file.read(64)
    return b'"base_code"' in start or b'"oarlock program"' in start


def _unwrapped(layer: Any) -> Any:
    """`DataParallel` and its kin are saved as the layer that they wrap."""
    is_wrapper = type(layer).__module__.startswith("oarlock.distributed.")
    return getattr(layer, "_layers", layer) if is_wrapper else layer


def _methods_of(layer: Any, skips_forward: bool) -> dict[str, StaticFunction]:
    """`forward`, and those of the other captured methods whose inputs are known."""
    if not isinstance(layer, Layer):
        return {FORWARD: _as_static(layer)}
    if isinstance(layer, TranslatedLayer):
        methods = {x: _as_static(getattr(layer, x), layer._input_spec(x)) for x in layer._methods}
        return {k: v for k, v in methods.items() if not (skips_forward and k == FORWARD)}
    methods = {} if skips_forward else {FORWARD: _as_static(layer.forward)}
    for name in (each for each in dir(layer) if each != FORWARD):
        if isinstance(inspect.getattr_static(layer, name, None), StaticFunction):
            static = getattr(layer, name)
            if static._input_spec is not None or static._latest is not None:
                methods[name] = static
    return methods


def _as_static(function: Any, default_spec: Any = None) -> StaticFunction:
    if not isinstance(function, StaticFunction):
        return StaticFunction(function, default_spec)
    if function._input_spec is None and default_spec is not None:
        return StaticFunction(function.dygraph_function, default_spec)
    return function
