"""Programs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from oarlock.core.access import given_name, set_given_name
from oarlock.core.parameter import Parameter
from oarlock.core.tensor import Tensor
from oarlock.ir import builtin
from oarlock.ir.block import Block
from oarlock.ir.copying import Copier
from oarlock.ir.inference_mode import switch_to_inference
from oarlock.ir.operation import Operation, Origin, Outcome, Role
from oarlock.ir.printer import program_text
from oarlock.ir.scope import Scope, global_scope, scope_guard
from oarlock.ir.slicing import ops_behind
from oarlock.ir.value import ParameterValue, Value

# In order. It cannot name their originals: one holds its clones in its plans, so none would go.
_clones: weakref.WeakKeyDictionary[Program, None] = weakref.WeakKeyDictionary()


class Observer(NamedTuple):
    """Something to call with some values' contents after each run."""

    callback: Callable[..., None]
    values: list[Value]


class Program:
    """A computation, as one block of operations. State lives in a scope, and is read by name."""

    def __init__(self) -> None:
        self._block = Block(self)
        # The op that feeds, reads or stores each name.
        self.named_ops: dict[str, Operation] = {}
        # Inputs that the host supplies unless they are fed, such as a learning rate.
        self.readers: dict[str, Callable[[], Tensor]] = {}
        self.observers: list[Observer] = []
        self.startup: Program | None = None
        # The state that this program had initialisers for when it last ran.
        self.initialised: set[str] = set()
        # For a clone: the value that stands here for each value of its ancestors.
        self.inherited: dict[Value, Value] = {}
        self._original: Program | None = None
        # Whether an unused random op still runs, so that later draws are those of eager mode.
        self.keeps_draws = False
        # Whether it was read from a file that left out a `PyLayer`'s backward.
        self.lacks_backward = False
        self.plans: dict[Any, Any] = {}

    def current_block(self) -> Block:
        """The global block, whose values every branch and loop can use."""
        return self._block

    def global_block(self) -> Block:
        """The outermost block."""
        return self._block

    @property
    def blocks(self) -> list[Block]:
        """The global block, then every nested one."""
        return [self._block, *(block for op in self._block.walk() for block in op.nested)]

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def num_ops(self) -> int:
        """The number of ops in the global block."""
        return len(self._block)

    def all_parameters(self) -> list[Value]:
        """The parameters, newest first, as in Paddle."""
        return self._block.all_parameters()

    def parameters_num(self) -> int:
        return len(self.all_parameters())

    def list_vars(self) -> list[Value]:
        """Every result in the global block."""
        return [result for op in self._block.ops for result in op.results()]

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, Tensor]:
        """A copy of the state by name: 'all', 'param' (parameters) or 'opt' (the rest)."""
        if mode not in ("all", "param", "opt"):
            raise ValueError(f"mode must be 'all', 'param' or 'opt', got {mode!r}")
        kinds = {each: "param" if isinstance(each, Parameter) else "opt" for each in self.states()}
        with scope_guard(global_scope() if scope is None else scope):
            return {x.name: Tensor(x) for x, kind in kinds.items() if mode in ("all", kind)}

    def clone(self, for_test: bool = False) -> Program:
        """A copy that shares this program's state, and answers to its values as well as its own.

        With `for_test`, it has no backward or optimizer ops, and dropout and batch norm behave as
        they do in eval mode.
        """
        twin = self._without(self._training_ops() if for_test else set())
        if for_test:
            twin.set_is_test_attr()
        return twin

    def _prune(self, targets: Any) -> Program:
        """A copy with only the ops that `targets` need. Each is a value, or a value's name."""
        values = []
        for each in targets if isinstance(targets, list | tuple) else [targets]:
            if not isinstance(each, str | Value):
                raise TypeError(f"a target is a value or a name, got {type(each).__name__}")
            value = self.find(each) if isinstance(each, str) else each
            if (own := self.own(value)) is None:
                raise ValueError(f"{value.description()} is not a value of this program")
            values.append(own)
        return self._without(set(self._block.ops) - set(ops_behind(values)))

    def _without(self, skipped: set[Operation]) -> Program:
        twin = Program()
        _clones[twin], twin._original = None, self
        copier = Copier(skips=skipped.__contains__)
        copier.copy_block(self._block, twin._block)
        copies = copier.copies
        twin.inherited = copies | {k: copies[v] for k, v in self.inherited.items() if v in copies}
        twin.readers, twin.startup = dict(self.readers), self.startup
        twin.lacks_backward = self.lacks_backward
        twin.observers = [
            Observer(callback, [copies[each] for each in values])
            for callback, values in self.observers
            if all(each in copies for each in values)
        ]
        return twin

    def clones(self) -> list[Program]:
        """Those that are still in use."""
        return [twin for twin in _clones if twin._original is self]

    def _training_ops(self) -> set[Operation]:
        """An optimizer's ops, and any write to state of what comes from a gradient."""
        training = {op for op in self._block.walk() if op.origin.role is Role.TRAINING}
        from_gradient: set[Value] = set()
        for op in self._block.ops:
            if op.origin.role is Role.GRADIENT or not from_gradient.isdisjoint(op.inputs):
                if op.has_side_effects and not op.returned:
                    training.add(op)
                else:
                    from_gradient.update(op.results())
        return training

    def set_is_test_attr(self) -> None:
        """Makes dropout and batch norm behave as they do in eval mode."""
        for op in self._block.walk():
            switch_to_inference(op)
        self.mark_edited()

    def __str__(self) -> str:
        return program_text(self._block)

    def _optimized_guard(self, param_and_grads: object) -> AbstractContextManager[None]:
        """Paddle's optimizers mark their ops with this. Ours are known by what they write."""
        return nullcontext()

    def mark_edited(self) -> None:
        self.plans.clear()

    def own(self, value: Value) -> Value | None:
        """What stands for `value` in this program: itself, its clone, or state of its name."""
        if value.program is self:
            return value
        if value.state_name is not None and value.state_name in self.named_ops:
            return self.named_ops[value.state_name].returned[0]
        return self.inherited.get(value)

    def find(self, name: str) -> Value:
        if name in self.named_ops:
            return self.named_ops[name].returned[0]
        for value in (*self._block.keywords.values(), *self.list_vars()):
            if given_name(value) == name:
                return value
        for ancestor, value in self.inherited.items():
            if given_name(ancestor) == name:
                return value
        raise ValueError(f"the program has no value named {name!r}")

    def declare_state(self, like: Value, origin: Origin, is_parameter: bool | None = None) -> Value:
        """Reads state, at the top of the program."""
        if is_parameter is None:
            is_parameter = isinstance(like, ParameterValue)
        definition = builtin.PARAMETER if is_parameter else builtin.STATE
        op = Operation(
            definition, [like.name], Outcome((like.ir_type,), (like.stops_flow,)), origin
        )
        self._block.insert(op, self._block.first_op)
        op.returned[0]._take_settings(like)
        return op.returned[0]

    def rename_state(self, names: Mapping[Value, str]) -> None:
        """Has each of these values stored by another name. They may exchange names."""
        ops = [self.named_ops.pop(each.name) for each in names]
        for op, (value, name) in zip(ops, names.items(), strict=True):
            op.set_arguments([name])
            set_given_name(value, name)
            value.memory.state_name, self.named_ops[name] = name, op
        self.mark_edited()

    def states(self) -> list[Value]:
        named = self.named_ops.values()
        return [op.returned[0] for op in named if op.definition is not builtin.DATA]

    def trade(self, first: Value, second: Value) -> None:
        """Swaps two Python objects' roles, and leaves the graph as it was."""
        other = {first: second, second: first}
        first.__dict__, second.__dict__ = second.__dict__, first.__dict__

        def swap(values: list[Value]) -> None:
            values[:] = [other.get(each, each) for each in values]

        for owner in {first.owner, second.owner}:
            swap(owner.returned if isinstance(owner, Operation) else owner.positional)
        for value in (first, second):
            for use in value.uses:
                use.operation.inputs[use.position] = value
        for memory in {first.memory, second.memory}:
            memory.first = other.get(memory.first, memory.first)
        # Each view of either, however indirect, remembers which version it was taken from.
        pending, visited = [first, second], set()
        while pending:
            value = pending.pop()
            if value not in visited:
                visited.add(value)
                if value.viewed is not None:
                    value.viewed = other.get(value.viewed, value.viewed)
                pending += [
                    view for op in value.all_used_ops() if op.is_view for view in op.returned
                ]
