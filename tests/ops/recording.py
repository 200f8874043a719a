"""The cases to record, and what compares one's static graph with its eager run."""

import numpy as np

import oarlock as paddle
from oarlock import static
from oarlock.ir import serial
from ops.harness import Case, all_cases, normal
from support.graphs import building

# Ties, zeros and boundaries, where two correct gradients can differ.
EDGES = np.float32([[-1, 0, 1], [0, 2, 2]])
EDGE_CALLS = [
    *(
        f"paddle.{name}(x)"
        for name in ("abs", "sqrt", "square", "log", "reciprocal", "tanh", "max")
    ),
    *(f"F.{name}(x)" for name in ("relu", "gelu", "leaky_relu", "relu6", "hardswish", "sigmoid")),
    *(
        f"paddle.{name}(x, x.flip(1))"
        for name in ("maximum", "minimum", "divide", "multiply", "pow")
    ),
    "paddle.clip(x, 0, 2)",
    "paddle.where(x > 0, x, x * x)",
    "paddle.prod(x, 1)",
]
CASES = [
    *(case for _, case in all_cases()),
    *(Case(call, x=EDGES) for call in EDGE_CALLS),
    Case("x.unbind(1)[1] * x.split(3, 1)[2]", x=normal(2, 3)),
    Case(
        "paddle.matmul(x, y, True, False) + paddle.matmul(y, x, True, False)",
        x=normal(3, 2),
        y=normal(3, 2),
    ),
    Case("paddle.matmul(x, y, False, True)", x=normal(2, 3, 4), y=normal(2, 5, 4)),
    Case("x * y + y / x - y", x=normal(), y=normal(2, 3)),
]


def outputs_and_gradients(case, inputs, shapes, order):
    """The same code runs in both modes. It also gives the outputs' shapes, which the seeds need."""
    scope = {"paddle": paddle, "np": np, "ops": paddle.ops, "F": paddle.nn.functional}
    result = eval(case.call, scope | inputs)
    results = outputs = list(result) if isinstance(result, list | tuple) else [result]
    leaves = [inputs[name] for name in case.differentiated]
    for level in range(order):
        shapes.setdefault(level, [each.shape for each in outputs if each is not None])
        terms = []
        for index, (output, shape) in enumerate(
            zip(filter(paddle.is_tensor, outputs), shapes[level], strict=True)
        ):
            if not output.stop_gradient and output.dtype.is_floating_point:
                seed = np.random.default_rng(index).integers(-8, 9, shape) / 8
                terms.append((output * paddle.to_tensor(seed, output.dtype)).sum())
        if not (terms and leaves):
            break
        # A gradient that is absent in one mode may be zeros in the other.
        found = paddle.grad(terms, leaves, create_graph=True, allow_unused=True)
        outputs = [
            paddle.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True)
        ]
        results = results + outputs
    return results


def converted(case, dtype):
    return {
        name: paddle.to_tensor(array, dtype if array.dtype == np.float32 else None)
        for name, array in case.inputs.items()
    }


def compare(case, dtype=None, order=1, unknown_batch=False, through_json=False, tolerance=1e-6):
    inputs, shapes = converted(case, dtype), {}
    feed = {name: each.numpy() for name, each in inputs.items()}
    for name in case.differentiated:
        inputs[name].stop_gradient = False
    paddle.seed(1)
    expected = outputs_and_gradients(case, inputs, shapes, order)

    with building() as graph:
        values = {}
        for name, array in feed.items():
            shape = (
                [-1, *array.shape[1:]]
                if unknown_batch and name == "x" and array.ndim
                else array.shape
            )
            values[name] = graph.input(array, name, shape, name not in case.differentiated)
        recorded = outputs_and_gradients(case, values, shapes, order)
        program, fetches = graph.main, [each.name for each in recorded]
        if through_json:
            program = serial.from_json(serial.to_json(program), "the text")
            assert str(program) == str(serial.from_json(serial.to_json(program), "the text"))
        paddle.seed(1)
        results = static.Executor().run(program, graph.feed, fetches, return_numpy=False)

    for index, wanted in enumerate(expected):
        # A constant derivative ends eagerly, and is recorded as zeros.
        ours, value = results[index], recorded[index]
        assert ours.dtype == value.dtype == wanted.dtype
        assert ours.shape == wanted.shape and value.type().admits(wanted.shape)
        wide = np.complex128 if wanted.is_complex() else np.float64
        ours, wanted = np.asarray(ours, wide), np.asarray(wanted, wide)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(
            ours, wanted, tolerance, tolerance * scale, err_msg=f"result {index}"
        )
    assert not any(np.any(each.numpy()) for each in results[len(expected) :])
    return graph
