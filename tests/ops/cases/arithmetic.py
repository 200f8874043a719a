import numpy as np

from ops.harness import Case, integers, normal, uniform

X, ROW, POSITIVE = normal(2, 3), normal(3), uniform(0.5, 2, 2, 3)
TIED = np.float32([0, 1, 1, 2])

CASES = [
    *(
        Case(f"paddle.{name}(x, y)", x=X, y=uniform(0.5, 2, 3))
        for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")
    ),
    *(Case(f"[x {sign} 1.7, 1.7 {sign} x]", x=POSITIVE) for sign in ("+", "-", "*", "/", "**")),
    *(Case(f"x {sign} y", x=normal(2, 1, 3), y=normal(4, 1)) for sign in "+-*"),
    *(Case(f"[x {sign} y, x {sign} 3]", x=[-7, 7, 5], y=[2, -2, 5]) for sign in ("/", "//", "%")),
    Case("[x // y, x % y, 5.0 // y, 5.0 % y]", x=X, y=uniform(0.5, 2, 3), grad=False),
    Case("x % y", x=X, y=uniform(0.5, 2, 3), reference="x - y * (x / y).floor()"),
    Case("[-x, +x, abs(x)]", x=X),
    Case("paddle.pow(x, y)", x=POSITIVE, y=ROW),
    Case("[x**2, x**0, x.pow(3)]", x=TIED),
    Case("[x**2, 2**x, x**0.5]", x=integers(0, 5, 4)),
    Case("[x.maximum(y), x.minimum(y)]", x=TIED, y=np.ones(4, "float32")),
    Case("paddle.atan2(x, y)", x=X, y=X),
    Case("[x.scale(2.5), x.scale(2.0, 1.0), x.scale(2.0, 1.0, bias_after_scale=False)]", x=X),
    Case("paddle.scale(x, y, 0.5)", x=X, y=normal(1), grad=("x",)),
    Case("x.scale(2.0, 1.0)", x=integers(-5, 5, 4)),
    Case("paddle.increment(x, 2.0)", x=normal(1), grad=False),
    Case("[x.clip(0, 1), x.clip(min=1), x.clip(max=1), x.clip()]", x=TIED),
    Case("x.clip(low, high)", x=X, low=np.float32([-0.5]), high=np.float32(0.5), grad=("x",)),
    Case("[x.clip(1, 3), x.clip(0.5, 2.5)]", x=np.arange(5)),
    Case("[paddle.lerp(x, y, 0.3), paddle.lerp(x, y, w)]", x=X, y=ROW, w=ROW, grad=("x", "y")),
    Case("[paddle.add_n([x, y, x]), paddle.add_n(x)]", x=X, y=X),
    Case("[paddle.dot(x, y), paddle.dot(x[0], y[1])]", x=X, y=X),
    Case("paddle.outer(x, y)", x=X, y=normal(4)),
]
