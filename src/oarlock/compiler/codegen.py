"""Turns an optimised program into straight-line Python that calls kernels and regions.

The text holds only names that are made here. Attributes, and so all of the user's text, reach it as
objects in its globals.
"""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from types import TracebackType
from typing import Any, cast

import torch

from oarlock.compiler import runtime
from oarlock.compiler.custom_gradients import run_py_layer
from oarlock.compiler.layouts import Layouts
from oarlock.compiler.lowering import NAMING, grouped
from oarlock.compiler.passes.lifetimes import writes_state
from oarlock.compiler.recomputing import run_recomputed
from oarlock.compiler.regions import Region
from oarlock.compiler.tapes import tracked_operands
from oarlock.core import tally, timing
from oarlock.core.eager import as_paddles_error
from oarlock.core.errors import LOCATIONS
from oarlock.core.op import Trait
from oarlock.core.torch_private import set_grad_enabled
from oarlock.fusion.backend import Backend
from oarlock.fusion.launches import LaunchError
from oarlock.ir import Block, Operation, Value, builtin
from oarlock.ir.operation import Slot, instances
from oarlock.ir.types import Kind

_FILE, _OWNER = "<oarlock program>", "lines"
_TRIES = "if (found :="
_READ_BY_NAME = (builtin.DATA, builtin.PARAMETER, builtin.STATE)


class Code:
    """Runs a program.

    An input among `optional` is a seed, and may be None, which means a zero that nothing needs to
    compute with. A gradient that depends on no other seed is then None too, as in eager mode.
    Fetches after the first `shown` are saved for a backward program, and no user sees them.
    The caller promises that each input in `guarded` has one layout and device in every run.
    """

    def __init__(
        self,
        block: Block,
        backend: Backend | None,
        optional: Sequence[Value] = (),
        shown: int | None = None,
        guarded: Sequence[Value] = (),
    ) -> None:
        self.program, self._optional = block.program, set(optional)
        self._backend, self.guarded = backend, set(guarded)
        self._groups = grouped(block, backend) if backend else [*block.ops]
        self._layouts = Layouts(self._groups if backend else [], shown)
        steady = {*guarded, *(x.returned[0] for x in block if x.definition is builtin.CONSTANT)}
        self._regions = [
            Region(each, backend, self._layouts.free, steady)
            for each in self._groups
            if backend and isinstance(each, list)
        ]
        self._callers: dict[str, Operation] = {}  # By the global name of the kernel that they call.
        self.inputs = [op.returned[0] for op in block.ops if op.definition in _READ_BY_NAME]
        self.inputs += [each for each in block.keywords.values() if each.uses]
        self._globals: dict[str, Any] = {"runtime": runtime, "no_grad": torch.no_grad}
        self._names: dict[Value, str] = {}
        self._counter = itertools.count()
        self._lines: list[tuple[str, Operation | None]] = []
        self._seldom_run: dict[str, range] = {}  # The lines of functions to compile on first use.
        self._entry = self._function(block, self.inputs, is_differentiated=False)
        self._globals[_OWNER] = self._lines
        self._globals[LOCATIONS] = self._locations()
        self._run = self._defined(self._globals)

    @property
    def text(self) -> str:
        return "\n".join(text for text, _ in self._lines)

    def _defined(self, namespace: dict[str, Any]) -> Callable[..., list[Any]]:
        """To compile a function takes Python far more memory than to keep its text."""
        texts = [text for text, _ in self._lines]
        for name, span in self._seldom_run.items():
            source = "\n" * span.start + "\n".join(texts[span.start : span.stop])
            namespace[name] = functools.partial(_define_and_call, name, source, namespace)
            texts[span.start : span.stop] = [""] * len(span)
        exec(compile("\n".join(texts), _FILE, "exec"), namespace)
        run = namespace[self._entry]
        return _counted(run, self.program.global_block()) if tally.IS_ON else run

    @functools.cached_property
    def _run_timed(self) -> Callable[..., list[Any]]:
        timed = {name: _timed(self._globals[name], op) for name, op in self._callers.items()}
        return self._defined(self._globals | timed)

    def run(self, inputs: list[Any], store: Callable[..., Any] | None = None) -> list[Any]:
        """Returns the fetches, given the contents of `self.inputs`. It empties that list, so that
        each is freed after its last use. `store(name, tensor)` puts state in the scope."""
        was_tracking = torch.is_grad_enabled()
        try:
            set_grad_enabled(False)
            return (self._run_timed if timing.listeners else self._run)(store, inputs)
        except Exception as raised:
            error, op = raised, self._failing_op(raised.__traceback__)
            if isinstance(raised, LaunchError):
                error, op = raised.cause, cast(Operation, raised.label)
            if op is None:
                raise
            layer = "" if op.layer is None else f" in the layer {op.layer}"
            error = as_paddles_error(error, op.name())
            message = f"{error}\n{op.name()} was recorded at {op.location}{layer}"
            # In the message where that is safe, as notes are lost to `str` and to many logs.
            if type(error) in (ValueError, IndexError, TypeError, RuntimeError):
                error.args = (message,)
            else:
                error.add_note(message)
            raise error from None
        finally:
            set_grad_enabled(was_tracking)

    def kernels(self) -> str:
        """What each region runs as, for people."""
        return "".join(f"\nregion of {each}" for each in self._regions)

    def _failing_op(self, traceback: TracebackType | None) -> Operation | None:
        """The innermost op that was running when an error was raised."""
        op = None
        while traceback is not None:
            if traceback.tb_frame.f_globals.get(_OWNER) is self._lines:
                op = self._lines[traceback.tb_lineno - 1][1] or op
            traceback = traceback.tb_next
        return op

    def _locations(self) -> dict[int, str]:
        """By the number of a line. One line runs a whole region."""
        return {
            at: f"{op.location}, or in an op after it" if _TRIES in text else op.location
            for at, (text, op) in enumerate(self._lines, start=1)
            if op is not None
        }

    # Names

    def _fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._counter)}"

    def _global(self, value: Any) -> str:
        name = self._fresh("k")
        self._globals[name] = value
        return name

    def _name(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = self._fresh("v")
        return self._names[value]

    def _expression(self, argument: Any, operands: Sequence[str]) -> str:
        if isinstance(argument, Slot):
            return operands[argument.position]
        if not any(instances(argument, Slot)):
            return self._global(argument)
        items = "".join(f"{self._expression(each, operands)}, " for each in argument)
        return f"[{items}]" if isinstance(argument, list) else f"({items})"

    # Blocks and ops

    def _function(self, block: Block, parameters: Sequence[Value], is_differentiated: bool) -> str:
        """Writes a block's function, after those of the blocks inside it."""
        name = self._fresh("block")
        names = ", ".join(map(self._name, parameters))
        head = [f"def {name}({names}):"]
        if block.parent_block is None:
            head = [f"def {name}(store, inputs):", f"    [{names}] = inputs; inputs.clear()"]
        lines: list[tuple[str, Operation | None]] = [(each, None) for each in head]
        if is_differentiated:
            lines += [(f"    {line}", None) for line in self._cuts(parameters)]
        groups = self._groups if block.parent_block is None else block.ops
        ops = list(instances(groups, Operation))
        last_reader = {operand: op for op in ops for operand in op.inputs}
        regions = iter(self._regions)
        for op in ops:
            if op.definition is builtin.CONSTANT:
                self._names[op.returned[0]] = self._global(op.arguments()[0].data)
        for group in groups:
            if isinstance(group, list):
                opening = self._fused(next(regions), last_reader)
                lines += [(f"    {each}", group[0]) for each in opening]
            elif group.definition not in NAMING:
                lines += self._op_lines(group, last_reader, is_differentiated)
        self._lines += lines
        return name

    def _op_lines(
        self, op: Operation, last_reader: dict[Value, Operation], is_differentiated: bool
    ) -> list[tuple[str, Operation | None]]:
        statements = list(self._statements(op, is_differentiated))
        statements += self._restored(self._layouts.to_restore_after(op))
        finished = [each for each in op.inputs if last_reader[each] is op]
        finished += [x for x in op.results() if not x.uses and x is not op.tape]
        if op.definition not in (builtin.FETCH, builtin.YIELD):
            statements += self._deletion(finished)
        return [(f"    {each}", op) for each in statements]

    def _unfused(self, region: Region, last_reader: dict[Value, Operation]) -> str:
        """Writes a function that runs the region's ops one by one, and empties its argument."""
        name, start = self._fresh("block"), len(self._lines)
        inputs, outputs = (", ".join(map(self._name, x)) for x in (region.inputs, region.outputs))
        restored = self._restored([x for x in region.inputs if x in self._layouts.free])
        self._lines += [(f"def {name}(inputs):", None)]
        opening = [f"[{inputs}] = inputs; inputs.clear()", *restored]
        self._lines += [(f"    {each}", region.ops[0]) for each in opening]
        for op in region.ops:
            self._lines += self._op_lines(op, last_reader, is_differentiated=False)
        self._lines += [(f"    return [{outputs}]", None)]
        self._seldom_run[name] = range(start, len(self._lines))
        return name

    def _body(self, block: Block, is_differentiated: bool) -> str:
        from oarlock.compiler.bodies import fused_body  # It compiles programs, and so needs `Code`.

        if self._backend and (fused := fused_body(block, self._backend, is_differentiated)):
            return self._global(fused)
        return self._function(block, block.positional, is_differentiated)

    def _deletion(self, values: Sequence[Value]) -> list[str]:
        local = {self._name(x): None for x in values if not x.is_defined_by(builtin.CONSTANT)}
        return [f"del {', '.join(local)}"] if local else []

    def _fused(self, region: Region, last_reader: dict[Value, Operation]) -> list[str]:
        """Tries the region. If it declines, its ops run one by one."""
        inputs, outputs = (", ".join(map(self._name, x)) for x in (region.inputs, region.outputs))
        inside = set(region.ops)
        deletion = self._deletion([each for each in region.inputs if last_reader[each] in inside])
        return [
            f"{_TRIES} {self._global(region)}([{inputs}])) is not None:",
            f"    {'; '.join([f'[{outputs}] = found', 'del found', *deletion])}",
            "else:",
            f"    {'; '.join([f'found = [{inputs}]', *deletion])}",
            f"    [{outputs}] = {self._unfused(region, last_reader)}(found)",
        ]

    def _restored(self, values: Sequence[Value]) -> list[str]:
        return [f"{name} = runtime.contiguous({name})" for name in map(self._name, values)]

    def _statements(self, op: Operation, is_differentiated: bool) -> Iterator[str]:
        operands = [self._name(each) for each in op.inputs]
        returned = [self._name(each) for each in op.returned]
        if op.definition in (builtin.FETCH, builtin.YIELD):
            yield f"return [{', '.join(operands)}]"
            return
        if not self._optional.isdisjoint(op.inputs):
            yield from self._unless_absent(op, returned, operands)
        elif op.is_taped:
            yield from self._taped(op, operands)
        else:
            call = self._assignment(op, returned, operands, is_differentiated)
            yield (
                f"with no_grad(): {call}"
                if is_differentiated and not op.origin.records_grad
                else call
            )
            for position, version in zip(op.written, op.versions, strict=True):
                yield f"{self._name(version)} = {operands[position]}"
        if _rank_may_differ(op):
            yield f"runtime.check_rank({returned[0]}, {op.returned[0].ndim})"
        if is_differentiated:
            yield from self._cuts([*op.returned, *op.versions])

    def _unless_absent(
        self, op: Operation, returned: Sequence[str], operands: Sequence[str]
    ) -> Iterator[str]:
        """Every op of a backward pass is linear in the operands that depend on seeds."""
        self._optional.update(op.returned)
        seeds = {at: each for at, each in enumerate(op.inputs) if each in self._optional}
        absent = [f"{operands[at]} is None" for at in seeds]
        yield f"if {' and '.join(absent)}: {' = '.join(returned)} = None"
        if len(seeds) > 1 and op.definition.name == "add":
            for missing, other in zip(absent, reversed(operands), strict=True):
                # Later ops may overwrite the sum. An op with its own kernel owns operand 0.
                is_free = op.kernel is not None and other == operands[0]
                yield f"elif {missing}: {returned[0]} = {other}{'' if is_free else '.clone()'}"
        elif len(seeds) > 1 and not builtin.is_gradient(op.definition):
            present = f"[{', '.join(operands[at] for at in seeds)}]"
            operands = [
                f"runtime.or_zeros({name}, {self._global(seeds[at].ir_type.shape)}, {present})"
                if at in seeds
                else name
                for at, name in enumerate(operands)
            ]
        yield f"else: {self._assignment(op, returned, operands, is_differentiated=False)}"

    def _cuts(self, values: Sequence[Value]) -> Iterator[str]:
        for each in values:
            if each.stops_flow and each.dtype.is_floating_point:
                yield f"{self._name(each)} = {self._name(each)}.detach()"

    def _assignment(
        self,
        op: Operation,
        targets: Sequence[str],
        operands: Sequence[str],
        is_differentiated: bool,
    ) -> str:
        arguments = [self._expression(each, operands) for each in op.template]
        if op.definition is builtin.SET_PARAMETER:
            function, arguments = "store", arguments[::-1]
        elif op.definition is builtin.RECOMPUTE:
            (block,) = op.nested
            function = self._global(run_recomputed)
            arguments = [self._body(block, is_differentiated), *arguments]
        elif op.nested:
            blocks = ", ".join(self._body(each, is_differentiated) for each in op.nested)
            is_loop = op.definition is builtin.WHILE
            function = "runtime.run_while" if is_loop else "runtime.run_if"
            if op.definition is builtin.PY_LAYER:
                function = self._global(run_py_layer)
            arguments = [f"({blocks},)", *([str(len(op.returned))] if is_loop else []), *arguments]
        else:
            kernel = (
                runtime.pull_back if builtin.is_gradient(op.definition) else op.definition.kernel
            )
            function = self._global(op.kernel or runtime.across_devices(op, kernel))
            self._callers[function] = op
        call = f"{function}({', '.join(arguments)})"
        if op.container is not None:
            return f"[{', '.join(targets)}] = {call}"
        return f"{targets[0]} = {call}" if targets else call

    def _taped(self, op: Operation, operands: Sequence[str]) -> Iterator[str]:
        """Runs the op in a function of the operands whose gradients are wanted, under autograd."""
        depth, tracked = tracked_operands(op)
        inner = [f"x{position}" for position in range(len(operands))]
        parameters = [inner[position] for position in tracked]
        parameters += [f"{inner[i]}={name}" for i, name in enumerate(operands) if i not in tracked]
        targets = [f"y{index}" for index in range(len(op.returned))]
        yield f"def taped({', '.join(parameters)}):"
        copied_state = []
        for position, version in zip(op.written, op.versions, strict=True):
            is_in_place = writes_state(op, version) and position not in tracked
            method = "detach" if is_in_place else "clone"
            yield f"    {inner[position]} = {inner[position]}.{method}()"
            if writes_state(op, version) and not is_in_place:
                copied_state.append((operands[position], self._name(version)))
        yield f"    {self._assignment(op, targets, inner, is_differentiated=True)}"
        yield f"    return [{', '.join(targets + [inner[position] for position in op.written])}]"
        inputs = ", ".join(operands[position] for position in tracked)
        sources = self._global([(depth, position) for position in tracked])
        earlier = operands[0] if depth else None
        results = ", ".join(map(self._name, op.results()))
        yield f"[{results}] = runtime.taping(taped, [{inputs}], {sources}, {earlier}); del taped"
        for state, version_name in copied_state:
            yield f"{version_name} = {state}.copy_({version_name})"


def _define_and_call(name: str, source: str, namespace: dict[str, Any], inputs: list[Any]) -> Any:
    exec(compile(source, _FILE, "exec"), namespace)
    return namespace[name](inputs)


def _rank_may_differ(op: Operation) -> bool:
    is_settled = len(op.inputs) == 1 and op.inputs[0].ir_type.is_static
    return Trait.RANK_VARIES in op.definition.traits and not is_settled


def _counted(run: Callable[..., list[Any]], block: Block) -> Callable[..., list[Any]]:
    """As in eager mode, gradients are not counted. An op in a branch or a loop counts once."""
    ops = [
        (op.definition, op.returned[0].dtype.torch_type, op.location)
        for op in block.walk()
        if op.returned
        and op.origin.part_of is None
        and op.definition.dialect == "pd_op"
        and op.returned[0].ir_type.kind is Kind.DENSE
        and op.returned[0].dtype.is_floating_point
    ]

    def call(*arguments: Any) -> list[Any]:
        tally.TALLY.compiled["program"] += 1
        for each in ops:
            tally.TALLY.add_op(*each, "in a program")
        return run(*arguments)

    return call


def _timed(kernel: Callable[..., Any], op: Operation) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        start = time.perf_counter_ns()
        result = kernel(*arguments)
        timing.report(timing.Span(op.definition.name, start, time.perf_counter_ns(), op.location))
        return result

    return call
