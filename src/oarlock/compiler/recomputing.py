"""An autograd node that keeps a computation's inputs, and runs it again for its gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from oarlock.core import graph_memory
from oarlock.core.backends import generators_in_use
from oarlock.core.gradient_sums import summed_gradients
from oarlock.kernels.transcripts import Transcript

Function = Callable[..., Sequence[torch.Tensor]]


class Draws:
    """The random numbers that are about to be drawn from `generators`."""

    def __init__(self, generators: Iterable[torch.Generator]) -> None:
        self._states = [(each, each.get_state()) for each in generators]

    @classmethod
    def on_accelerators(cls) -> Draws:
        """Their fused kernels take no generator. A `Transcript` repeats the CPU's draws."""
        generators = (each for each in generators_in_use() if each is not torch.default_generator)
        # A CUDA graph can set back its own device's generator, and knows of no other.
        graph = graph_memory.active.get()
        return cls(each for each in generators if graph is None or each.device == graph.device)

    @contextmanager
    def again(self) -> Iterator[None]:
        """Draws them inside the block. What is drawn after it is not affected."""
        present = Draws(generator for generator, _ in self._states)
        self._restore()
        try:
            yield
        finally:
            present._restore()

    def _restore(self) -> None:
        for generator, state in self._states:
            generator.set_state(state)


class TrackedRun(NamedTuple):
    """One run under autograd."""

    inputs: Sequence[torch.Tensor]
    outputs: Sequence[torch.Tensor]


@dataclass
class Rerun:
    """A function that writes to none of its inputs, and the numbers that it drew or received."""

    function: Function
    draws: Draws | None
    transcript: Transcript = field(default_factory=Transcript)
    # Whoever has to run it anyway may leave the trace here, which saves backward a run.
    ready: TrackedRun | None = None

    def trace(self, inputs: Sequence[torch.Tensor]) -> TrackedRun:
        """In grad mode, the trace goes on into the inputs' own history."""
        # An alias for each input, or one that was computed from another would be counted twice.
        if torch.is_grad_enabled():
            aliases = [each.view_as(each) if each.requires_grad else each for each in inputs]
        else:
            aliases = [each.detach().requires_grad_(each.requires_grad) for each in inputs]
        with (
            torch.enable_grad(),
            self.transcript.again(),
            nullcontext() if self.draws is None else self.draws.again(),
        ):
            return TrackedRun(aliases, self.function(*aliases))

    def replace_history(
        self, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
    ) -> list[torch.Tensor]:
        """The function's `outputs`, with one node in place of the graph behind them."""
        return list(_Node.apply(self, list(outputs), *inputs))


def run_recomputed(block: Function, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """The kernel of `builtin.RECOMPUTE`."""
    if not torch.is_grad_enabled():
        return block(*inputs)
    rerun = Rerun(block, Draws.on_accelerators())
    # This run is under autograd too, as some kernels choose their algorithm by that.
    with rerun.transcript.writing():
        outputs = block(*inputs)
    return rerun.replace_history(inputs, outputs)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rerun: Rerun, outputs: list[torch.Tensor], *inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.rerun = rerun
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        results = [each.detach() for each in outputs]
        pairs = zip(results, outputs, strict=True)
        ctx.mark_non_differentiable(*(new for new, old in pairs if not old.requires_grad))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        inputs, is_needed = ctx.saved_tensors, ctx.needs_input_grad[2:]
        seeded = {at: seed for at, seed in enumerate(seeds) if seed is not None}
        trace, ctx.rerun.ready = ctx.rerun.ready, None
        if not seeded:
            return (None,) * (2 + len(inputs))
        if trace is None or torch.is_grad_enabled():
            trace = ctx.rerun.trace(inputs)
        found = iter(
            summed_gradients(
                [trace.outputs[at] for at in seeded],
                [each for each, needed in zip(trace.inputs, is_needed, strict=True) if needed],
                list(seeded.values()),
                create_graph=torch.is_grad_enabled(),
            )
        )
        return None, None, *(next(found) if needed else None for needed in is_needed)
