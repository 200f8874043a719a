"""Generated programs of views, in-place ops, control flow and AMP regions, captured and eager."""

import os
import random

import numpy as np
import pytest

import oarlock as paddle
from support.capturing import assert_alike, captured, on_least_budget, outcome, tensor
from support.fusing import flags
from support.rewriting import defined

# Each keeps the shape [2, 2].
VIEWS = ["{}.t()", "{}[:]", "{}.reshape([4]).reshape([2, 2])", "{}.unsqueeze(0)[0]", "{}.detach()"]
RESULTS = [
    "({} + {}) * 0.5",
    "({} * {}).tanh()",
    "({} @ {}).sin()",
    "paddle.nn.functional.softmax({} - {})",
    "paddle.nn.functional.dropout({}, 0.3) + {}.mean()",
    "paddle.concat([{}[:1], {}.astype({0}.dtype)[1:]])",
]
WRITES = [
    "{}.add_({}.astype({0}.dtype) * 0.5)",
    "{}.scale_(0.75)",
    "{}[0] = {}[1] * 1",
    "{}[:, 1].tanh_()",
    "{}.diagonal().scale_(-1)",
    "{}.masked_fill_({} > 0.3, 0.25)",
    "{}.flatten()[1:3] = 0.5",
]
AMP = ["dtype='float16'", "dtype='bfloat16', level='O2'", "enable=False"]


class Writer:
    def __init__(self, seed):
        self.random, self.names = random.Random(seed), ["a", "b", "c"]
        self.writable = list(self.names)

    def filled(self, templates, first):
        template = self.random.choice(templates).replace("{}", "{0}", 1).replace("{}", "{1}")
        return template.format(first, self.random.choice(self.names))

    def result(self):
        first, second = (self.random.choice(self.names) for _ in range(2))
        template = self.random.choice(RESULTS).replace("{}", "{0}", 1).replace("{}", "{1}")
        return template.format(first, f"{second}.astype({first}.dtype)")

    def write(self):
        return self.filled(WRITES, self.random.choice(self.writable))

    def statement(self):
        choose, name = self.random.choice, f"v{len(self.names)}"
        kind = choose(["view", "view", "result", "amp", "write", "write", "if", "while"])
        if kind == "write":
            return [self.write()]
        if kind == "if":
            test = f"{choose(self.names)}[0, 1] > 0.2"
            return [f"if {test}:", f"    {self.write()}", "else:", f"    {self.write()}"]
        if kind == "while":
            return ["for _ in range(n):", f"    {self.write()}"]
        source = choose(self.names)
        made = self.filled(VIEWS, source) if kind == "view" else self.result()
        if kind != "view" or ("detach" not in made and source in self.writable):
            self.writable.append(name)
        self.names.append(name)
        line = f"{name} = {made}"
        return (
            [f"with paddle.amp.auto_cast({choose(AMP)}):", f"    {line}"]
            if kind == "amp"
            else [line]
        )

    def program(self):
        lines = [line for _ in range(self.random.randint(3, 9)) for line in self.statement()]
        lines.append(f"return {', '.join(self.random.sample(self.names, 3))}")
        return "def f(a, b, c, n):\n" + "".join(f"    {each}\n" for each in lines)


def arguments(seed, rounds):
    """Two that have gradients to pass on, the second at times a view of the first."""
    values = np.random.default_rng([seed, rounds]).uniform(-1, 1, [3, 2, 2])
    leaves = [tensor(each, trains=True) for each in values[:2]]
    a = leaves[0] * 1
    b = [leaves[1] * 1, leaves[1] * 1, a.t(), a][seed % 4]
    return [a, b, tensor(values[2]), tensor(rounds, dtype="int64")], leaves


@pytest.mark.parametrize("seed", range(int(os.environ.get("OARLOCK_PROGRAMS", "40"))))
def test_a_generated_program(seed):
    """Odd seeds fuse these small tensors as they would large ones."""
    with flags(fusion_min_elements=0 if seed % 2 else 1 << 14):
        compare_with_eager(seed)


@pytest.mark.filterwarnings("ignore:memory_budget")
@pytest.mark.parametrize("seed", range(int(os.environ.get("OARLOCK_PROGRAMS", "24"))))
def test_a_generated_program_on_the_least_budget(seed):
    with flags(fusion_min_elements=0 if seed % 2 else 1 << 14):
        compare_with_eager(seed, on_least_budget)


@pytest.mark.filterwarnings("ignore:memory_budget")
@pytest.mark.parametrize("seed", range(int(os.environ.get("OARLOCK_PROGRAMS", "12"))))
def test_a_generated_step_on_the_least_budget(seed):
    function = defined(Writer(seed).program())

    def step(a, b, c, n):
        results = function(a.exp(), b.exp(), c + 1, n)
        loss = sum(each.astype("float32").sin().sum() for each in (*results, a, b))
        return loss.detach(), paddle.grad(loss, [a, b])

    found = []
    for static in (captured(step), on_least_budget(step)):
        given, leaves = arguments(0, 2)
        with flags(fusion_min_elements=0 if seed % 2 else 1 << 14):
            paddle.seed(1)
            found.append([static(*leaves, *given[2:]), paddle.rand([1])])
    assert_alike(*found, 1e-6)


def compare_with_eager(seed, capture=captured):
    source = Writer(seed).program()
    function = defined(source)
    static = capture(function)
    print(source)
    for rounds in (0, 2, 1):
        try:
            expected = outcome(function, *arguments(seed, rounds))
        except RuntimeError as error:
            # Eager autograd cannot follow this program's writes, so only its values are compared.
            assert "modified by an inplace" in str(error)
            with paddle.no_grad():
                found = [
                    (paddle.seed(1), f(*(x := arguments(seed, rounds)[0])), x)[1:]
                    for f in (static, function)
                ]
            assert_alike(*found, 2e-2)
        else:
            tolerance = 2e-2 if "auto_cast" in source else 1e-4
            ours = outcome(static, *arguments(seed, rounds))
            assert_alike(ours, expected, tolerance, branches="if " in source or "for " in source)


def test_a_detached_view_stays_cut_when_a_write_gives_its_source_a_gradient():
    def function(x):
        source = paddle.zeros([2])
        detached = source.detach()
        source[0] = x[0] * 3
        return detached, (detached * x).sum()

    detached, loss = captured(function)(x := tensor([1.0, 2.0], trains=True))
    loss.backward()
    assert detached.stop_gradient and x.grad.tolist() == [3, 0]
