"""What the framework knows about an op, and the registry of them all."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

Rule: TypeAlias = Callable[..., Any]
# By a parameter's name, a function that records its gradient. Or else one function that takes the
# names that are wanted, for an op that computes them together.
Gradients: TypeAlias = Mapping[str, Callable[[], Any]] | Callable[[list[str]], Sequence[Any]] | None


class Effect(enum.Enum):
    """What an op does besides computing, which decides whether it may be moved or dropped."""

    PURE = "makes new memory, or returns its first input itself"
    RANDOM = "draws from the random generator"
    VIEW = "may share memory with its first input"
    MUTATES = "writes to the inputs that `Op.writes` names"
    REPORTS = "is seen by the user or by other ranks, so it runs even if nothing reads it"


class Precision(enum.Enum):
    """Which of Paddle's mixed-precision lists an op is on."""

    HALF = "white: runs in half"
    FLOAT32_AT_O1 = "black: runs in float32 at O1, and follows its inputs at O2"
    TOTAL = "black, and in float32 at O2 too if half is float16, whose range a sum soon leaves"
    FLOAT32 = "extra black: runs in float32 at O1 and O2"
    FOLLOW = "on no list: follows its inputs"
    EXEMPT = "never cast"


class Casts(enum.Enum):
    """How the precision policy gives an op the dtype that it chose."""

    INPUTS = "casts every floating input"
    FIRST = "looks at the first input alone, and narrows no other: the norms"
    RESULT = "sets the last argument, `out_dtype`; the kernel avoids copying a large input"


class Trait(enum.Flag):
    """What the compiler may assume of an op."""

    NONE = 0
    # Its operands broadcast, and each element of the result comes from the same one of theirs.
    POINTWISE = enum.auto()
    # Its results hold nothing but elements of its first argument.
    REARRANGES = enum.auto()
    # Its results have its first operand's dtype.
    KEEPS_DTYPE = enum.auto()
    # A sparse gradient stays sparse through it.
    KEEPS_ROWS = enum.auto()
    # Its kernel takes images with their channels first or last in memory, and passes that on.
    KEEPS_LAYOUT = enum.auto()
    # Its kernel's gradient never reads its results, so they may be overwritten.
    SAVES_NO_RESULT = enum.auto()
    # The precision policy chooses one dtype for all its parts, so it stays whole until it is cast.
    CAST_AS_ONE = enum.auto()
    # Its first two arguments may change places.
    COMMUTES = enum.auto()
    # The rank of its result depends on a size, so a run checks the recorded one.
    RANK_VARIES = enum.auto()
    # Its kernel may run half operands through `kernels.widening`, as those of `Precision.HALF` do.
    WIDENS = enum.auto()
    # It writes, but draws nothing and tells no other rank, so it can be run again on copies.
    ONLY_WRITES = enum.auto()


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    """One op. `kernel` takes `parameters` in order, with PyTorch tensors in place of ours.

    An argument that is a tensor, or a list or tuple holding tensors, is an operand. Any other is
    an attribute: a plain value that the kernel's result depends on, and nothing else does.
    A custom list that names `listed_with` applies to this op too, unless one names this op itself.
    The precision policy never casts the parameters in `never_narrowed` to half. An op whose kernel
    wants `one_dtype` has half operands widened when they meet float32 ones outside `auto_cast`.

    The last fields are for recorded programs, and all are optional:

    - `sizes` gives the results' shapes, and `elements` what a small integer result holds; see
      `ops.sizing`. `stated` gives whole types, or None to leave them to the kernel and `sizes`.
    - `gradient` takes the seed, the result and the arguments. It gives `Gradients`, written in ops,
      or None to decline. The op then gets its kernel's own gradient through a tape, as one without
      a rule does. The driver undoes broadcasting and promotion.
    - `backward` is an op that gives the gradients together. It is recorded where it would fuse.
    - `formula` is the op as arithmetic on terms, which lets it fuse; see `fusion.terms`. It takes
      the arguments, with a term for each tensor, and gives a term for each result, or None.
    - `parts` is the op written in other ops, which are recorded in its place where they would
      fuse. It may return None to decline.
    - `in_eval` gives the name and the arguments of the op that stands for it outside training.
    - `overwriting` is a kernel that puts the result in its first operand.

    An op with `as_linear` may run in float8. That takes a function `linear(x, weight, bias,
    is_transposed)` and the arguments, and is the op written with it. Either may give None.
    """

    name: str
    kernel: Callable[..., Any]
    parameters: tuple[str, ...]
    legacy_names: tuple[str, ...] = ()
    listed_with: Op | None = None
    precision: Precision = Precision.FOLLOW
    casts: Casts = Casts.INPUTS
    effect: Effect = Effect.PURE
    writes: tuple[str, ...] = ()
    dialect: str = "pd_op"
    # Whether autograd never hears of its writes, whatever the gradient mode.
    untracked: bool = False
    never_narrowed: tuple[str, ...] = ()
    one_dtype: bool = False
    traits: Trait = Trait.NONE
    sizes: Rule | None = None
    stated: Rule | None = None
    elements: Rule | None = None
    gradient: Rule | None = None
    backward: Op | None = None
    formula: Rule | None = None
    parts: Rule | None = None
    in_eval: Rule | None = None
    overwriting: Rule | None = None
    as_linear: Rule | None = None

    @property
    def ir_name(self) -> str:
        return f"{self.dialect}.{self.name}"

    @property
    def spellings(self) -> frozenset[str]:
        """Every name that selects this op in a custom white or black list."""
        return frozenset((self.name, self.ir_name, *self.legacy_names))

    def __repr__(self) -> str:
        return self.ir_name


OPS: dict[str, Op] = {}


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """Those among a kernel's arguments or results."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from tensors_in(each)
