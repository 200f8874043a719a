"""Random programs of nested control flow. `OARLOCK_PROGRAMS=500` runs more of them."""

import os
import random

import pytest

import oarlock as paddle
from oarlock.jit.errors import NotCapturable
from oarlock.jit.rewriting import rewritten
from support.rewriting import INPUTS, check, defined, leaves

PROGRAMS = int(os.environ.get("OARLOCK_PROGRAMS", "12"))


class Writer:
    """Writes `f(x, n)`, with tensors `a` and `b`, a Python int `k` and a Python bool `flag`."""

    def __init__(self, seed, writes):
        self.random, self.writes, self.loops = random.Random(seed), writes, 0

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def tensor(self):
        return self.pick("a", "b")

    def condition(self, depth=2):
        simple = [
            f"{self.tensor()}.sum() > {self.pick(-0.73, 0.37, 1.91)}",
            f"{self.pick(-2.17, 0.13)} < {self.tensor()}[0] < 1.23",
            self.pick("n > 1", "n % 2", "n > k"),
            self.pick("k % 2 == 0", "k < 3", "flag", "YES", "NO"),
        ]
        compound = [
            lambda: f"({self.condition(depth - 1)} and {self.condition(depth - 1)})",
            lambda: f"({self.condition(depth - 1)} or {self.condition(depth - 1)})",
            lambda: f"not {self.condition(depth - 1)}",
        ]
        return self.pick(*simple, *(compound if depth else []))

    def value(self):
        a, b = self.tensor(), self.tensor()
        return self.pick(
            f"{a} * 0.5 + x",
            f"paddle.sin({a}) - {b} * 0.25",
            f"{a} * 0.5 + k",
            b,
            lambda: f"({a} if {self.condition(1)} else paddle.cos({b}))",
        )

    def simple(self):
        writes = [f"{self.tensor()}.add_(x)", f"{self.tensor()}[0] = 0.75", "n.add_(0)"]
        return self.pick(
            lambda: f"{self.tensor()} = {self.value()}",
            lambda: f"{self.tensor()} += {self.value()}",
            self.pick("a, b = b, a", "k += 1", "k += 1"),
            lambda: f"flag = not {self.condition(1)}",
            *([self.pick(*writes)] * 2 if self.writes else []),
        )

    def block(self, depth, in_loop, may_jump=True):
        count = self.random.randint(1, 2)
        lines = [line for _ in range(count) for line in self.statement(depth, in_loop)]
        if may_jump and self.random.random() < 0.35:
            jumps = ["break", "continue"] * 2 if in_loop else []
            lines.append(self.pick(f"return {self.value()}, b, k", *jumps))
        return [f"    {line}" for line in lines]

    def statement(self, depth, in_loop):
        if not depth:
            return [self.simple()]
        kind = self.pick("simple", "if", "if", "if", "while", "for", "try")
        if kind == "simple":
            return [self.simple()]
        orelse = ["else:", *self.block(depth - 1, in_loop)] if self.random.random() < 0.4 else []
        if kind == "if":
            return [f"if {self.condition()}:", *self.block(depth - 1, in_loop), *orelse]
        if kind == "try":
            handler = ["except KeyError:", "    pass", *orelse, "finally:", f"    {self.simple()}"]
            return ["try:", *self.block(depth - 1, in_loop), *handler]
        self.loops += 1
        i = f"i{self.loops}"
        if kind == "while":
            head = [f"{i} = 0", f"while {i} < 3 and {self.condition(1)}:", f"    {i} += 1"]
        else:
            items = self.pick("range(n)", "range(2)", "range(n, 0, -2)", "x")
            head = [f"for {i} in {items}:", f"    a = a * 0.5 + {i}"]
        return [*head, *self.block(depth - 1, True), *orelse]

    def program(self):
        start = ["YES, NO = True, False", "def f(x, n):", "    a, b, k, flag = x * 1, -x, 0, False"]
        body = self.block(3, False, may_jump=False)
        return "\n".join([*start, *body, "    return a, b, k", ""])


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_recording_follows_eager(seed):
    print(text := Writer(seed, writes=False).program())
    check(defined(text))


def test_with_writes_in_place_it_follows_eager_or_refuses():
    recorded = 0
    for seed in range(PROGRAMS):
        print(text := Writer(f"writes {seed}", writes=True).program())
        try:
            check(defined(text))
            recorded += 1
        except NotCapturable as error:
            assert "in place" in error.reason
        except (
            RuntimeError
        ) as error:  # Eager autograd refuses some writes, after values are checked.
            assert "modified by an inplace operation" in str(error)
    print(recorded, "were recorded")
    assert recorded >= PROGRAMS // 3


def test_run_eagerly_a_rewritten_program_is_the_same():
    for seed in range(2 * PROGRAMS):
        function = defined(Writer(seed, writes=True).program())
        assert rewritten(function) is not function
        for arrays in INPUTS:
            ours, theirs = (
                repr(leaves(each(*map(paddle.to_tensor, arrays))))
                for each in (rewritten(function), function)
            )
            assert ours == theirs
