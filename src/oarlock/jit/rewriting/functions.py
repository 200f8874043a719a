"""Gives a callable's rewritten twin. A twin's own calls come back here, through `callee`."""

from __future__ import annotations

import ast
import functools
import gc
import inspect
import operator
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from oarlock.core.dispatch import active_mode
from oarlock.jit import logs
from oarlock.jit.rewriting import runtime, syntax
from oarlock.jit.rewriting.accesses import untraced
from oarlock.jit.rewriting.scopes import Scope
from oarlock.jit.rewriting.sizes import Count
from oarlock.jit.rewriting.source import Definition, codes_in, compiled, definition_of, is_library
from oarlock.jit.rewriting.statements import Rewriter
from oarlock.jit.rewriting.substitutes import substitute_for

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_TWIN = syntax.ADDED + "twin"
# The last constant of all rewritten code.
_MARK = object()
# By the id of the original, since code from two files can be equal.
_twins: dict[int, CodeType | None] = {}

# While this holds a function, it is shown each callee, and may return another to call.
call_observer: ContextVar[Callable[[Any], Any] | None] = ContextVar("observer", default=None)


@untraced
def callee(function: Any) -> Any:
    """What to call in place of `function`. The caller's own frame then makes the call."""
    if type(function) is Count:  # It refuses the questions that an observer would ask.
        return function
    observer = call_observer.get()
    observed = (observer and observer(function)) or function
    twin = rewritten(observed)
    is_plain = twin is observed and active_mode().is_recording
    return substitute_for(function, observed) if is_plain else twin


def rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    """A callable that does the same, but records its control flow where that depends on tensors.

    It is `function` itself if that is library code, a generator or a coroutine, has a true
    `_not_to_static`, or has no source that compiles to its code.
    """
    if type(function) is FunctionType:
        return _function_twin(function)
    if type(function) is MethodType:
        inner = rewritten(function.__func__)
        return function if inner is function.__func__ else MethodType(inner, function.__self__)
    if type(function) is functools.partial:
        inner = rewritten(function.func)
        if inner is function.func or _opts_out(function):
            return function
        return functools.partial(inner, *function.args, **function.keywords)
    method = next(
        (vars(k)["__call__"] for k in type(function).__mro__ if "__call__" in vars(k)), None
    )
    if type(method) is not FunctionType or (inner := _function_twin(method)) is method:
        return function
    return function if _opts_out(function) else MethodType(inner, function)


def is_twin(code: CodeType) -> bool:
    """Whether it is rewritten, and so reports its calls and its accesses."""
    return bool(code.co_consts) and code.co_consts[-1] is _MARK


def _opts_out(function: object) -> bool:
    return bool(inspect.getattr_static(function, "_not_to_static", False))


def _function_twin(function: FunctionType) -> FunctionType:
    original = function.__code__
    if original.co_flags & _SUSPENDS or vars(function).get("_not_to_static"):
        return function
    if is_library(original.co_filename):
        return _redirected(function)
    if id(original) not in _twins:
        definition = definition_of(function)
        _twins[id(original)] = definition and _code_twin(original, definition)
        weakref.finalize(original, _twins.pop, id(original), None)
    if (code := _twins[id(original)]) is None:
        return function
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    return _like(function, code, tuple(cells[name] for name in code.co_freevars))


def _redirected(wrapper: FunctionType) -> FunctionType:
    """A library's decorator, such as `no_grad`, keeps its code but calls the user's twin."""
    wrapped, cells = vars(wrapper).get("__wrapped__"), wrapper.__closure__ or ()
    if wrapped is None or rewritten(wrapped) is wrapped:
        return wrapper
    holds_it = [any(each is wrapped for each in gc.get_referents(cell)) for cell in cells]
    if not any(holds_it):
        return wrapper
    twin = functools.wraps(wrapped)(lambda *args, **kwargs: callee(wrapped)(*args, **kwargs))
    closure = (CellType(twin) if held else cell for cell, held in zip(cells, holds_it, strict=True))
    return _like(wrapper, wrapper.__code__, tuple(closure))


def _like(function: FunctionType, code: CodeType, closure: tuple[CellType, ...]) -> FunctionType:
    twin = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(twin, name, getattr(function, name))
    vars(twin).update(vars(function))
    return twin


def _code_twin(original: CodeType, definition: Definition) -> CodeType:
    node = definition.node
    body = node.body
    if isinstance(body, ast.expr):
        body = [syntax.at(body, ast.Return(body))]
    twin = syntax.at(node, syntax.function(_TWIN, [], body))
    twin.args = node.args
    twin.body = Rewriter(Scope(twin, original), definition.class_name).function_body(twin)
    twin.lineno, twin.col_offset = original.co_firstlineno, 0  # That of its first decorator.

    # These surroundings never run. They make the same names free, and mangle private ones alike.
    outer: Any = syntax.at(node, syntax.function("outer", original.co_freevars, [twin]))
    if definition.class_name is not None:
        inner, outer = outer, ast.parse(f"class {definition.class_name}: pass").body[0]
        outer.body = [inner]
    module = compiled([ast.fix_missing_locations(outer)], original.co_filename, original.co_flags)
    if logs.CODE.level > 0:
        place = f"{original.co_filename}:{original.co_firstlineno}"
        logs.CODE.write(f"# {original.co_qualname} at {place}, rewritten\n{syntax.text_of(twin)}")
    return _finished(next(each for each in codes_in(module) if each.co_name == _TWIN), original)


def _finished(code: CodeType, original: CodeType) -> CodeType:
    """Links `code` to the runtime and to `callee`, and gives it the names that the user wrote."""
    links = {syntax.RUNTIME: runtime, syntax.CALLEE: callee}

    def linked(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _untouched(constant, original) or _finished(constant, original)
        return links.get(constant, constant) if type(constant) is str else constant

    is_part = code.co_name.startswith(syntax.ADDED)
    is_rewritten = not code.co_name.isidentifier()
    return code.replace(
        co_consts=(*map(linked, code.co_consts), *([_MARK] if is_rewritten else [])),
        co_name=original.co_name if is_part else code.co_name,
        co_qualname=original.co_qualname + ("" if is_part else f".<locals>.{code.co_name}"),
    )


def _untouched(code: CodeType, original: CodeType) -> CodeType | None:
    """The original code of a nested `def` or `class`, which still matches its source."""
    if not code.co_name.isidentifier():
        return None
    described = operator.attrgetter("co_name", "co_firstlineno", "co_freevars")
    nested = (each for each in original.co_consts if isinstance(each, CodeType))
    return next((each for each in nested if described(each) == described(code)), None)
