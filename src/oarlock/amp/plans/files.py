"""A plan as JSON. People edit it, so every mistake is named, with the file."""

from __future__ import annotations

import difflib
import json
import os
from collections.abc import Collection
from typing import Any, NamedTuple

from oarlock.amp.plans.sites import Site
from oarlock.amp.plans.statements import normalized
from oarlock.checkpoint.atomic import replacing
from oarlock.core.op import OPS
from oarlock.core.precision import can_keep_in_float32
from oarlock.kernels.float8 import RECIPES

FORMAT = "oarlock precision plan"
_MOST_BYTES = 4 << 20
_HEADER = ("format", "version", "model", "dtype", "level")
_LAYER_LISTS = ("half_layers", "float8_layers")
# The keys that each version may have. A plan is written in the first that can hold it.
_KEYS: dict[int, tuple[str, ...]] = {1: (*_HEADER, "sites", "parameters")}
_KEYS[2] = (*_KEYS[1], "float8", *_LAYER_LISTS)
_SITE_KEYS = ("layer", "op", "code", "file")


class PlanFields(NamedTuple):
    """What a file holds of a `PrecisionPlan`, in the order of its constructor."""

    model: str
    dtype: str
    level: str
    sites: tuple[Site, ...]
    parameters: tuple[str, ...]
    float8: str | None
    half_layers: tuple[str, ...]
    float8_layers: tuple[str, ...]


def write_plan(plan: PlanFields, path: str | os.PathLike[str]) -> None:
    """Writes one entry a line, so that an edit makes a small diff."""

    def text(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    def listed(entries: Collection[Any]) -> str:
        lines = ",\n".join(f"    {text(each)}" for each in entries)
        return f"[\n{lines}\n  ]" if entries else "[]"

    version = 2 if plan.float8 or plan.half_layers or plan.float8_layers else 1
    header = (FORMAT, version, plan.model, plan.dtype, plan.level)
    sites = [
        {key: value for key, value in vars(site).items() if value is not None or key == "layer"}
        for site in plan.sites
    ]
    fields = dict(zip(_HEADER, map(text, header), strict=True))
    fields |= {"sites": listed(sites), "parameters": listed(plan.parameters)}
    if version == 2:
        fields["float8"] = text(plan.float8)
        fields |= {key: listed(getattr(plan, key)) for key in _LAYER_LISTS}
    body = ",\n".join(f'  "{key}": {value}' for key, value in fields.items())
    with replacing(path) as temporary:
        temporary.write_text(f"{{\n{body}\n}}\n", encoding="utf-8", errors="backslashreplace")


def read_plan(path: str | os.PathLike[str]) -> PlanFields:
    """Raises ValueError, with the file's name, for anything that is not a plan."""
    name = os.fspath(path)
    with open(name, "rb") as file:
        contents = file.read(_MOST_BYTES + 1)
    try:
        return _plan(_parsed(contents))
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _parsed(contents: bytes) -> Any:
    if len(contents) > _MOST_BYTES:
        raise ValueError(f"it is larger than {_MOST_BYTES >> 20} MiB, so it is not a plan")
    try:
        # Given bytes, this takes UTF-8, UTF-16 and UTF-32, with or without a byte order mark.
        return json.loads(contents, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError as error:
        line = contents.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text: save the file as UTF-8") from None
    except RecursionError:
        raise ValueError("its brackets are nested too deeply for a plan") from None
    except json.JSONDecodeError as error:
        raise ValueError(
            f"it is not JSON at line {error.lineno}, column {error.colno}: {_fault(error)}"
        ) from None


def _fault(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return "the file is empty"
    if after.startswith("```"):
        return "remove the Markdown fence around it"
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if before.endswith(",") and after.startswith(("]", "}")):
        return "remove the comma after the last entry"
    if after.startswith(("'", "\u201c", "\u201d", "\u2018")):
        return 'put text in straight double quotes, "like this"'
    return error.msg.removesuffix(" at")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {_shown(key)} appears twice in one object")
        found[key] = value
    return found


def _plan(document: Any) -> PlanFields:
    if not isinstance(document, dict) or "format" not in document:
        raise ValueError(f'it is not a plan, which is an object with "format": "{FORMAT}"')
    if document["format"] != FORMAT:
        raise ValueError(f'its format is {_shown(document["format"])}, not "{FORMAT}"')
    version: Any = document.get("version")
    if isinstance(version, bool) or version not in (*_KEYS, *map(str, _KEYS)):
        raise ValueError(f"its version is {_shown(version)}, and this Oarlock reads 1 and 2")
    for key in (each for each in _KEYS[2] if each in document and each not in _KEYS[int(version)]):
        raise ValueError(f'the key "{key}" needs "version": 2')
    _check_keys(document, "the plan", _HEADER, _KEYS[int(version)])
    sites = _entries(document, "sites")
    parameters, half, float8 = (_paths(document, key) for key in ("parameters", *_LAYER_LISTS))
    for path in set(half) & set(float8):
        raise ValueError(f"the layer {_shown(path)} is in both half_layers and float8_layers")
    return PlanFields(
        _text(document["model"], "model").strip(),
        _choice(document, "dtype", ("float16", "bfloat16")),
        _choice(document, "level", ("OD", "O1", "O2")),
        tuple(dict.fromkeys(_site(entry, where) for where, entry in sites)),
        parameters,
        None if document.get("float8") is None else _choice(document, "float8", tuple(RECIPES)),
        half,
        float8,
    )


def _paths(document: dict[str, Any], key: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_text(entry, where) for where, entry in _entries(document, key)))


def _entries(document: dict[str, Any], key: str) -> list[tuple[str, Any]]:
    entries = document.get(key, [])
    if not isinstance(entries, list):
        raise ValueError(f"{key} must be a list, got {_shown(entries)}")
    return [(f"entry {number} of {key}", each) for number, each in enumerate(entries, 1)]


def _site(entry: Any, where: str) -> Site:
    if not isinstance(entry, dict):
        raise ValueError(f'{where} must be an object with a "layer", got {_shown(entry)}')
    _check_keys(entry, where, ("layer",), _SITE_KEYS)
    layer, op, code, file = (
        None if entry.get(key) is None else _text(entry[key], f"the {key} in {where}")
        for key in _SITE_KEYS
    )
    if op is not None:
        op = _op_name(op, where)
    return Site(layer, op, None if code is None else normalized(code), file)


def _op_name(spelling: str, where: str) -> str:
    names = {each: op.name for op in OPS.values() for each in op.spellings}
    name = spelling if spelling in OPS else names.get(spelling)
    if name is None:
        raise ValueError(f"{where}: no op is named {_shown(spelling)}{_hint(spelling, names)}")
    if not can_keep_in_float32(OPS[name]):
        raise ValueError(f"{where}: {name} is never cast, so name the op that makes its input")
    return name


def _check_keys(
    entry: dict[str, Any], where: str, required: Collection[str], allowed: Collection[str]
) -> None:
    for key in entry:
        if key not in allowed:
            hint = _hint(key, allowed) or f"; it may have {', '.join(allowed)}"
            raise ValueError(f"{where} has the unknown key {_shown(key)}{hint}")
    for key in required:
        if key not in entry:
            raise ValueError(f'{where} lacks the key "{key}"')


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{what} must be text in quotes, got {_shown(value)}")
    return value


def _choice(document: dict[str, Any], key: str, choices: tuple[str, ...]) -> str:
    for each in choices:
        if _text(document[key], key).strip().lower() == each.lower():
            return each
    raise ValueError(f"{key} must be one of {', '.join(choices)}, got {_shown(document[key])}")


def _hint(word: str, known: Collection[str]) -> str:
    closest = difflib.get_close_matches(word[:100].lower(), known, n=1)
    return f'; did you mean "{closest[0]}"?' if closest else ""


def _shown(value: Any) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    return json.dumps(value)[:80]
