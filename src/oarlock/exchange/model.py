"""A program that is ready to be saved or served, with its weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock.core.tensor import Tensor
from oarlock.ir import Program, Value, builtin

Shapes = Sequence[Sequence[int]]
# The note of a model that was saved with a `PyLayer`, whose backward no file holds.
PY_LAYER = "py_layer"


class Model(NamedTuple):
    """`program` ends in a fetch of its results. `notes` are plain data that is stored beside it."""

    program: Program
    state: Mapping[Value, Tensor]
    output_names: Sequence[str] = ()
    notes: Mapping[str, Any] = {}
    # Reads the program again for inputs of other shapes.
    reread: Callable[[Shapes], Program] | None = None
    # The axes of each input that `reread` may change. None, as in Paddle's own files, is all.
    free_axes: Sequence[Sequence[int]] | None = None

    @property
    def is_paddles(self) -> bool:
        """Whether Paddle wrote the file that it was read from."""
        return self.reread is not None and self.free_axes is None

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
        in our own files are those for which the program is right, so only the free axes change.
        """
        pairs = list(zip(self.inputs, shapes, strict=True))
        if self.reread is None or any(x.ndim != len(shape) for x, shape in pairs):
            return self
        free = [range(x.ndim) for x, _ in pairs] if self.free_axes is None else self.free_axes
        wanted = [
            tuple(
                -1 if at in axes and size != shape[at] else size for at, size in enumerate(x.shape)
            )
            for (x, shape), axes in zip(pairs, free, strict=True)
        ]
        if wanted == [tuple(x.shape) for x, _ in pairs]:
            return self
        program = self.reread(wanted)
        by_name = {value.name: contents for value, contents in self.state.items()}
        return self._replace(program=program, state={x: by_name[x.name] for x in program.states()})
