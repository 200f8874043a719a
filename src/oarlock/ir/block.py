"""Blocks: sequences of operations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.core import dtypes, names
from oarlock.ir import builtin
from oarlock.ir.operation import Operation
from oarlock.ir.types import UNKNOWN, TensorType
from oarlock.ir.value import Memory, Value

if TYPE_CHECKING:
    from oarlock.ir.program import Program


class Block:
    """The ops form a linked list, so that an edit takes the same time in a block of any length."""

    def __init__(self, program: Program, parent_block: Block | None = None) -> None:
        self.program, self.parent_block = program, parent_block
        self.parent_op: Operation | None = None
        self.first_op: Operation | None = None
        self.last_op: Operation | None = None
        self.positional: list[Value] = []
        self.keywords: dict[str, Value] = {}
        # The newest version of each tensor that an op of this block has written.
        self.latest_versions: dict[Memory, Value] = {}

    # A value's owner is a block or an operation, and both answer these.

    def as_block(self) -> Block:
        return self

    def _as_operation(self) -> None:
        return None

    # Operations

    @property
    def ops(self) -> list[Operation]:
        """Its ops in order, as a new list, so the block may be edited while that is read."""
        ops, op = [], self.first_op
        while op is not None:
            ops.append(op)
            op = op.following
        return ops

    def __iter__(self) -> Iterator[Operation]:
        return iter(self.ops)

    def __len__(self) -> int:
        return len(self.ops)

    def __bool__(self) -> bool:
        return True

    def walk(self) -> Iterator[Operation]:
        """Its ops and those of the blocks inside them."""
        for op in self.ops:
            yield op
            for block in op.nested:
                yield from block.walk()

    def all_parameters(self) -> list[Value]:
        """The parameters, newest first, as in Paddle."""
        return [op.returned[0] for op in self.ops if op.definition is builtin.PARAMETER]

    def var(self, name: str) -> Value:
        """The program's value of that name. Raises ValueError if there is none."""
        return self.program.find(name)

    def has_var(self, name: str) -> bool:
        try:
            self.var(name)
        except ValueError:
            return False
        return True

    def remove_op(self, op: Operation) -> None:
        """Removes an op whose results nothing uses."""
        if op.parent is not self:
            raise ValueError(f"{op!r} is not in this block")
        for result in op.results():
            if result.uses:
                raise ValueError(f"cannot remove {op!r}: {result.all_used_ops()[0]!r} uses it")
        for version, position in zip(op.versions, op.written, strict=True):
            if self.latest_versions.get(version.memory) is version:
                self.latest_versions[version.memory] = op.inputs[position]
        if op.definition in builtin.NAMED and self.program.named_ops.get(op.returned[0].name) is op:
            del self.program.named_ops[op.returned[0].name]
        op.drop_uses()
        self.unlink(op)

    def insert(self, op: Operation, before: Operation | None = None) -> Operation:
        self.link(op, before)
        for version in op.versions:
            self.latest_versions[version.memory] = version
        if op.definition in builtin.NAMED:
            self.program.named_ops[op.returned[0].name] = op
        return op

    def link(self, op: Operation, before: Operation | None) -> None:
        op.parent, op.following = self, before
        op.previous = self.last_op if before is None else before.previous
        self._join(op.previous, op)
        self._join(op, before)

    def unlink(self, op: Operation) -> None:
        self._join(op.previous, op.following)
        op.parent = op.previous = op.following = None

    def _join(self, earlier: Operation | None, later: Operation | None) -> None:
        if earlier is None:
            self.first_op = later
        else:
            earlier.following = later
        if later is None:
            self.last_op = earlier
        else:
            later.previous = earlier
        self.program.mark_edited()

    def latest(self, memory: Memory) -> Value:
        """The version of a tensor that an op at the end of this block would see."""
        block: Block | None = self
        while block is not None:
            if memory in block.latest_versions:
                return block.latest_versions[memory]
            block = block.parent_block
        return memory.first

    def is_inside(self, other: Block) -> bool:
        return self is other or (
            self.parent_block is not None and self.parent_block.is_inside(other)
        )

    # Arguments

    def args(self) -> list[Value]:
        """The positional arguments. Those of a nested block stand for the inputs of its op."""
        return list(self.positional)

    def add_arg(self, type_: TensorType) -> Value:
        """Appends a positional argument, and returns it."""
        self.positional.append(self._argument(type_))
        return self.positional[-1]

    def kwargs(self) -> dict[str, Value]:
        """The keyword arguments. Those of a global block are fed by name."""
        return dict(self.keywords)

    def add_kwarg(self, name: str, type_: TensorType) -> Value:
        """Adds a keyword argument, and returns it."""
        if name in self.keywords:
            raise ValueError(f"the block already has a keyword argument {name!r}")
        self.keywords[name] = self._argument(type_)
        self.keywords[name].name = name
        return self.keywords[name]

    def create_var(
        self, name: str | None = None, shape: Sequence[int | None] = (), dtype: Any = None
    ) -> Value:
        """A placeholder of a type, as `static.nn.py_func` takes for a result."""
        sizes = tuple(UNKNOWN if each is None else each for each in shape)
        type_ = TensorType(sizes, dtypes.FROM_TORCH[dtypes.torch_dtype(dtype)])
        return self.add_kwarg(name or names.generate("_generated_var"), type_)

    def erase_kwarg(self, name: str) -> None:
        """Removes a keyword argument that nothing uses."""
        if name not in self.keywords:
            raise ValueError(f"the block has no keyword argument {name!r}")
        if users := self.keywords[name].all_used_ops():
            raise ValueError(f"cannot erase the keyword argument {name!r}: {users[0]!r} uses it")
        del self.keywords[name]
        self.program.mark_edited()

    def _argument(self, type_: TensorType) -> Value:
        if not isinstance(type_, TensorType):
            raise TypeError(f"expected a type, such as value.type(), got {type_!r}")
        self.program.mark_edited()
        return Value(type_, self)
