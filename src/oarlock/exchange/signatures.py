"""How one of Paddle's ops is declared, and how one of ours is written as them.

A declaration is the function that does the op in ours. Its positional parameters are the op's
operands, its keywords are the attributes, and their annotations say how a file stores each.
"""

from __future__ import annotations

import enum
import inspect
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeVar

from oarlock.core import dtypes
from oarlock.core.dispatch import active_mode, dispatch
from oarlock.core.op import OPS
from oarlock.core.tensor import Tensor
from oarlock.exchange.graph import Variable

_Function = TypeVar("_Function", bound=Callable[..., Any])
REQUIRED = inspect.Parameter.empty


class Kind(enum.Enum):
    """The value of an attribute's kind is PIR's name for it, with `[]` for a list of them."""

    TENSOR = "a tensor"
    TENSORS = "a list of tensors"
    NUMBER = "a number, or a tensor that holds one"
    INTEGERS = "integers, or tensors that hold them"
    BOOL = "0.a_bool"
    I32 = "0.a_i32"
    I64 = "0.a_i64"
    F32 = "0.a_f32"
    F64 = "0.a_f64"
    STR = "0.a_str"
    I32S = "0.a_i32[]"
    I64S = "0.a_i64[]"
    F32S = "0.a_f32[]"
    F64S = "0.a_f64[]"
    DTYPE = "1.a_dtype"
    SHAPE = "1.a_intarray"
    OLD = "an attribute of older files, which is read and never written"
    DECLARED = "the variable for the op's first result, or None while writing"

    @property
    def is_operand(self) -> bool:
        return self in (Kind.TENSOR, Kind.TENSORS, Kind.NUMBER, Kind.INTEGERS)


Tensors = Annotated[Sequence[Tensor], Kind.TENSORS]
Number = Annotated[Any, Kind.NUMBER]
Integers = Annotated[Sequence[Any], Kind.INTEGERS]
Bool = Annotated[bool, Kind.BOOL]
Str = Annotated[str, Kind.STR]
I32 = Annotated[int, Kind.I32]
I64 = Annotated[int, Kind.I64]
F32 = Annotated[float, Kind.F32]
F64 = Annotated[float, Kind.F64]
I32s = Annotated[Sequence[int], Kind.I32S]
I64s = Annotated[Sequence[int], Kind.I64S]
F32s = Annotated[Sequence[float], Kind.F32S]
F64s = Annotated[Sequence[float], Kind.F64S]
DType = Annotated[Any, Kind.DTYPE]
Shape = Annotated[Sequence[int], Kind.SHAPE]
Old = Annotated[Any, Kind.OLD]
Declared = Annotated[Variable | None, Kind.DECLARED]


@dataclass(frozen=True)
class Unused:
    """A result that only Paddle's backward pass reads, so we do not compute it."""

    dtype: dtypes.dtype = dtypes.float32


class Unwritable(Exception):
    """Paddle's ops cannot express this call of one of ours."""


class Parameter(NamedTuple):
    kind: Kind
    default: Any = REQUIRED


@dataclass(frozen=True, eq=False)
class PaddleOp:
    """Calling it, in a rule that `writes` one of our ops, adds it to the model."""

    name: str
    parameters: dict[str, Parameter]
    read: Callable[..., Any]
    overwrites: str | None = None
    has_place: bool = False

    def __call__(self, *operands: Any, **attributes: Any) -> Any:
        defaults = {name: each.default for name, each in self.parameters.items()}
        exporter: Any = active_mode()
        return exporter.emit(
            self, defaults | dict(zip(defaults, operands, strict=False)) | attributes
        )


class Legacy(NamedTuple):
    """An op of the protobuf format: where its arguments come from, and the names of its results."""

    op: PaddleOp
    sources: dict[str, list[str]]
    results: list[str]


PADDLE_OPS: dict[str, PaddleOp] = {}
LEGACY_OPS: dict[str, Legacy] = {}
WRITERS: dict[str, Callable[..., Any]] = {}


def paddle_op(
    name: str | None = None, *legacy: str, overwrites: str | None = None, has_place: bool = False
) -> Callable[[Callable[..., Any]], PaddleOp]:
    """Declares the op `name`, by default the function's. Its first result `overwrites` an operand.

    Each of `legacy` is the same op in the protobuf format, as in `top_k_v2 x=Input -> Out Indices`:
    a name, any parameters that are spelled differently there, and its results if it has several.
    With none, it has the same name there, and with `""` it is not there. `shape=A|b` takes the
    first of them that a file has.
    """

    def declare(read: Callable[..., Any]) -> PaddleOp:
        hints = typing.get_type_hints(read, include_extras=True)
        parameters = {
            key: Parameter(_kind(hints[key]), each.default)
            for key, each in inspect.signature(read).parameters.items()
        }
        op = PaddleOp(name or read.__name__.strip("_"), parameters, read, overwrites, has_place)
        return _registered(op, legacy)

    return declare


def writes(*ours: str) -> Callable[[_Function], _Function]:
    """Declares how our ops are written. The rule takes an op's arguments, and calls Paddle's ops
    or simpler ones of ours. For an op that writes to an operand, it gives the new contents."""

    def declare(rule: _Function) -> _Function:
        WRITERS.update({OPS[name].name: rule for name in ours})
        return rule

    return declare


def both_ways(name: str, *legacy: str, ours: str | None = None, **parameters: Any) -> PaddleOp:
    """Declares an op that takes what ours does, in the same order. By default that is one tensor.

    A parameter is given as its annotation, or as that and a default for files that lack it.
    """
    own = OPS[ours or name]
    pairs = {k: v if isinstance(v, tuple) else (v, REQUIRED) for k, v in parameters.items()}
    declared = {key: Parameter(_kind(hint), default) for key, (hint, default) in pairs.items()}
    if not any(each.kind.is_operand for each in declared.values()):
        declared = {"x": Parameter(Kind.TENSOR)} | declared
    rest = [x.default for x in inspect.signature(own.kernel).parameters.values()][len(declared) :]
    op = PaddleOp(name, declared, lambda **given: dispatch(own, [*map(given.get, declared), *rest]))

    def write(*arguments: Any) -> Any:
        if list(arguments[len(declared) :]) != rest:
            raise Unwritable(f"with that {' or '.join(own.parameters[len(declared) :])}")
        return op(*arguments)

    WRITERS.setdefault(own.name, write)
    return _registered(op, legacy)


def _kind(hint: Any) -> Kind:
    for each in (hint, *typing.get_args(hint)):  # The second is for `Tensors | None`.
        if typing.get_origin(each) is Annotated:
            return each.__metadata__[0]
    return Kind.TENSOR


def _registered(op: PaddleOp, legacy: Sequence[str]) -> PaddleOp:
    PADDLE_OPS[op.name] = op
    if not legacy:
        LEGACY_OPS.setdefault(op.name, Legacy(op, {}, []))
    for each in filter(None, legacy):
        call, _, results = each.partition("->")
        name, *renamed = call.split()
        sources = {key: value.split("|") for key, value in (x.split("=") for x in renamed)}
        LEGACY_OPS[name] = Legacy(op, sources, results.split())
    return op
