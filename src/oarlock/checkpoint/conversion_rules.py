"""Paddle's statements for converting between checkpoints' layouts, which it calls AOA.

    a -> b                      rename; `a^T` is transposed first, and `_` is nothing
    a, b -> c, axis=1           join, or with several names on the right split evenly
    a -> b, dtype='float32'     cast, or with `permute='[1,0,2]'` reorder the axes
    q, k, v -> a, fused_qkv, num_heads=8, num_key_value_groups=2

`$LAYER_ID` and `$EXPERT_ID` repeat a statement for each number that the sources have there, and
`*` or `[0:4]` lists a name for each. A statement may use what an earlier one made.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from oarlock.core.dtypes import torch_dtype

# Given a function that reads a source by name, it makes one tensor. So one is in memory at a time.
Recipe: TypeAlias = Callable[[Callable[[str], torch.Tensor]], torch.Tensor]

_NOTHING, _TRANSPOSED = "_", "^T"
_FUSIONS = ("fused_ffn", "fused_qkv", "fused_qkv_old")
_OPTIONS = {"axis", "dtype", "permute", "src_dtype", "dst_dtype"}
_OPTIONS |= {"num_heads", "num_key_value_groups"}
_PLACEHOLDER = re.compile(r"\$[A-Z_]*ID(?:_OFFSET)?")
_COMMA = re.compile(r",(?![^\[]*\])")


class _Statement(NamedTuple):
    text: str
    inputs: list[str]
    outputs: list[str]
    fusion: str | None
    options: dict[str, Any]


class Conversion:
    """What the statements of `config` make of the `sources`."""

    def __init__(
        self, config: Mapping[str, Any] | None, sources: Collection[str], targets: Collection[str]
    ) -> None:
        self._sources = {name: functools.partial(_read, name) for name in sources}
        self._made: dict[str, Recipe] = {}
        self._used_sources: set[str] = set()
        self._used_again: set[str] = set()
        self.left_alone: set[str] = set()
        statements = [_parsed(each) for each in (config or {}).get("aoa_statements", ())]
        if (config or {}).get("aoa_config_reverse"):
            statements = [_reversed(each) for each in reversed(statements)]
        for statement in statements:
            for each in _expanded(statement, sources, targets):
                self._apply(each)

    def results(self) -> dict[str, Recipe]:
        """Every tensor that no statement went on to use."""
        kept = {x: each for x, each in self._sources.items() if x not in self._used_sources}
        return kept | {x: each for x, each in self._made.items() if x not in self._used_again}

    def latest(self, name: str) -> Recipe | None:
        """What last had this name, even if a statement then used it."""
        return self._made.get(name) or self._sources.get(name)

    def _apply(self, statement: _Statement) -> None:
        if statement.inputs == [_NOTHING]:
            self.left_alone.update(statement.outputs)
            return
        inputs = [self._taken(each, statement) for each in statement.inputs]
        for index, name in enumerate(statement.outputs):
            if name != _NOTHING:
                key = name.removesuffix(_TRANSPOSED)
                self._made[key] = functools.partial(_made_by, statement, inputs, index)
                self._used_again.discard(key)

    def _taken(self, word: str, statement: _Statement) -> Recipe:
        name = word.removesuffix(_TRANSPOSED)
        if (recipe := self.latest(name)) is None:
            raise ValueError(f"there is no tensor named {name}, which {statement.text!r} needs")
        (self._used_again if name in self._made else self._used_sources).add(name)
        return recipe


def _read(name: str, read: Callable[[str], torch.Tensor]) -> torch.Tensor:
    return read(name)


def _parsed(text: str) -> _Statement:
    left, arrow, right = text.partition("->")
    inputs, words = ([x.strip() for x in _COMMA.split(y) if x.strip()] for y in (left, right))
    outputs = [each for each in words if "=" not in each and each not in _FUSIONS]
    fusion = next((each for each in words if each in _FUSIONS), None)
    try:
        pairs = (each.partition("=") for each in words if "=" in each)
        options = {key.strip(): ast.literal_eval(value.strip()) for key, _, value in pairs}
        if isinstance(options.get("permute"), str):
            options["permute"] = ast.literal_eval(options["permute"])
    except (SyntaxError, ValueError):
        raise ValueError(f"an option of {text!r} is neither a number nor a string") from None
    if not (arrow and inputs and outputs) or _TRANSPOSED in "".join(outputs):
        raise ValueError(f"{text!r} is not of the form 'inputs -> outputs, options'")
    if unknown := options.keys() - _OPTIONS:
        raise ValueError(f"{text!r} has the unknown option {min(unknown)}")
    return _Statement(text, inputs, outputs, fusion, options)


def _reversed(statement: _Statement) -> _Statement:
    options = dict(statement.options)
    if "dtype" in options:
        raise ValueError(f"{statement.text!r} cannot be reversed: give src_dtype and dst_dtype")
    if "src_dtype" in options:
        options["dst_dtype"] = options["src_dtype"]
    if order := options.get("permute"):
        options["permute"] = sorted(range(len(order)), key=order.__getitem__)
    return statement._replace(inputs=statement.outputs, outputs=statement.inputs, options=options)


def _expanded(
    statement: _Statement, sources: Collection[str], targets: Collection[str]
) -> Iterator[_Statement]:
    if "_OFFSET" in "".join(_PLACEHOLDER.findall(statement.text)):
        raise NotImplementedError(f"offset placeholders are not supported: {statement.text!r}")
    pattern = next(filter(_PLACEHOLDER.search, statement.inputs), None)
    bindings: Collection[tuple[str, ...]] = [()]
    if statement.inputs == [_NOTHING] and _PLACEHOLDER.search(statement.outputs[0]):
        pattern = statement.outputs[0]
        bindings = _numbers_in(pattern, targets, _PLACEHOLDER)
    elif pattern is not None:
        bindings = _numbers_in(pattern, sources, _PLACEHOLDER)
    for numbers in bindings:
        values = dict(zip(_PLACEHOLDER.findall(pattern or ""), numbers, strict=True))
        inputs, outputs = (
            [each for word in words for each in _listed(_filled(word, values), known)]
            for words, known in ((statement.inputs, sources), (statement.outputs, targets))
        )
        yield _checked(statement._replace(inputs=inputs, outputs=outputs))


def _filled(word: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[0], found[0]), word)


def _numbers_in(word: str, names: Collection[str], gap: re.Pattern[str]) -> list[tuple[str, ...]]:
    """The numbers that some name has in the word's gaps, in ascending order."""
    parts = map(re.escape, gap.split(word.removesuffix(_TRANSPOSED)))
    pattern = re.compile(r"(\d+)".join(parts).replace(r"\*", r"\d+"))
    found = {match.groups() for match in map(pattern.fullmatch, names) if match}
    return sorted(found, key=lambda numbers: [int(each) for each in numbers])


def _listed(word: str, names: Collection[str]) -> list[str]:
    if span := re.search(r"\[(\d+):(\d+)\]", word):
        return [word.replace(span[0], str(at)) for at in range(int(span[1]), int(span[2]))]
    if word.count("*") == 1:
        return [word.replace("*", at) for (at,) in _numbers_in(word, names, re.compile(r"\*"))]
    return [word]


def _checked(statement: _Statement) -> _Statement:
    text, inputs, outputs, fusion, options = statement
    fewer, more = sorted((len(inputs), len(outputs)))
    needed = {None: {"axis"} if more > 1 else set(), "fused_ffn": set[str]()}.get(
        fusion, {"num_heads", "num_key_value_groups"}
    )
    if fewer != 1 or (fusion and more not in (1, 2 if fusion == "fused_ffn" else 3)):
        raise ValueError(f"{text!r} cannot make {len(outputs)} tensors of {len(inputs)}")
    if missing := needed - options.keys():
        raise ValueError(f"{text!r} needs the option {min(missing)}")
    return statement


def _made_by(
    statement: _Statement, inputs: Sequence[Recipe], index: int, read: Callable[[str], torch.Tensor]
) -> torch.Tensor:
    tensors = [_turned(each(read), x) for each, x in zip(inputs, statement.inputs, strict=True)]
    options = statement.options
    try:
        result = _joined_or_split(statement, tensors, index)
        if "permute" in options:
            result = result.permute(options["permute"] or [*reversed(range(result.ndim))])
    except (RuntimeError, IndexError, ZeroDivisionError) as error:
        shapes = [list(each.shape) for each in tensors]
        raise ValueError(f"{statement.text!r} does not fit shapes {shapes}: {error}") from None
    if dtype := options.get("dst_dtype", options.get("dtype")):
        result = result.to(torch_dtype(dtype.removeprefix("paddle.")))
    return _turned(result, statement.outputs[index])


def _turned(tensor: torch.Tensor, word: str) -> torch.Tensor:
    return tensor.permute([*reversed(range(tensor.ndim))]) if word.endswith(_TRANSPOSED) else tensor


def _joined_or_split(
    statement: _Statement, tensors: Sequence[torch.Tensor], index: int
) -> torch.Tensor:
    if len(tensors) == len(statement.outputs):
        return tensors[0]
    options, shares, groups = statement.options, [1] * len(statement.outputs), 1
    axis = options.get("axis", 1)
    axis += tensors[0].ndim if axis < 0 else 0
    if statement.fusion in ("fused_qkv", "fused_qkv_old"):
        shares = [options["num_heads"] // options["num_key_value_groups"], 1, 1]
        # The newer layout keeps each key and value head beside the query heads that use it.
        groups = options["num_key_value_groups"] if statement.fusion == "fused_qkv" else 1
    if len(tensors) > 1:
        grouped = [each.unflatten(axis, (groups, -1)) for each in tensors]
        return torch.cat(grouped, axis + 1).flatten(axis, axis + 1)
    parts = tensors[0].unflatten(axis, (groups, sum(shares), -1)).split(shares, axis + 1)
    return parts[index].flatten(axis, axis + 2)
