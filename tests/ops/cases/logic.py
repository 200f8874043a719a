import numpy as np

from ops.harness import Case, integers, mask, normal

X = normal(2, 3)
LEVELS = np.float32([[0, 1, 2], [2, 1, 0]])

CASES = [
    *(
        Case(f"[x {sign} y, x {sign} 1, 1 {sign} x]", x=LEVELS, y=LEVELS[0])
        for sign in ("==", "!=", "<", "<=", ">", ">=")
    ),
    *(
        Case(f"paddle.logical_{name}(x, y)", x=mask(4, 3), y=mask(3))
        for name in ("and", "or", "xor")
    ),
    Case("[x.logical_not(), x.logical_and(x)]", x=LEVELS),
    Case("[x & y, x | y, x ^ y, ~x]", x=mask(4, 3), y=mask(3)),
    Case("[x & y, x | y, x ^ y, ~x, x << y, x >> y]", x=integers(-9, 9, 2, 3), y=[0, 1, 3]),
    Case(
        "[x.isclose(y, atol=0.3), x.allclose(y), x.allclose(y, atol=0.6, equal_nan=True)]",
        x=np.float32([1, 2, np.nan]),
        y=np.float32([1.25, 2.5, np.nan]),
    ),
    Case("[x.equal_all(x), x.equal_all(x.flip(0)), x.equal_all(x[0])]", x=LEVELS),
    Case("paddle.where(c, x, y)", c=mask(2, 1), x=X, y=normal(3)),
    Case("[paddle.where(c, x, 0.5), paddle.where(c, 0.5, x)]", c=mask(2, 3), x=X),
    Case("[paddle.where(c, 1, 0), paddle.where(c, 1.0, 0.0)]", c=mask(5)),
    Case("paddle.where(c)", c=LEVELS > 0),
    Case("x.masked_fill(c, 2.5)", x=X, c=[True, False, True]),
    # Paddle gives the value no gradient.
    Case("x.masked_fill(c, y)", x=X, c=[True, False, True], y=normal(), reference="y.where(c, x)"),
]
