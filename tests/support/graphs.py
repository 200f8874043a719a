from contextlib import contextmanager

import numpy as np

import oarlock as paddle
from oarlock import static


class Graph:
    def __init__(self):
        self.main, self.startup = static.Program(), static.Program()
        self.executor, self.feed = static.Executor(), {}

    def input(self, array, name=None, shape=None, stop_gradient=True, dtype=None):
        """Declares an input, and feeds it `array` from now on."""
        array = np.asarray(
            array, "float32" if isinstance(array, list | float) and not dtype else dtype
        )
        name = name or f"input_{len(self.feed)}"
        value = static.data(name, list(array.shape) if shape is None else shape, array.dtype)
        value.stop_gradient, self.feed[name] = stop_gradient, array
        return value

    def start(self):
        self.executor.run(self.startup)
        return self

    def run(self, *fetches, **feed):
        return self.executor.run(self.main, self.feed | feed, list(fetches))

    def lists(self, *fetches, **feed):
        return [each.tolist() for each in self.run(*fetches, **feed)]

    def op_names(self):
        return [op.name() for op in self.main.global_block().ops]

    @property
    def plan(self):
        (plan,) = self.main.plans.values()
        return plan


@contextmanager
def building():
    graph = Graph()
    with (
        paddle.pir_utils.IrGuard(),
        static.program_guard(graph.main, graph.startup),
        static.scope_guard(static.Scope()),
    ):
        yield graph
