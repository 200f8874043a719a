"""The table of op cases, and what runs one.

To test an op, add to the list `CASES` in any file of `cases/`:

    Case("paddle.clip(x, -0.5, 0.5)", x=normal(2, 3))
    Case("F.gelu(x)", x=normal(4), reference="torch.nn.functional.gelu(x)")

The call is an expression in `paddle`, `F`, `ops`, `np` and the inputs, and gives a tensor or a list
of them. An input is an array, or one of `normal`, `uniform`, `integers` and `mask`. Real Paddle
evaluates the same text, unless there is a `reference`: an expression in `torch`, `F` and `np`, or a
function, that takes the inputs by name as PyTorch tensors.

`test_cases.py` compares values, dtypes and the gradients of the floating inputs, repeats the call
in half, and checks the effect and the in-place twin of each op that the call reaches.
`test_recorded.py` repeats it as a static graph, plain and fused, and `test_unknown_sizes.py` at
other sizes. The options:

    grad=False    compare no gradients; a tuple of names compares only those
    half=False    the call makes no sense in half
    tolerance     relative and absolute, for float32
    random=True   the call draws numbers, so compare only shapes and dtypes
"""

import importlib
import zlib
from pathlib import Path

import numpy as np
import torch

import oarlock
from oarlock.core.op import OPS


def normal(*shape, dtype="float32"):
    return lambda rng: np.asarray(rng.standard_normal(shape), dtype)


def uniform(low, high, *shape, dtype="float32"):
    return lambda rng: np.asarray(rng.uniform(low, high, shape), dtype)


def integers(low, high, *shape, dtype="int64"):
    return lambda rng: np.asarray(rng.integers(low, high, shape), dtype)


def mask(*shape):
    return lambda rng: np.asarray(rng.random(shape) < 0.5)


class Case:
    def __init__(
        self, call, *, reference=None, grad=True, half=True, tolerance=1e-5, random=False, **inputs
    ):
        rng = np.random.default_rng(zlib.crc32(call.encode()))
        self.call, self.reference = call, reference
        self.half, self.tolerance, self.random = half, tolerance, random
        self.inputs = {k: v(rng) if callable(v) else np.asarray(v) for k, v in inputs.items()}
        floating = [name for name, array in self.inputs.items() if array.dtype.kind == "f"]
        self.differentiated = floating if grad is True else list(grad or ())

    def __repr__(self):
        return self.call

    def run(self, dtype=None, inputs=None):
        """Oarlock's outputs and gradients. `dtype` replaces float32 in the inputs."""
        return evaluate(oarlock, self.call, inputs or self.inputs, self.differentiated, dtype)

    def expected(self, real_paddle):
        """The same from the reference. `real_paddle()` gives the fixture of that name."""
        if self.reference is None:
            return real_paddle()(evaluate, self.call, self.inputs, self.differentiated)
        inputs = {
            name: torch.tensor(array, requires_grad=name in self.differentiated)
            for name, array in self.inputs.items()
        }
        if callable(self.reference):
            result = self.reference(**inputs)
        else:
            result = eval(
                self.reference, {"torch": torch, "F": torch.nn.functional, "np": np} | inputs
            )
        results = result if isinstance(result, list | tuple) else [result]
        outputs = [torch.as_tensor(each) for each in results]
        for index, output in enumerate(outputs):
            if output.requires_grad:
                seed = np.random.default_rng(index).integers(-8, 9, tuple(output.shape)) / 8
                output.backward(torch.as_tensor(seed).to(output.dtype), retain_graph=True)
        gradients = [inputs[name].grad for name in self.differentiated]
        return (
            [(str(each.dtype).split(".")[1], each.detach().numpy()) for each in outputs],
            [None if each is None else each.numpy() for each in gradients],
        )


def evaluate(paddle, call, arrays, differentiated, dtype=None):
    """Each output as (dtype, array), and the gradients under a fixed random cotangent.

    This also runs in real Paddle's process, so it uses nothing else from this file.
    """

    def values(tensor):
        is_half = str(tensor.dtype).endswith("float16")
        return (tensor.astype("float32") if is_half else tensor).numpy()

    inputs = {}
    for name, array in arrays.items():
        inputs[name] = paddle.to_tensor(array, dtype if array.dtype == np.float32 else None)
        inputs[name].stop_gradient = name not in differentiated
    scope = {"paddle": paddle, "np": np, "ops": getattr(paddle, "ops", None)}
    result = eval(call, scope | {"F": paddle.nn.functional} | inputs)
    outputs = result if isinstance(result, list | tuple) else [result]

    terms = []
    for index, output in enumerate(outputs):
        if not output.stop_gradient and "float" in str(output.dtype):
            # Eighths are exact in half.
            seed = np.random.default_rng(index).integers(-8, 9, tuple(output.shape)) / 8
            terms.append((output.astype("float64") * paddle.to_tensor(np.asarray(seed))).sum())
    if terms:
        sum(terms[1:], terms[0]).backward()
    gradients = [inputs[name].grad for name in differentiated]
    return (
        [(str(each.dtype).split(".")[1], values(each)) for each in outputs],
        [None if each is None else values(each) for each in gradients],
    )


def twin_of(op):
    """The op's generated in-place form, if it has one."""
    twin = OPS.get(f"{op.name}_")
    return twin if twin and getattr(twin.kernel, "__wrapped__", None) is op.kernel else None


def all_cases():
    """Every case, as (family, case)."""
    for path in sorted(Path(__file__).with_name("cases").glob("*.py")):
        for case in importlib.import_module(f"ops.cases.{path.stem}").CASES:
            yield path.stem, case


def derived_backward_ops():
    """They have no function to call. They are reached through their forward ops, when fused."""
    return {op.backward.name for op in OPS.values() if op.backward is not None}
