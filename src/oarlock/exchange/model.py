"""A program that is ready to be saved or served, with its weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock.core.tensor import Tensor
from oarlock.ir import Program, Value, builtin

Shapes = Sequence[Sequence[int]]


class Model(NamedTuple):
    """`program` ends in a fetch of its results. `notes` are plain data that is stored beside it."""

    program: Program
    state: Mapping[Value, Tensor]
    output_names: Sequence[str] = ()
    notes: Mapping[str, Any] = {}
    # Reads the program again for inputs of other shapes. Only Paddle's own files have it.
    reread: Callable[[Shapes], Program] | None = None

    @property
    def inputs(self) -> list[Value]:
        ops = self.program.global_block().ops
        return [op.returned[0] for op in ops if op.definition is builtin.DATA]

    @property
    def outputs(self) -> list[Value]:
        return self.program.global_block().ops[-1].operands_source()

    def with_names(self) -> Model:
        """Outputs that have none get the names that Paddle would give them."""
        names = [f"fetch_name_{at}" for at in range(len(self.outputs))]
        return self._replace(output_names=list(self.output_names) or names)

    def accepting(self, shapes: Shapes) -> Model:
        """This model, or one with the same state whose inputs also admit `shapes`.

        Paddle ignores the sizes that a file declares, and published models rely on that. The sizes
        in our own files are those for which the program is right, so they stay.
        """
        pairs = list(zip(self.inputs, shapes, strict=True))
        if self.reread is None or any(x.ndim != len(shape) for x, shape in pairs):
            return self
        if all(x.ir_type.admits(shape) for x, shape in pairs):
            return self
        program = self.reread([x.ir_type.covering(shape).shape for x, shape in pairs])
        by_name = {value.name: contents for value, contents in self.state.items()}
        return self._replace(program=program, state={x: by_name[x.name] for x in program.states()})
