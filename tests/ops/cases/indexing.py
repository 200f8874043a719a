import numpy as np

from ops.harness import Case, normal

INPUTS = {
    "x": normal(3, 4, 5),
    "i": np.int64(1),
    "rows": [2, 0, -1],
    "keep": [True, False, True],
    "grid": np.arange(12).reshape(3, 4) % 3 == 0,
}
INDICES = [
    "1",
    "-1, 2, 3",
    ":, :, 1",
    "1:, ::2, -3:99",
    "..., None, 1",
    "None, ..., 2:2",
    "::-1",
    "..., 3:0:-2",
    "1, ::-1, None, -2::-1",
    "i",
    ":, i : i + 2",
    "np.int64(1), np.int64(2) :",
    "[2, 0]",
    "np.array([[0, 1], [2, 1]])[:1]",
    "rows[:2], :, [1, 3]",
    ":, rows, rows",
    "0, :, [1, 2]",
    "keep",
    "keep, 1:3",
    "grid",
    "[True, False, True], 0",
    "True",
]


def stored(index, value):
    return f"(y := x * 1, y.__setitem__(np.s_[{index}], {value}))[0]"


CASES = [
    *(Case(f"x[{index}]", **INPUTS) for index in INDICES),
    *(Case(stored(index, "2.5"), **INPUTS) for index in INDICES),
    Case("x[rows]", **INPUTS),
    # Paddle crashes on a backward slice beside an index tensor.
    Case("x[rows, ::-1]", **INPUTS, reference="x[rows].flip(1)"),
    Case("x[grid, ::-2]", **INPUTS, reference="x[grid][:, [4, 2, 0]]"),
    Case(stored("1:, 0", "v"), **INPUTS, v=normal(5)),
    Case(stored("::-1, 0", "v"), **INPUTS, v=normal(3, 5)),
    Case(stored("rows[:2]", "v"), **INPUTS, v=normal(2, 4, 5)),
    Case(stored("grid", "v"), **INPUTS, v=normal(4, 5)),
    Case(stored("0, 0", "np.arange(5)"), **INPUTS),
    Case("paddle.slice(x, [0, -1], [i, -3], [9, -1])", **INPUTS),
    Case("paddle.strided_slice(x, [1, 2], [0, 4], [4, 0], [2, -1])", **INPUTS),
]
