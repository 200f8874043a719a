"""Runs one call of a layer or a function, under either framework and in any mode.

A call is an expression in `F`, the names in `nn`, `T` (`to_tensor`) and its inputs. If it has the
form `Layer(...)(...)`, the layer is built first and given random state. Inputs are written as
keywords, such as `x=normal(2, 3), y=ids(3, 2)`. Those whose names start with `_` get no gradient.
"""

import ast
import zlib

import numpy as np

import oarlock
from support.graphs import building


class Call:
    def __init__(self, source, inputs):
        self.source, self.layer, self.expression = source, None, source
        tree = ast.parse(source, mode="eval").body
        if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Call):
            self.layer, tree.func = ast.unparse(tree.func), ast.Name("layer")
            self.expression = ast.unparse(tree)
        rng = np.random.default_rng(zlib.crc32(inputs.encode()))
        makers = {
            # Sixty-fourths are exact in both half types, up to 4.
            "normal": lambda *shape: np.float32(rng.permutation(spread(shape)).reshape(shape)),
            "uniform": lambda *shape: np.float32(rng.integers(4, 61, shape) / 64),
            "ids": lambda count, *shape: rng.integers(0, count, shape),
            "signs": lambda *shape: np.float32(rng.choice([-1, 1], shape)),
            "np": np,
        }
        arrays = eval(f"dict({inputs})", makers)
        names = {each.id for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Name)}
        self.arrays = {name: np.asarray(each) for name, each in arrays.items() if name in names}

    def __repr__(self):
        return self.source

    @property
    def arguments(self):
        """What `exercise` takes after the framework."""
        return self.layer, self.expression, self.arrays


def spread(shape):
    """Values within 3 of zero that avoid ties for as long as half types can."""
    count = int(np.prod(shape))
    return (np.round(np.linspace(-95, 95, count)) * 2 + 1) / 64


def calls(table):
    """The calls of a table from inputs to expressions, which semicolons or lines separate."""
    return [
        Call(source.strip(), inputs)
        for inputs, sources in table.items()
        for source in sources.strip().replace("\n", ";").split(";")
    ]


def exercise(paddle, layer, expression, arrays, dtype="float32", wrap=None, declare=None):
    """The outputs, the inputs' gradients, and each state entry's name, value and gradient.

    `wrap` turns the function of the inputs into the one to call, and `declare` makes a graph's
    inputs. This also runs in real Paddle's process, so it uses nothing else from this file.
    """
    rng = np.random.default_rng(0)
    scope = {"F": paddle.nn.functional, "T": paddle.to_tensor, "paddle": paddle, "np": np}
    scope |= vars(paddle.nn)
    inputs = {}
    for name, array in arrays.items():
        is_float = array.dtype == np.float32
        inputs[name] = declare(array, name) if declare else paddle.to_tensor(array)
        inputs[name] = inputs[name].astype(dtype) if is_float else inputs[name]
        inputs[name].stop_gradient = name[0] == "_" or not is_float
    state = {}
    if layer:
        scope["layer"] = layer = eval(layer, scope | inputs)
        state = layer.state_dict()
        for key, each in state.items():
            values = rng.integers(8 if "variance" in key else -48, 64, list(each.shape)) / 64
            paddle.nn.initializer.Assign(np.asarray(values, "float32"))(each)
        if dtype != "float32":
            layer.to(dtype=dtype)

    paddle.seed(0)
    function = eval(f"lambda {', '.join(inputs)}: {expression}", scope)
    results = (wrap(function) if wrap else function)(*inputs.values())
    outputs = [*results] if isinstance(results, tuple | list) else [results]
    leaves = {name: each for name, each in (inputs | state).items() if not each.stop_gradient}
    gradients = []
    if "float" in str(outputs[0].dtype) and not outputs[0].stop_gradient:
        # Eighths in [-1, 1] by position, since a graph may not know the output's shape.
        places = paddle.ones_like(outputs[0], "int64").cumsum()
        seed = (places * places * 5 % 17 - 8).astype(outputs[0].dtype) / 8
        loss = (outputs[0].flatten() * seed).sum()
        gradients = paddle.grad([loss], list(leaves.values()), allow_unused=True)
    return {
        "outputs": outputs,
        "gradients": {
            name: paddle.zeros_like(leaves[name]) if each is None else each
            for name, each in zip(leaves, gradients, strict=False)
        },
        "state": state,
        "names": [each.name for each in state.values() if hasattr(each, "trainable")],
    }


def tensors(result):
    """What `exercise` gave, by label."""
    parts = dict(enumerate(result["outputs"])), result["gradients"], result["state"]
    return {
        f"{kind} {key}": each
        for kind, part in zip(("output", "gradient of", "state"), parts, strict=True)
        for key, each in part.items()
    }


def eager(call, dtype="float32"):
    return tensors(exercise(oarlock, *call.arguments, dtype))


def captured(call):
    def wrap(function):
        return oarlock.jit.to_static(function, full_graph=True)

    return tensors(exercise(oarlock, *call.arguments, wrap=wrap))


def static(call, unknown=(0,)):
    """The graph does not know the sizes of the `unknown` axes of `x`."""
    with building() as graph:

        def declare(array, name):
            shape = [-1 if axis in unknown else size for axis, size in enumerate(array.shape)]
            return graph.input(array, name, shape if name == "x" else None)

        values = tensors(exercise(oarlock, *call.arguments, declare=declare))
        graph.start()
        oarlock.seed(0)
        fetched = graph.executor.run(graph.main, graph.feed, [*values.values()], return_numpy=False)
    for value, each in zip(values.values(), fetched, strict=True):
        assert value.dtype == each.dtype and value.type().admits(each.shape)
    return dict(zip(values, fetched, strict=True))
