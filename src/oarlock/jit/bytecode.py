"""What a piece of code spells, found from its instructions."""

from __future__ import annotations

import dis
import functools
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from oarlock.jit.rewriting.writes import MUTATORS

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_VARIABLES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF", "LOAD_NAME")
_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_ITEM_STORES = ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")
_EXAMINING = ("FORMAT_", "CONVERT_VALUE", "COMPARE_OP", "CONTAINS_OP", "MATCH_CLASS")
_MEASURING = ("_IF_TRUE", "_IF_FALSE", "TO_BOOL", "UNARY_NOT", "GET_ITER", "UNPACK_EX")
_ASSIGNING = ("STORE_FAST", "STORE_DEREF", "STORE_NAME")
_BY_NAME = ("getattr", "hasattr")
_UNSEEN = ("PRECALL", "PUSH_NULL", "EXTENDED_ARG")
_STORES = frozenset(
    dis.opmap[each] for each in ("STORE_ATTR", "DELETE_ATTR", *_ITEM_STORES) if each in dis.opmap
)


@dataclass
class Spelling:
    """The names in one line, by what is done with them."""

    variables: set[str] = field(default_factory=set)
    globals: set[str] = field(default_factory=set)
    # Each variable or global that is used, followed by the attributes that come straight after it.
    dotted: list[list[str]] = field(default_factory=list)
    # Those whose owner is not known before the line runs.
    attributes: set[str] = field(default_factory=set)
    # All the globals and attributes.
    words: set[str] = field(default_factory=set)
    set_variables: set[str] = field(default_factory=set)
    set_globals: set[str] = field(default_factory=set)
    set_attributes: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)
    # For each change to a container, the dotted name that its target starts with, if there is one.
    targets: list[list[str]] = field(default_factory=list)
    # The dotted names that are tested for truth, looped over or unpacked.
    measured: list[list[str]] = field(default_factory=list)
    # Whether it formats, compares or matches something.
    examines: bool = False


@functools.lru_cache(maxsize=4096)
def lines_of(code: CodeType) -> dict[int, Spelling]:
    """By line number, and without the code that is nested in it."""
    lines: dict[int, Spelling] = defaultdict(Spelling)
    steps = [each for each in dis.get_instructions(code) if each.opname not in _UNSEEN]
    assigned = {x for each in steps if each.opname.startswith(_ASSIGNING) for x in _names(each)}
    chain: list[str] = []
    starting: dict[tuple[Any, Any], list[str]] = {}
    for at, step in enumerate(steps):
        number, _, column, _ = step.positions or dis.Positions()
        line, kind, name = lines[number or code.co_firstlineno], step.opname, step.argval
        if chain and any(each in kind for each in _MEASURING):
            line.measured.append(chain)
        if kind not in _ATTRIBUTES or step.is_jump_target:
            chain = []
        if kind in _GLOBALS and name in _BY_NAME and (spelled := _constant_name(steps[at + 1 :])):
            line.attributes.add(spelled)
        elif kind in _GLOBALS or any(each in kind for each in _VARIABLES):
            line.dotted += [[each] for each in _names(step)]
            chain = starting[number, column] = line.dotted[-1]
            line.globals.update([name] if kind in _GLOBALS else [])
            line.variables.update(_names(step) if kind != "LOAD_GLOBAL" else [])
            line.words |= line.globals
        elif kind in _ATTRIBUTES:
            line.words.add(name)
            if not chain or chain[0] in assigned or kind == "LOAD_SUPER_ATTR":
                line.attributes.add(name)
            if chain and kind != "LOAD_SUPER_ATTR":
                chain.append(name)
        elif kind in ("STORE_ATTR", "DELETE_ATTR"):
            line.set_attributes.add(name)
        elif kind in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            line.set_globals.add(name)
        elif kind in ("STORE_DEREF", "DELETE_DEREF") and name in code.co_freevars:
            line.set_variables.add(name)
        elif kind in ("IMPORT_NAME", "IMPORT_FROM"):
            (line.modules if kind == "IMPORT_NAME" else line.imported).add(name)
        operator = step.argrepr if kind == "BINARY_OP" else ""
        is_named = kind in (*_ATTRIBUTES, *_GLOBALS) and name in MUTATORS
        if kind in _ITEM_STORES or operator.endswith("=") or is_named:
            line.targets.append(starting.get((number, column), []))
        line.examines |= kind.startswith(_EXAMINING) or operator == "%"
    return dict(lines)


def _names(step: dis.Instruction) -> tuple[str, ...]:
    """From Python 3.13 on, one instruction may use two variables."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _constant_name(steps: list[dis.Instruction]) -> str | None:
    """The name in `(a.b, "name")` or `(a.b, "name", default)`, if `steps` begin with that call."""
    if not steps[0].opname.startswith("LOAD") or isinstance(steps[0].argval, tuple):
        return None
    at = next(at for at, each in enumerate(steps) if at and each.opname != "LOAD_ATTR")
    name, *rest = steps[at : at + 3]
    if name.opname != "LOAD_CONST" or not isinstance(name.argval, str):
        return None
    calls = [(each.opname, each.arg) for each in rest]
    has_default = calls[0][0].startswith("LOAD") and calls[1:] == [("CALL", 3)]
    return name.argval if calls[0] == ("CALL", 2) or has_default else None


def may_write(code: CodeType) -> bool:
    """A quick answer, for a library's code."""
    return not MUTATORS.isdisjoint(code.co_names) or any(map(code.co_code[::2].count, _STORES))
